"""Jinja in the inventory means what it means to Ansible, and what it brings in stays out of sight."""

import json
import sys

import pytest

from harness import ansible_repo, parts, situations
from harness.ansible_repo import write
from llamarig.common.errors import InputError
from llamarig.config import entries
from llamarig.config.lock import HostRecord, Locked
from llamarig.config.project import Project
from llamarig.protocol.pins import Pins

OWN = "inventory/hosts.yml"
HOSTS = """\
all:
  hosts: {box.lan: , nas: {ansible_host: "{{ inventory_hostname }}.{{ zone }}"}}
  children: {gpus: {hosts: box.lan}}
  vars:
    zone: home
    base: 8000
    nested: {name: "{{ zone }}-lab", broken: "{{ nowhere }}", cards: [0, "{{ base // 8000 }}"]}
    broken: "{{ nowhere }}"
    unset: "{{ lookup('env', 'RIG_UNSET') }}"
    kept: !unsafe "{{ zone }}"
    loop: "a{{ loop }}"
"""
AGREED = [
    "{{ zone }}",
    "{{zone}}:{{ base + 1 }}",
    "{{ nested.name }} {{ nested['cards'] | join(',') }}",
    "{{ nowhere | default('a') }} {{ nowhere.deeper | default(zone) }} {{ broken | d('b') }}",
    "{{ lookup('env', 'RIG_SET') }}",
    "{{ lookup('ansible.builtin.env', 'RIG_UNSET') | default('c', true) }}",
    "[{{ lookup('env', 'RIG_UNSET') | default('not this') | length }}]",
    "{{ lookup('env', 'RIG_UNSET', default='d') }} {{ unset or 'e' }}",
    "{{ lookup('file', 'note') }}|{{ lookup('file', playbook_dir ~ '/note', rstrip=false) }}",
    "{{ lookup('file', 'absent', errors='ignore') | default('f', true) }}",
    "{% if 'gpus' in group_names %}\nyes\n{% endif %}\n",
    "{{ inventory_hostname_short }} {{ hostvars['nas'].ansible_host }} {{ groups['gpus'][0] }}",
    "{{ inventory_dir }}",
    "{{ kept }}",
    "{{ kept }}!",
    "{% raw %}{{ messages }}{% endraw %}",
    "{{ 'on' if 'yes' | bool else 'off' }} {{ zone | mandatory | upper }}",
]


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Makes a project from the variables of box.lan."""
    monkeypatch.setenv("RIG_SET", "{{ zone }} hunter2")
    monkeypatch.setenv("RIG_TOKEN", "hunter2")
    write(tmp_path, {OWN: HOSTS, "files/note": " in files\n", "note": "beside\n"})
    return lambda text: Project(write(tmp_path, {"inventory/host_vars/box.lan.yml": text}))


def serving(keys):
    return f"rig_services:\n  chat:\n    model: /m.gguf\n    {keys}\n"


def chat(project):
    return project.host("box.lan").services["chat"]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Ansible 2.19, whose templates we follow, needs Python 3.11.")
def test_they_give_what_ansible_gives(lab, tmp_path):
    env = {f"V{at}": template for at, template in enumerate(AGREED)}
    ours = chat(lab(serving(f"env: {json.dumps(env)}"))).env
    asked = ("box.lan", "-i", OWN, "--playbook-dir", ".", "-m", "debug", "-a", "var=rig_services.chat.env")
    said = ansible_repo.run(tmp_path, "ansible", *asked)
    assert ours == json.loads(said.partition("=>")[2])["rig_services.chat.env"]


def test_numbers_lists_and_whole_entries_keep_their_kind(lab):
    text = """\
ref: 0.10
entry:
  model: /m.gguf
  port: "{{ base + 80 }}"
  gpus: "{{ nested.cards }}"
  engine: {base: llama.cpp, ref: "{{ ref }}"}
  env: ["A={{ zone }}", "{{ 'B=' ~ base }}"]
  args: {chat-template: "{{ messages }}"}
