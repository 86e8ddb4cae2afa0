"""What Ansible's vault holds is opened by the real ansible-vault, and only where it is needed."""

import json
import os
import textwrap

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from harness import ansible_repo
from harness.ansible_repo import write
from llamarig.common.errors import InputError
from llamarig.config import entries, invocation
from llamarig.config.project import Project

OWN = "inventory/hosts.yml"
OWN_VARIABLES = "inventory/host_vars/box/main.yml"
OWN_VAULT = "inventory/host_vars/box/vault.yml"
THEIRS = "inventory/group_vars/all.yml"
STORED = {"ansible.cfg": "[defaults]\nvault_password_file = secret/pass", "secret/pass": "open up\n"}
KEYED = "rig_services: {chat: {model: /m.gguf, env: {FAMILY: '{{ vault_key }}'}}}"


def encrypted(text, password="open up"):
    return VaultLib().encrypt(text, VaultSecret(password.encode())).decode()


def inline(text):
    return "!vault |\n" + textwrap.indent(encrypted(text), " " * 10)


@pytest.fixture
def box(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    return lambda texts: Project(write(tmp_path, {OWN: "all: {hosts: box}"} | texts)).host("box")


def test_values_and_files_give_what_ansible_gives_and_stay_out_of_the_lock_file(box, tmp_path):
    own = "rig_services:\n  chat:\n    model: /m.gguf\n    env:\n      A: '{{ vault_a }}'\n      B: " + inline("b{{ ü")
    vault = encrypted("vault_a: 'a-{{ inventory_hostname }}'\nansible_user: hidden")
    host = box(STORED | {OWN_VARIABLES: own, OWN_VAULT: vault})
    said = ansible_repo.run(tmp_path, "ansible", "box", "-i", OWN, "-m", "debug", "-a", "var=rig_services.chat.env")
    assert host.services["chat"].env == json.loads(said.partition("=>")[2])["rig_services.chat.env"]
    assert (host.services["chat"].secret_names, host.ssh_options) == ({"A", "B"}, ["-l", "hidden"])
    assert host.connection_vars == {"ansible_user": "{{ ansible_user }}"}
    assert not any("hidden" in file.read_text() for file in (tmp_path / "cache").rglob("vaults/*"))
    assert entries.add_services(Project(tmp_path), "box", {"more": {}}).read_text() == f"{own}  more: {{}}\n"


def test_another_tools_vault_needs_no_password_and_is_opened_at_most_once(box, tmp_path):
    texts = {THEIRS: encrypted("theirs: 1"), OWN_VARIABLES: f"db: {inline('x')}ansible_become_pass: {inline('y')}"}
    assert box(texts).coverage.encrypted == [THEIRS]
    assert box(STORED | {"secret/pass": "that of another vault"}).coverage.encrypted == [THEIRS]
    write(tmp_path, {"secret/pass": f"#!/bin/sh\necho asked >> {tmp_path}/log\necho open up"})
    (tmp_path / "secret/pass").chmod(0o700)
    assert box({}).coverage.encrypted == [] and (tmp_path / "log").read_text() == "asked\n"
    assert box({}).coverage.encrypted == [] and (tmp_path / "log").read_text() == "asked\n"


def test_a_password_is_typed_once(box):
    asked = []
    texts = {
        OWN_VARIABLES: f"{KEYED}\nansible_user: {inline('me')}",
        OWN_VAULT: encrypted("{vault_key: k, rig_bind: '::1'}"),
    }
    with invocation.applying(invocation.Invocation(ask_secret=lambda question: asked.append(question) or "open up")):
        host = box(texts | {"ansible.cfg": "[defaults]\nvault_password_file = absent"})
    assert (host.services["chat"].env, host.bind, asked) == ({"FAMILY": "k"}, "::1", ["Vault password"])


def test_services_may_stand_in_an_encrypted_file_which_is_never_edited(box, tmp_path, monkeypatch):
    monkeypatch.setenv("ANSIBLE_VAULT_IDENTITY_LIST", f"home@{write(tmp_path, STORED)}/secret/pass")
    host = box({"ansible.cfg": "", OWN_VAULT: (text := encrypted(f"{KEYED}\nvault_key: k"))})
    assert (list(host.services), host.coverage.files) == (["chat"], [OWN_VAULT])
    with pytest.raises(InputError, match="by hand"):
        entries.add_services(Project(tmp_path), "box", {"more": {}})
    assert (tmp_path / OWN_VAULT).read_text() == text


@pytest.mark.parametrize(
    ("texts", "said"),
    [
        ({}, f"'vault_key' may be in the vault. {OWN_VAULT} is encrypted, and no vault password is at hand."),
        ({OWN_VARIABLES: KEYED.replace(" }}'", " | default(1) }}'")}, "'vault_key' may be in the vault"),
        (STORED | {"secret/pass": "wrong"}, f"`ansible-vault` cannot open {OWN_VAULT}"),
        (STORED | {OWN_VAULT: encrypted("a: 1\nvault_key: *hunter2")}, f"{OWN_VAULT}:2: this is not valid YAML"),
        (STORED | {OWN_VARIABLES: "rig_services: {a: {model: '/{{ vault_key }}'}}"}, "llamarig.lock would show it"),
    ],
    ids=["no password", "a default", "a wrong password", "bad YAML", "a place that is shown"],
)
def test_what_is_needed_and_cannot_be_had_is_named(box, texts, said):
    with pytest.raises(InputError) as raised:
        box({OWN_VARIABLES: KEYED, OWN_VAULT: encrypted("vault_key: hunter2")} | texts)
    assert said in str(raised.value) and "hunter2" not in str(raised.value) + raised.value.detail


def test_without_ansible_it_says_what_to_install(box, monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr("sys.executable", os.devnull)
    with pytest.raises(InputError, match="Install ansible-core"):
        box(STORED | {OWN_VARIABLES: f"ansible_user: {inline('me')}"})
