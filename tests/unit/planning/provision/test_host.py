"""What each system is asked to install and change."""

import pytest

from harness.situations import draft, facts, situation
from llamarig.planning.provision import tools
from llamarig.planning.provision.host import steps_for
from llamarig.protocol import os_release
from llamarig.protocol.facts import Docker, ToolkitSource

OWN = "engine: {path: ~/llama-server}"
HEADERS = dict.fromkeys([tools.OPENSSL_HEADER, *tools.VULKAN_HEADERS], "1 1")
DENIED = Docker(True, True, "denied", at_boot=True)
OUR_SOURCE = "/etc/apt/sources.list.d/llamarig-nvidia-container.list"
RELEASES = {
    "debian": "ID=debian\nVERSION_CODENAME=trixie",
    "noble": "ID=ubuntu\nID_LIKE=debian\nUBUNTU_CODENAME=noble",
    "mint": 'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_CODENAME=vera\nUBUNTU_CODENAME=jammy',
    "fedora": 'ID=fedora\nVERSION_CODENAME=""',
    "rocky": 'ID="rocky"\nID_LIKE="rhel centos fedora"',
    "cachyos": "ID=cachyos\nID_LIKE='arch'",
}


def system(name):
    """With every package manager, and nothing else."""
    release = os_release.parse(RELEASES[name])
    managers = dict.fromkeys(os_release.PACKAGE_MANAGERS, "")
    return {"os": release.family, "os_codename": release.codename, "commands": managers, "paths": {}}


def having(**changes):
    return {name: name for name, has in (dict.fromkeys(facts().commands, True) | changes).items() if has}


def steps(tmp_path, entry, host, **variables):
    probed = situation(tmp_path, f"{{{entry}}}", host, **variables)
    return steps_for([draft(probed)], probed)


@pytest.mark.parametrize(
    ("name", "manager", "names"),
    [
        ("debian", "apt-get", "ninja-build build-essential libvulkan-dev spirv-headers glslc libssl-dev"),
        (
            "fedora",
            "dnf",
            "ninja-build gcc gcc-c++ vulkan-headers vulkan-loader-devel spirv-headers-devel glslc openssl-devel",
        ),
        ("cachyos", "pacman", "ninja gcc vulkan-headers vulkan-icd-loader spirv-headers shaderc openssl"),
    ],
)
def test_a_vulkan_build_asks_each_system_for_its_own_packages(tmp_path, name, manager, names):
    (step,) = steps(tmp_path, "backend: vulkan", facts(**system(name)))
    asked = step.title.removeprefix("install ").split(", ")
    assert set(asked) == {"git", "cmake", "ca-certificates", "ccache", *names.split()}
    assert manager in step.commands[-1].argv and step.commands[-1].argv[-len(asked) :] == asked


@pytest.mark.parametrize("name", RELEASES)
def test_with_the_tools_in_place_no_system_is_asked_for_anything(tmp_path, name):
    has_all = {"commands": facts().commands | {"glslc": ""}, "paths": HEADERS}
    assert steps(tmp_path, "backend: vulkan", facts(**system(name) | has_all)) == []


@pytest.mark.parametrize(
    ("name", "entry", "remedy"), [("mint", "backend: vulkan", "Vulkan SDK"), ("rocky", "runtime: compose", "docker-ce")]
)
def test_what_a_system_lacks_comes_with_a_remedy(tmp_path, name, entry, remedy):
    first = steps(tmp_path, entry, facts(**system(name), docker=Docker()))[0]
    assert not first.commands and remedy in first.remedy


@pytest.mark.parametrize(
    ("entry", "changes", "variables", "expected"),
    [
        ("model: o/r", {"python_venv": False}, {}, ["python3-venv ca-certificates"]),
        ("model: o/r", {"python_venv": False}, {"ansible_connection": "local"}, []),
        (OWN, {"python_venv": False}, {}, []),
        ("backend: vulkan", {"paths": HEADERS}, {}, ["--no-upgrade glslc"]),
        ("args: --ssl-cert-file /c.pem", {"paths": {}}, {}, ["libssl-dev"]),
        ("runtime: compose", {"docker": DENIED}, {}, ["start docker", "--groups docker me"]),
        ("runtime: compose", {"docker": Docker(True, True, "off"), "uid": 0}, {}, ["enable docker", "start docker"]),
        ("runtime: process", {"linger": False}, {}, []),
        ("", {"linger": False, "uid": 0}, {}, []),
        ("args: --mlock", {"memlock_mib": 8}, {}, ["user@1000.service.d/llamarig-memlock.conf"]),
        ("args: --mlock", {"memlock_mib": 8, "user_manager": 77}, {}, ["llamarig-memlock.conf", "--pid 77"]),
        ("args: --mlock", {"memlock_mib": 8, "memlock_raised": True}, {}, []),
    ],
)
def test_how_each_command_of_provisioning_ends(tmp_path, entry, changes, variables, expected):
    probed = situation(tmp_path, f"{{{entry}}}", facts(**changes), **variables)
    commands = [command for step in steps_for([draft(probed)], probed) for command in step.commands]
    lines = [" ".join(command.argv) for command in commands if command.argv[-1] != "update"]
    assert [line[-len(ending) :] for line, ending in zip(lines, expected, strict=True)] == expected
    harmless = [command for command in commands if {"update", "disable", "prlimit"} & set(command.argv)]
    assert [command for command in commands if command.may_fail] == harmless


