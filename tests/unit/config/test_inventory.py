"""Inventories and roles, as Ansible reads them and as people type them."""

import json
import os

import jsonschema
import pytest
import yaml

from harness import parts, situations
from harness.project import BIN
from llamarig.common.errors import InputError
from llamarig.config import editing, entries, schema, yamlfile
from llamarig.config.project import Project

TANGLED = {
    "hosts.yml": """
all:
  vars: {a: all, b: all, c: all, d: all, e: all, rig_root: /all}
  hosts: {alone: , "odd:2222": {a: own}}
  children:
    zoo:
      vars: {a: zoo, b: zoo}
      hosts: {"gpu[08:10]": {e: own}}
      children: {inner: {vars: {a: inner, f: {x: 1}}, hosts: {gpu09: {d: own}}}}
    early: {vars: {a: early, b: early, f: {y: 2}}, hosts: {gpu08: , gpu09: }}
    boosted: {vars: {b: boosted, ansible_group_priority: 5}, hosts: {gpu10: }}
""",
    "group_vars/all.yml": "c: all-file",
    "group_vars/early/1.yml": "{c: first, d: first}",
    "group_vars/early/2.yaml": "c: second",
    "host_vars/gpu09.json": '{"e": "host-file", "rig_packages": ["htop"]}',
    "old.ini": "[other]\nstray ansible_host=x",
}
CLEAN = """\
all:
  hosts:
    box:
      rig_services:
        chat:
          port: 8080
          model: lab/tiny:Q8_0
          args: {ctx-size: 4096, flash-attn: on, no-mmap: true}
"""
ARGS = "args: {ctx-size: 4096, flash-attn: on, no-mmap: true}"


def test_variables_are_those_that_ansible_finds(tmp_path):
    for name, text in TANGLED.items():
        (file := tmp_path / "inventory" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    listed = parts.run(
        BIN / "ansible-inventory",
        "-i",
        tmp_path / "inventory/hosts.yml",
        "--list",
        input="",
        env=os.environ | {"LC_ALL": "C.UTF-8"},
    )
    inventory = Project(tmp_path).inventory
    assert {host: yamlfile.plain(inventory.variables(host)) for host in inventory.hosts} == json.loads(listed)["_meta"][
        "hostvars"
    ]
    assert inventory.select("inner, early,alone") == ["gpu09", "gpu08", "alone"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"```yaml\n{CLEAN}```\n",
        CLEAN.replace("port: ", "port:\xa0"),
        CLEAN.replace("8080", '"8080"').replace("4096", "'4096'"),
        CLEAN.replace(ARGS, "args: {ctx_size: 4096, --flash-attn: yes, mmap: off}"),
        CLEAN.replace(ARGS, "args: {-c: 4096, -fa: true, --no-mmap: yes}"),
        CLEAN.replace(ARGS, "args: -c 4096 -fa --no-mmap"),
        CLEAN.replace(ARGS, "args: [--ctx-size=4096, -fa on, --no-mmap]"),
        CLEAN.replace("lab/tiny:Q8_0", "https://huggingface.co/lab/tiny:q8_0"),
        CLEAN.replace(
            "  hosts:",
            f"  vars:\n    shared: &s {{{ARGS}}}\n    password: !vault |\n      $ANSIBLE_VAULT;1.1\n  hosts:",
        ).replace(f"   {ARGS}", "   <<: *s"),
    ],
)
def test_every_way_to_type_it_gives_the_same_service(tmp_path, saved):
    clean = situations.project(tmp_path, CLEAN).host("box").services["chat"]
    (tmp_path / "inventory/hosts.yml").unlink()
    (tmp_path / "inventory/hosts.yaml").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    assert Project(tmp_path).host("box").services["chat"].inputs == clean.inputs


