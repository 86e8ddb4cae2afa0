"""Docker, Compose and their access to the GPU."""

import os
import shutil

from llamarig.agent.system import docker, machine
from llamarig.common import commands
from llamarig.common.errors import RigError
from llamarig.protocol.facts import Docker

PLUGIN_FOLDERS = (
    "~/.docker",
    "/usr/local/lib/docker",
    "/usr/local/libexec/docker",
    "/usr/lib/docker",
    "/usr/libexec/docker",
)


def observe() -> Docker:
    if not shutil.which("docker"):
        return Docker()
    plugins = (os.path.expanduser(f"{folder}/cli-plugins/docker-compose") for folder in PLUGIN_FOLDERS)
    compose = any(map(os.path.exists, plugins)) or commands.run(["docker", "compose", "version"]).ok
    try:
        info, images = docker.get("/info"), docker.get("/images/json")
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
