"""Gathers the facts about Docker, Compose and their access to the GPU."""

import dataclasses
import glob
import os
import re
from typing import Any

from llamarig.agent.system import docker, machine, nvidia, toolchain
from llamarig.common import commands, files
from llamarig.common.errors import RigError
from llamarig.protocol import names
from llamarig.protocol.facts import Docker, DockerKind, ToolkitSource

HOOK_SETTINGS = ("/etc/nvidia-container-runtime/config.toml", "~/.config/nvidia-container-runtime/config.toml")
SOURCES = (
    "/etc/apt/sources.list",
    "/etc/apt/sources.list.d/*.list",
    "/etc/apt/sources.list.d/*.sources",
    "/etc/yum.repos.d/*.repo",
)


def observe() -> Docker:
    facts = _engine()
    may_need_the_toolkit = bool(nvidia.command()) and not (facts.nvidia or facts.cdi)
    return dataclasses.replace(facts, toolkit_source=_toolkit_source(may_need_the_toolkit))


def _engine() -> Docker:
    has_hook = bool(toolchain.which("nvidia-container-runtime-hook"))
    facts = Docker(
        kind=_kind_from_files(),
        nvidia=has_hook,
        at_boot=docker.starts_at_boot(),
        group_is_pending=docker.group_is_pending(machine.groups_of_services()),
    )
    if not docker.is_installed():
        return facts
    facts = dataclasses.replace(facts, installed=True, compose=docker.has_compose())
    try:
        info = docker.info()
        images = docker.images()
        cuda_of_images = _cuda_versions(images) if nvidia.command() else {}
    except RigError as error:
        return dataclasses.replace(facts, problem=error.cause)
    kind = _kind(info)
    return dataclasses.replace(
        facts,
        kind=kind,
        selinux=_has_option(info, "selinux"),
        containerd_store=docker.has_containerd_store(info),
        nvidia=(has_hook or "nvidia" in info["Runtimes"]) and (kind != "rootless" or _hook_needs_no_root()),
        cdi=_has_cdi_devices(info),
        nvidia_nodes=nvidia.device_nodes() if info.get("CgroupDriver") == "systemd" and kind != "rootless" else [],
        images=[version for image in images for version in _versions(image)],
        cuda_of_images=cuda_of_images,
        running=info["ContainersRunning"],
        memlock=machine.may_raise_limits() and kind != "rootless",
        socket=docker.socket_path(),
    )


def _versions(image: dict[str, Any]) -> list[str]:
    """Returns the names by which a pin may refer to that image: its digests and its ID."""
    return [*(name.rpartition("@")[2] for name in image.get("RepoDigests") or []), image["Id"]]


def _cuda_versions(images: list[dict[str, Any]]) -> dict[str, str]:
    """Returns the images' CUDA versions, by digest and ID. Images inherit CUDA_VERSION from NVIDIA's base images."""
    versions: dict[str, str] = {}
    for image in images:
        variables = (docker.image(image["Id"]).get("Config") or {}).get("Env") or []
        if version := re.search(r"^CUDA_VERSION=(\d+\.\d+)", "\n".join(variables), re.MULTILINE):
            versions |= dict.fromkeys(_versions(image), version[1])
    return versions


def _kind(info: dict[str, Any]) -> DockerKind:
    if info["OperatingSystem"].startswith("Docker Desktop"):
        return "desktop"
    if info["DockerRootDir"].startswith("/var/snap/"):
        return "snap"
    if _has_option(info, "rootless"):
        return "rootless"
    return "remapped" if _has_option(info, "userns") else "engine"


def _kind_from_files() -> DockerKind:
    """Returns the kind of Docker without asking its daemon, which may be down. No second one may be installed then."""
    if docker.rootless_is_set_up():
        return "rootless"
    if "/docker-desktop/" in os.path.realpath("/usr/bin/docker"):  # its link into WSL
        return "desktop"
    return "snap" if os.path.lexists("/snap/bin/docker") and not toolchain.which("dockerd") else "engine"


def _has_option(info: dict[str, Any], name: str) -> bool:
    return f"name={name}" in (info.get("SecurityOptions") or [])


def _hook_needs_no_root() -> bool:
    settings = "\n".join(files.read(os.path.expanduser(path)) for path in HOOK_SETTINGS)
    return bool(re.search(r"^\s*no-cgroups *= *true", settings, re.MULTILINE))


def _has_cdi_devices(info: dict[str, Any]) -> bool:
    """Returns whether a CDI file names a GPU. Docker lists devices only from 28.2, and no folder while CDI is off."""
    specs = [path for folder in info.get("CDISpecDirs") or [] for path in glob.glob(f"{glob.escape(folder)}/*")]
    return any("nvidia.com/gpu" in files.read(path) for path in specs)


def _toolkit_source(is_needed: bool) -> ToolkitSource:
    entry = re.compile(rf"^[^#\n]*{re.escape(names.TOOLKIT_SITE)}", re.MULTILINE)
    paths = [path for pattern in SOURCES for path in sorted(glob.glob(pattern)) if entry.search(files.read(path))]
    is_worth_asking = is_needed and not paths  # apt takes up to a second
    offered = is_worth_asking and "Version:" in commands.run(["apt-cache", "show", names.TOOLKIT_PACKAGE]).output
    return ToolkitSource(paths, offered, has_key=os.path.exists(names.TOOLKIT_KEYRING))