@pytest.mark.parametrize(
    ("changes", "entry", "titles"),
    [
        ({}, "{}", []),
        (
            {"commands": {"apt-get": ""}, "linger": False},
            "{}",
            ["install git, cmake, ninja-build, build-essential, ca-certificates, ccache", "enable lingering"],
        ),
        (
            {"docker": Docker(), "commands": having(dockerd=False)},
            "{runtime: compose}",
            [
                "install docker.io, ca-certificates, docker-compose-v2",
                "start Docker",
                "install the NVIDIA Container Toolkit",
            ],
        ),
        ({"memlock_mib": 8}, "{args: --mlock}", ["let me's services lock memory"]),
    ],
)
def test_provisioning(tmp_path, changes, entry, titles):
    found = situation(tmp_path, entry, facts("3090", "12.8", **changes))
    steps = steps_for([draft(found)], found)
    assert [step.title[: len(title)] for step, title in zip(steps, titles, strict=True)] == titles
    assert all(step.commands for step in steps)


def test_another_system_is_told_what_to_install_and_docker_is_not_restarted_unasked(tmp_path):
    found = situation(
        tmp_path,
        "{runtime: compose}",
        facts("3090", commands={}, docker=Docker(True, True, running=1)),
        rig_packages="htop",
    )
    packages, toolkit = steps_for([draft(found)], found)
    assert (packages.title, packages.commands, toolkit.commands) == ("install htop", [], [])
    (toolkit,) = steps(tmp_path, "runtime: compose", facts("3090", docker=Docker(True, True, running=1)))
    assert "restarts Docker" in toolkit.question


@pytest.mark.parametrize(
    ("changes", "title"),
    [
        ({"docker": Docker(), "os": ["debian"]}, "install docker-cli"),
        ({"docker": Docker(True), "packages": ["docker-ce-cli"]}, None),
        (
            {"docker": DENIED, "packages": ["docker-ce-cli"], "commands": having(dockerd=False)},
            "install docker-ce, ca-",
        ),
        ({"docker": Docker(True, True), "commands": having(dockerd=False)}, None),
        (
            {"docker": Docker(True, True, group_is_pending=True), "commands": having(sg=False)},
            "install util-linux-extra",
        ),
        ({"commands": having(sg=False)}, None),
    ],
)
def test_only_the_missing_part_of_docker_is_installed(tmp_path, changes, title):
    titles = [step.title for step in steps(tmp_path, "runtime: compose", facts(**changes))]
    assert titles[0].startswith(title) if title else not titles


def test_a_denied_socket_says_nothing_about_the_toolkit(tmp_path):
    host = facts("3090", docker=DENIED, commands=having(**{"nvidia-ctk": True}))
    assert [step.title for step in steps(tmp_path, "runtime: compose", host)] == ["start Docker and let me use it"]


@pytest.mark.parametrize(
    ("name", "source", "adds"),
    [
        ("noble", ToolkitSource(), ["llamarig-nvidia-container.list", "nvidia-container-toolkit-keyring.gpg"]),
        ("noble", ToolkitSource(has_key=True), ["llamarig-nvidia-container.list"]),
        ("noble", ToolkitSource(["/etc/apt/sources.list.d/theirs.list"]), []),
        ("noble", ToolkitSource([OUR_SOURCE]), []),
        ("noble", ToolkitSource(offered=True), []),
        ("fedora", ToolkitSource(), ["llamarig-nvidia-container.repo"]),
        ("cachyos", ToolkitSource(), []),
    ],
)
def test_nvidias_source_is_added_only_where_there_is_none(tmp_path, name, source, adds):
    host = facts("3090", **system(name), docker=Docker(True, True, toolkit_source=source))
    (step,) = steps(tmp_path, "runtime: compose", host)
    made = {command.argv[-1] for command in step.commands if command.argv[-1].startswith("/")}
    assert made == {command.argv[-1] for command in step.undo}
    assert sorted(path.rpartition("/")[2] for path in made) == adds


def test_no_docker_is_installed_before_the_host_can_say_which_it_has(tmp_path):
    bare = facts(python="", python_venv=False, docker=Docker(), commands={"apt-get": ""})
    assert steps(tmp_path, "runtime: compose", bare)[0].title == "install python3, python3-venv, ca-certificates"