@pytest.mark.parametrize("ref", ["1234e56", "0.10", "0123456", "no"])
def test_yaml_does_not_mangle_a_ref(tmp_path, ref):
    text = CLEAN.replace(ARGS, f"engine: {{base: llama.cpp, ref: {ref}}}")
    assert situations.project(tmp_path, text).host("box").services["chat"].engines["llama.cpp"].ref == ref


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("rig_services", "rig_service", "hosts.yml:4: unknown key 'rig_service'. Did you mean 'rig_services'?"),
        ("model:", "modle:", "hosts.yml:7: unknown key 'modle'. Did you mean 'model'?"),
        ("no-mmap: true", "-c: 1", "sets ctx-size a second time"),
        ("no-mmap: true", "api-key: x", "cannot set 'api-key'"),
        ("model: lab/tiny:Q8_0", "port: 1", "hosts.yml:7: 'port' is repeated; it is also at inventory/hosts.yml:6"),
        ("          port", "\tport", "hosts.yml:6: indented with a tab"),
        ("port: 8080", "idle: 60", "has `idle`, which is for a service that is loaded on demand"),
        ("port: 8080", "load: on-demand", "Did you mean 'on_demand'"),
        ("port: 8080", "idle: 15m", "a number of seconds above 0, or never"),
        ("port: 8080", "turn: 0.1", "turn is wrong"),
        ("port: 8080", "idle: 0", "a number of seconds above 0, or never"),
        (ARGS, "share: a\n        other: {share: a, load: on_demand, model: /m.gguf}", "only one loads on demand"),
        ("8080", "80800", "hosts.yml:6: rig_services.chat.port is wrong"),
        ("lab/tiny:Q8_0", "tiny.gguf", "hosts.yml:7: rig_services.chat.model is wrong: it must be repo:quant"),
        (ARGS, "engine: beelama", "Did you mean 'beellama'?"),
        (ARGS, "engine: {git: 'https://me:token@example.com/f.git'}", "free of credentials"),
        (ARGS, "runtime: systemD", "Did you mean 'systemd'?"),
        (ARGS, "rpc: box", "is not another host"),
        (ARGS, f"{ARGS}\n        other: {{port: 8080, model: /m.gguf}}", "other and chat both use port 8080"),
        (ARGS, "x: " + "[" * 100 + "]" * 100, "nested over 40 deep"),
        (
            ARGS,
            "x: [&a0 [1]" + "".join(f", &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12)) + "]",
            "with its aliases expanded",
        ),
        (ARGS, "#" * (1 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_wrong_is_named_with_its_line(tmp_path, old, new, said):
    with pytest.raises(InputError) as raised:
        situations.project(tmp_path, CLEAN.replace(old, new)).host("box")
    assert said in str(raised.value)


def test_a_service_overrides_its_role_and_a_project_the_bundled_roles(tmp_path):
    (tmp_path / "roles").mkdir()
    (tmp_path / "roles/smollm2-135m.yml").write_text("{model: ~/m.gguf, args: {top-k: 1, temp: 1}, env: {A: 1, B: 2}}")
    found = situations.situation(
        tmp_path, "{role: smollm2-135m, args: {temp: null, seed: 3}, env: {A: null}}", situations.facts()
    )
    launch = situations.draft(found).spec.launch
    assert (launch.argv[2], launch.argv[-4:], launch.env) == (
        "/home/me/m.gguf",
        ["--top-k", "1", "--seed", "3"],
        {"B": "2"},
    )


def test_rpc_workers_need_an_address_that_the_inventory_states(tmp_path):
    hosts = {"main": {"rig_services": {"big": {"model": "/m.gguf", "port": 1, "rpc": ["lender"]}}}, "lender": {}}
    with pytest.raises(InputError, match="no authentication"):
        situations.project(tmp_path, hosts).host("main")
    hosts["lender"]["rig_rpc"] = {"bind": "10.0.0.2"}
    found = situations.project(tmp_path, hosts)
    assert found.host("main").services["big"].rpc == {"lender": "10.0.0.2:50052"}
    assert found.host("lender").services["rpc:main:big"].port == 50052


def test_the_schemas_take_what_is_shipped_and_refuse_a_misspelling():
    schemas = schema.schemas()
    for kind, pattern in {
        "inventory": "inventory/*.yml",
        "role": "roles/*.yml",
        "engine": "roles/engines/*.yml",
    }.items():
        for file in parts.REPO.glob(pattern):
            jsonschema.validate(yaml.safe_load(file.read_text()), schemas[kind])
    for wrong in (CLEAN.replace("rig_services", "rig_service"), CLEAN.replace("port", "prot")):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(wrong), schemas["inventory"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a: {port: 1}  # mine\n", "a: {port: 1, args: {temp: 2}}  # mine\n"),
        ("a:\n  args:\n    temp: 1  # mine\n", "a:\n  args:\n    temp: 2  # mine\n"),
        (
            "a:\n    port: 1  # mine\n\n# next\nb: 1\n",
            "a:\n    port: 1  # mine\n    args:\n      temp: 2\n\n# next\nb: 1\n",
        ),
        ("a:  # mine\nb: 1", "a:  # mine\n  args:\n    temp: 2\nb: 1"),
        ("a: {args: {}}", "a: {args: {temp: 2}}"),
        ("b: &x {args: {temp: 1}}\na: *x\n", None),
        ("a: {args: --temp 1}", None),
    ],
)
def test_an_edit_changes_one_value_and_nothing_else(before, after):
    if after:
        assert editing.set_value(before, ("a", "args", "temp"), 2, "file") == after
    else:
        with pytest.raises(InputError, match="by hand"):
            editing.set_value(before, ("a", "args", "temp"), 2, "file")


def test_a_change_goes_to_the_key_as_the_user_spelt_it_and_never_to_a_shared_entry(tmp_path):
    found = situations.project(tmp_path, CLEAN.replace(ARGS, "args: {-np: 1, no-kv-unified: true}  # mine"))
    file = entries.change_service(found, "box", "chat", {"args": {"parallel": 4, "kv-unified": True}})
    assert "args: {-np: 4, no-kv-unified: false}  # mine" in file.read_text()
    shared = situations.project(tmp_path, CLEAN.replace("hosts:\n    box:", "hosts: {box: , other: }\n  vars:"))
    with pytest.raises(InputError, match="shares chat with other"):
        entries.change_service(shared, "box", "chat", {"drafter": None})


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_an_edit_keeps_the_encoding_and_the_line_ends(tmp_path, encoding, mark):
    file, text = tmp_path / "hosts.yml", mark + "a: 1  # caf\u00e9\r\nb: 2\r\n"
    if (encoding, mark) == ("utf-32-le", ""):
        text = "\ufeff" + text  # UTF-32 is read only with its mark
    file.write_bytes(text.encode(encoding))
    editing.write(file, {("b",): 3})
    assert file.read_bytes() == text.replace("b: 2", "b: 3").encode(encoding)
