"""Asks a host's Docker Engine about images, with the Docker SDK over the link that is already open."""

import contextlib
from typing import Any

import docker
import requests
from docker.transport.sshconn import SSHHTTPAdapter

from llamarig.agent.system import docker as daemon
from llamarig.common.errors import InputError, RigError
from llamarig.connections.link import Link
from llamarig.connections.ssh import SshLink
from llamarig.protocol.pins import EnginePin

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def resolve(link: Link, image: str, cpu: str, must_be_current: bool) -> EnginePin:
    with contextlib.closing(_client(link)) as client:
        try:
            found = client.inspect_distribution(image)
        except (docker.errors.DockerException, requests.RequestException) as error:
            if pin := _on_the_host(client, image, must_be_current):
                return pin
            detail = getattr(error, "explanation", None) or str(error)
            raise RigError(
                f"Docker on the host cannot find {image}.", "Check its name, and the host's connection.", detail
            ) from None
    have = {platform.get("architecture") for platform in found.get("Platforms") or []} - {"unknown", "", None}
    if have and ARCHITECTURES.get(cpu, cpu) not in have:
        raise InputError(
            f"{image} is for {', '.join(sorted(have))}, and the host is {cpu}.", "Build the engine from source."
        )
    return EnginePin(image, found["Descriptor"]["digest"])


def _on_the_host(client: docker.APIClient, image: str, must_be_current: bool) -> EnginePin | None:
    """An image that was built there has no registry, and is pinned by its ID."""
    with contextlib.suppress(docker.errors.DockerException, requests.RequestException):
        local = client.inspect_image(image)
        if not (must_be_current and local.get("RepoDigests")):
            return EnginePin(image, local["Id"], ref="local")
    return None


def _client(link: Link) -> docker.APIClient:
    if not isinstance(link, SshLink):
        return docker.APIClient(f"unix://{daemon.socket_path()}", version="auto")
    # With a version, and the shell's ssh, the client opens no connection of its own.
    client = docker.APIClient("ssh://host", version="1.41", use_ssh_client=True)
    client.mount("http+docker://ssh", _OverFabric(link))
    client._version = client._retrieve_server_version()  # type: ignore[attr-defined]
    return client


class _OverFabric(SSHHTTPAdapter):
    def __init__(self, link: SshLink) -> None:
        super().__init__("ssh://host", shell_out=True)
        self.ssh_client = link.connection.client

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return super().get_connection("one pool")  # sshd allows ten sessions

    def close(self) -> None:
        self.pools.clear()  # type: ignore[attr-defined]  # and leaves the link open
