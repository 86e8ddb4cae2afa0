"""Flags that no table of ours knows: the engine's source is asked before the build, and its binary after."""

import re

import pytest

from harness import parts
from harness.project import answers, url
from llamarig.common import server_options
from llamarig.config import flags

PARSER = """
add_opt(common_arg({"-c", "--ctx-size"}, "N", "", [](common_params & params, int value) {}));
add_opt(common_arg({"--threads", "--parallel", "--reverse-prompt", "--cache-ram", "--ctx-checkpoints"}, "", []() {}));
add_opt(common_arg({"--ctx-sizes"}, "N", "", [](common_params & params, int value) {}));
add_opt(common_arg({"--glow"}, {"--no-glow"}, "", [](common_params & params, bool value) {}));
add_opt(common_arg({"--mmap"}, {"--no-mmap"}, "", [](common_params & params, bool value) {}));
add_opt(common_arg({"-ctk", "--cache-type-k"}, "TYPE", "", []() { GGML_TYPE_TURBO4; }));
"""


def test_the_source_is_asked_before_anything_is_built(local, tiny, fork):
    (fork.folder / "common").mkdir()
    (fork.folder / "common/arg.cpp").write_text(PARSER)
    fork.commit("Add a parser")
    new = {"ctx-sizes": 2, "glow": False, "cache-type-k": "turbo4", "load-mode": "none"}
    chat = local.services()["chat"] = tiny(engine=fork.engine(base="llama.cpp"), args=new)
    argv = " ".join(local.report("plan")["services"]["chat"]["argv"])
    assert "--ctx-sizes 2 --no-glow --cache-type-k turbo4 --no-mmap" in argv

    chat["args"]["glows"] = True
    refused = local.deploy(status=2)
    assert "has no `--glows`" in refused.err and "Did you mean 'glow'?" in refused.err
    assert "build" not in refused.out


def test_the_binary_tells_a_slip_from_a_flag_that_only_looks_like_one(local, tiny):
    assert flags.closest("spec-draft-cpu-mask", flags.MISSPELT) == "spec-draft-cpu-moe"
    chat = local.services()["chat"] = tiny(args={"spec-draft-cpu-mask": 1, "ctx-sise": 512})
    for task in ("plan", "deploy --host local"):
        refused = local.run(task, 2).err
        assert re.search(r"hosts.yml:\d+: unknown flag 'ctx-sise'. Did you mean 'ctx-size'", refused)
    del chat["args"]["ctx-sise"]
    local.deploy()
    assert answers(url(chat))


def test_help_and_source_of_real_builds_are_read():
    binary = server_options.from_help(parts.run(parts.server(), "--help"))
    source = server_options.from_source(
        {name: (parts.source() / name).read_text() for name in server_options.SOURCE_FILES}
    )
    for options in (binary, source):
        assert all(map(options.has, ["no-kv-unified", "ngl", "q5_1"])) and not options.has("turbo4")
        assert [options.defaults[flag] for flag in ("ubatch-size", "cache-ram")] == ["512", "8192"]
    assert (binary.defaults["spec-draft-n-max"], source.defaults["spec-draft-n-max"]) == ("16", "3")
    assert source.limits_outputs


@pytest.mark.parametrize(("name", "needs_serve"), [("llama", True), ("llama", False), ("my-wrapper", True)])
def test_the_single_binary_is_started_with_serve_whatever_it_is_called(local, tiny, tmp_path, name, needs_serve):
    subcommand = '[ "$1" = serve ] || { echo "error: unknown command $1"; exit 1; }; shift\n' * needs_serve
    (program := tmp_path / name).write_text(f'#!/bin/sh\n{subcommand}exec {parts.server()} "$@"\n')
    program.chmod(0o755)
    chat = local.services()["chat"] = tiny(engine={"path": program}, args={"no-mmap": True})
    local.deploy()
    assert answers(url(chat)) and "changed=0" in local.deploy().out
    assert (local.report("plan")["services"]["chat"]["argv"][1] == "serve") == needs_serve
