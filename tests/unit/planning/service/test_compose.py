"""What a container is given: an image that suits the driver, and the paths that its flags name."""

import contextlib
import dataclasses

import pytest
import yaml

from harness.situations import draft, facts, serving, situation
from llamarig.common import signatures
from llamarig.common.errors import RigError
from llamarig.planning import planner
from llamarig.planning.service import cautions, refusals, server
from llamarig.protocol.facts import Docker
from llamarig.protocol.pins import EnginePin, Pins

HIDDEN = {"type": "tmpfs", "target": "/usr/local/cuda/compat"}


def volumes(drafted):
    return yaml.safe_load(drafted.spec.launch.definition)["services"]["server"]["volumes"]


@pytest.mark.parametrize(
    ("host", "engine", "newer"),
    [
        (facts("4090", driver="550.54"), "beellama", True),
        (facts("spark"), "llama.cpp", True),
        (facts("5090"), "llama.cpp", False),
        (facts("5090", driver="610.43"), "beellama", False),
    ],
)
def test_an_image_that_is_newer_than_the_driver_uses_the_hosts_libraries(tmp_path, host, engine, newer):
    found = situation(tmp_path, {"engine": engine, "runtime": "compose"}, host)
    offered = "from source with `runtime: systemd`" in " ".join(cautions.warnings_for(draft(found), found))
    assert (HIDDEN in volumes(draft(found)), offered) == (newer, newer)


@pytest.mark.parametrize(
    ("engine", "pulled", "driver_cuda", "is_hidden"),
    [
        ("llama.cpp", "13.5", "13.5", False),
        ("llama.cpp", "13.7", "13.5", True),  # the tag has moved on
        ("llama.cpp", "13.7", "13.7", False),
        ({"image": "lab/own-cuda"}, "13.7", "13.5", True),
        ({"image": "lab/own-cuda"}, "13.0", "13.5", False),
        ({"image": "lab/own-cuda"}, "14.0", "13.5", False),  # a data-centre card may run it with those libraries
    ],
)
def test_an_image_that_is_on_the_host_says_which_cuda_it_has(tmp_path, engine, pulled, driver_cuda, is_hidden):
    planned, _ = after_the_pull(tmp_path, engine, pulled, driver_cuda)
    assert (HIDDEN in volumes(planned)) == is_hidden
    assert ("NVIDIA_DISABLE_REQUIRE" in planned.spec.launch.env) == (is_hidden or engine == "llama.cpp")


def test_a_tag_that_has_moved_to_a_cuda_which_the_driver_cannot_run_is_refused(tmp_path):
    with pytest.raises(RigError, match=r"now has CUDA 14\.0, which driver 620\.70 cannot run"):
        refusals.check(*after_the_pull(tmp_path, "llama.cpp", "14.0", "13.5"))


def after_the_pull(folder, engine, pulled, driver_cuda):
    docker = Docker(True, True, nvidia=True, images=["sha256:1"], cuda_of_images={"sha256:1": pulled})
    host = facts("5090", driver="620.70", driver_cuda=driver_cuda, docker=docker)
    found = situation(folder, {"engine": engine, "runtime": "compose"}, host)
    first = draft(found).request
    request = planner.request_for(first.service, first.choice, Pins(EnginePin("", "sha256:1")), None, found)
    return planner.plan_service(request, found), host


def test_error_804_is_not_blamed_on_a_missing_reboot_alone():
    log = "ggml_cuda_init: failed to initialize CUDA: forward compatibility was attempted on non supported HW"
    assert "older CUDA" in signatures.match(log).remedy