rig_services: {chat: "{{ entry }}", copy: "{{ dict(hostvars['box.lan'].entry, port=1) }}"}
rig_api_key: "{{ base < 0 }}"
rig_gateway: "{{ gateway | default(omit) }}"
ansible_port: "{{ lookup('env', 'RIG_UNSET') | default(22, true) }}"
"""
    project = lab(text)
    service, host = chat(project), project.host("box.lan")
    assert (service.port, service.gpus, service.engines["llama.cpp"].ref) == (8080, [0, 1], "0.10")
    assert (service.env, service.args) == ({"A": "home", "B": "8000"}, {"chat-template": "{{ messages }}"})
    assert (host.services["copy"].port, host.services["copy"].args) == (1, service.args)
    assert (host.keyed, host.ssh_options, project.gateways) == (False, ["-p", "22"], [])
    with pytest.raises(InputError, match="comes from a template"):
        entries.change_service(project, "box.lan", "chat", {"args": {"parallel": 2}})


@pytest.mark.parametrize(
    ("keys", "found"),
    [
        ("gate: {command: [check, '{{ zone }}']}", lambda service: service.own_check.argv[1]),
        ("args: {chat-template: '{{ zone }}'}", lambda service: service.args["chat-template"]),
        ("command: [serve, '{{ zone }}']", lambda service: service.command[1]),
        ("env: {LLAMA_ARG_CHAT_TEMPLATE: '{{ zone }}'}", lambda service: service.env["LLAMA_ARG_CHAT_TEMPLATE"]),
        ("env: {A: !unsafe '{{ zone }}'}", lambda service: service.env["A"]),
        ("env: !unsafe ['A={{ zone }}']", lambda service: service.env["A"]),
    ],
)
def test_chat_templates_and_unsafe_values_stay_as_they_are(lab, keys, found):
    assert found(chat(lab(serving(keys)))) == "{{ zone }}"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("{{ nowhere }}", "box.lan.yml:4: rig_services.chat.env.API_KEY of box.lan has no value: 'nowhere' is undef"),
        ("a{{ broken }}", "'nowhere' is undefined"),
        ("{{ nested.absent }}", "'absent'"),
        ("{{ [nowhere] }}", "'nowhere' is undefined"),
        ("{{ unset }}", "the environment variable RIG_UNSET is not set"),
        ("sk-{{ lookup('env', 'RIG_UNSET') }}", "the environment variable RIG_UNSET is not set"),
        ("{{ 'sk-' ~ unset }}", "the environment variable RIG_UNSET is not set"),
        ("{{ unset | trim }}", "the environment variable RIG_UNSET is not set"),
        ("{{ '' }}", "an empty key lets everyone in"),
        ("{{ lookup('file', 'absent') }}", "there is no file absent"),
        ("{{ lookup('pipe', 'id') }}", "the lookup 'pipe', and llamarig has only"),
        ("{{ zone | b64encode }}", "No filter named 'b64encode'"),
        ("{{ loop }}", "needs itself"),
        ("x{{y hunter2", "is not a valid template. Correct it. If the braces are meant as text, write `!unsafe`"),
        ("{{ zone.__class__.__mro__ }}", "SecurityError"),
        ("{{ lookup('env', 'RIG_TOKEN') + 1 }}", "fails with TypeError"),
        ("${FAMILY_KEY}", "Write \"{{ lookup('env', 'FAMILY_KEY') }}\""),
        ("$FAMILY_KEY", "that very text would be the secret"),
        ("Bearer ${FAMILY_KEY}", "that very text would be the secret"),
        ("$(cat key)", "that very text would be the secret"),
    ],
)
def test_what_gives_no_value_is_named(lab, value, said):
    with pytest.raises(InputError) as raised:
        chat(lab(serving(f"env: {{API_KEY: {json.dumps(value)}}}")))
    assert said in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_dollar_sign_is_text_where_it_cannot_be_a_mistaken_secret(lab):
    env = "env: {A_KEY: !unsafe '${B}', PASSWORD: 'pa$$w${o}rd', NOTE: '${HOME}'}"
    assert chat(lab(serving(env))).env == {"A_KEY": "${B}", "PASSWORD": "pa$$w${o}rd", "NOTE": "${HOME}"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (serving("engine: {git: 'https://example.com/?t={{ token }}'}"), "llamarig.lock would show it"),
        ("rig_root: '/{{ token }}'", "llamarig.lock would show it"),
        ("ansible_ssh_common_args: -o ProxyCommand='sshpass -p {{ token }} ssh hop'", "ssh's command line"),
        ("rig_runtime: '{{ token }}'", "cannot have the value that it was given"),
        ("rig_alerts: {webhook: '{{ token }}'}", "must be an http or https URL"),
    ],
)
def test_a_secret_goes_nowhere_that_shows_it(lab, text, said):
    with pytest.raises(InputError) as raised:
        lab(f"token: \"{{{{ lookup('env', 'RIG_TOKEN') }}}}\"\n{text}").host("box.lan")
    assert said in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_roles_environment_is_expanded_for_each_host(lab, tmp_path):
    env = {"A": "{{ zone }}", "B": "{{ lookup('env', 'RIG_SET') }}", "C": "{{ nowhere }}", "D": "plain"}
    write(tmp_path, {"roles/mine.yml": json.dumps({"env": env})})
    project = lab(serving("role: mine\n    env: {C: own}"))
    assert chat(project).env == {"A": "home", "B": "{{ zone }} hunter2", "C": "own", "D": "plain"}
    assert chat(project).secret_names == {"B"} and project.catalogue.role("mine", "").env == {"D": "plain"}


@pytest.mark.parametrize("engine", [{"path": "/bin/server"}, {"image": "lab/server"}])
def test_a_value_from_outside_the_repository_is_secret_whatever_its_name(tmp_path, monkeypatch, engine):
    monkeypatch.setenv("FAMILY", "sesame")
    entry = {"engine": engine, "env": {"NOTE": "{{ lookup('env', 'FAMILY') }}"}}
    launch = situations.draft(situations.situation(tmp_path, entry, situations.facts())).spec.launch
    assert launch.secret_env == {"NOTE": "sesame"} and "sesame" not in f"{launch.definition}{launch.env}"


def test_the_lock_file_has_the_template_by_which_a_departed_host_is_still_reached(lab, tmp_path):
    project = lab("ansible_user: \"{{ lookup('env', 'RIG_TOKEN') }}\"\nansible_password: hunter2")
    seen = HostRecord(connection_vars=project.host("box.lan").connection_vars)
    project.lock.write("box.lan", {"chat": Locked(1, Pins())}, seen)
    assert "hunter2" not in (tmp_path / "llamarig.lock").read_text()
    write(tmp_path, {OWN: "all:"})
    assert lab("").departed_host("box.lan").ssh_options == ["-l", "hunter2"]


def test_services_that_come_to_nothing_are_no_order_to_delete(lab):
    assert not lab("rig_services: '{{ listed | default(omit) }}'").host("box.lan").coverage.lists_services


def test_a_local_host_needs_no_login(lab):
    assert lab("{ansible_connection: local, ansible_user: '{{ nowhere }}'}").host("box.lan").is_local


def test_an_edit_writes_no_value_in_place_of_its_template(lab):
    text = serving("env: {KEY: \"{{ lookup('env', 'RIG_TOKEN') }}\"}")
    file = entries.change_service(lab(text), "box.lan", "chat", {"port": 1})
    assert file.read_text() == f"{text}    port: 1\n"


def test_jinja_is_imported_only_for_a_template(lab, tmp_path):
    lab(serving("args: {chat-template: '{{ a | b }}'}"))
    script = "import sys, pathlib, llamarig.config.project as p; p.Project(pathlib.Path.cwd()).host('box.lan')"
    assert parts.run(sys.executable, "-c", f"{script}; print('jinja2' in sys.modules)", cwd=tmp_path) == "False\n"
