"""Docker, Compose and their access to the GPU."""

import shutil

from llamarig.agent.system import docker, machine
from llamarig.common.errors import RigError
from llamarig.protocol.facts import Docker


def observe() -> Docker:
    if not docker.is_installed():
        return Docker()
    compose = docker.has_compose()
    try:
        info = docker.info()
        images = docker.images()
    except RigError as error:
        return Docker(installed=True, compose=compose, problem=error.cause)
    rootless = any("rootless" in option for option in info.get("SecurityOptions") or [])
    digests = [name.rpartition("@")[2] for image in images for name in image.get("RepoDigests") or []]
    return Docker(
        installed=True,
        compose=compose,
        nvidia="nvidia" in info["Runtimes"] or bool(shutil.which("nvidia-container-runtime-hook")),
        images=digests + [image["Id"] for image in images],
        running=info["ContainersRunning"],
        memlock=machine.may_raise_limits() and not rootless,
        socket=docker.socket_path(),
    )