@pytest.mark.parametrize(
    ("args", "mounted"),
    [
        ("--lora-scaled /srv/a.gguf:0.5,/srv/b:c.gguf:-1", {"/srv/a.gguf": True, "/srv/b:c.gguf": True}),
        ("--control-vector-scaled ~/v.gguf:2", {"/home/me/v.gguf": True}),
        ("--slot-save-path /srv/slots --media-path /srv/media/", {"/srv/slots": False, "/srv/media/": True}),
        ("--path /srv/page --log-file /srv/log", {"/srv/page": True, "/srv/log": False}),
        ("--a-forks-table /srv/table --a-forks-route /v2", {"/srv/table": True}),
        ("--api-prefix /srv/table --log-file /dev/stdout", {}),
    ],
)
def test_every_path_is_mounted(tmp_path, args, mounted):
    host = facts(paths={"/srv/table": "1 1", "/m.gguf": "1 1"})
    found = situation(tmp_path, {"runtime": "compose", "args": args}, host, rig_api_key=False)
    assert {each["source"]: each["read_only"] for each in volumes(draft(found))} == {"/m.gguf": True, **mounted}
    assert set(server.missing_paths(draft(found), found)) == set(mounted) - {"/srv/table"}


def test_a_container_keeps_its_image_until_its_entry_changes(tmp_path):
    entry, image = {"runtime": "compose", "args": "--log-file /tmp/log"}, "ghcr.io/ggml-org/llama.cpp:server-cuda13"
    spec = draft(situation(tmp_path, entry, facts("5090")), pins=Pins(EnginePin(image, "sha256:1"))).spec
    host = serving(facts("5090"), spec)
    kept = draft(situation(tmp_path, entry, host, rig_api_key=False))
    assert (kept.spec.launch.image, volumes(kept)[-1]["target"]) == (image, "/usr/local/cuda/compat")
    changed = draft(situation(tmp_path, entry | {"env": {"A": "1"}}, host, rig_api_key=False))
    assert (changed.spec.launch.image, len(volumes(changed))) == (image.removesuffix("13"), 2)


@pytest.mark.parametrize(
    ("kind", "changes", "template", "refusal"),
    [
        ("engine", {}, "", None),
        ("rootless", {}, "", None),
        ("desktop", {}, "", "Docker Desktop"),
        ("snap", {}, "", "snap"),
        ("snap", {}, "services: {}", None),
        ("snap", {"root": "/home/me/.local/share/llamarig"}, "services: {}", "snap"),
        ("remapped", {}, "", "userns-remap"),
        ("remapped", {}, "userns_mode: host", None),
    ],
)
def test_a_docker_in_which_it_cannot_work_is_refused(tmp_path, kind, changes, template, refusal):
    found = situation(tmp_path, {"runtime": "compose"}, facts(docker=Docker(True, True, kind=kind), **changes))
    found = dataclasses.replace(found, compose_template=template or found.compose_template)
    with pytest.raises(RigError, match=refusal) if refusal else contextlib.nullcontext():
        refusals.check(draft(found), found.facts)


def container(tmp_path, host):
    planned = draft(situation(tmp_path, {"runtime": "compose"}, host))
    return yaml.safe_load(planned.spec.launch.definition)["services"]["server"]


def test_under_rootless_docker_it_runs_as_the_user(tmp_path):
    assert container(tmp_path, facts(docker=Docker(True, True, kind="rootless")))["user"] == "0:0"


@pytest.mark.parametrize(
    ("docker", "driver", "nodes"),
    [
        ({"nvidia": True, "cdi": True, "nvidia_nodes": ["/dev/nvidia1", "/dev/nvidia0"]}, "nvidia", 5),
        ({"nvidia": True, "nvidia_nodes": ["/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2"]}, "nvidia", 0),
        ({"cdi": True, "nvidia_nodes": ["/dev/nvidia1", "/dev/nvidia0"]}, "cdi", 0),
    ],
)
def test_how_it_gets_its_gpus(tmp_path, docker, driver, nodes):
    found = container(tmp_path, facts("3090 3090", docker=Docker(True, True, **docker)))
    (request,) = found["deploy"]["resources"]["reservations"]["devices"]
    assert (request["driver"], len(found["devices"])) == (driver, nodes)


def test_rootless_docker_without_cdi_is_told_how_to_get_it(tmp_path):
    host = facts("3090", docker=Docker(True, True, kind="rootless"), commands={"nvidia-ctk": ""})
    with pytest.raises(RigError, match="cdi generate"):
        refusals.check(draft(situation(tmp_path, {"runtime": "compose"}, host)), host)
