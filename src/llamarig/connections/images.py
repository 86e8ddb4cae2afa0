"""Asks a host's Docker Engine about images, with the Docker SDK over the link that is already open."""

import contextlib

import docker
import requests

from llamarig.common.errors import InputError, RigError
from llamarig.connections import relay
from llamarig.connections.link import Link
from llamarig.protocol.facts import Facts
from llamarig.protocol.pins import EnginePin

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
DOCKER_ERRORS = (docker.errors.DockerException, requests.RequestException)


def resolve(link: Link, facts: Facts, image: str, login: dict[str, str], must_be_current: bool) -> EnginePin:
    """Pins an image. `login` is the host's, and is passed even if empty, or the SDK would send the controller's."""
    dial = ["docker", "--host", f"unix://{facts.docker.socket}", "system", "dial-stdio"]
    try:
        with (
            relay.as_socket(link, dial) as path,
            contextlib.closing(docker.DockerClient(f"unix://{path}")) as client,
        ):
            return _pin(client, image, login, facts.cpu, must_be_current)
    except DOCKER_ERRORS as error:
        detail = getattr(error, "explanation", None) or str(error)
        remedy = "Check its name, and the host's connection. For a private image, run `docker login` on the host."
        raise RigError(f"Docker on the host cannot find {image}.", remedy, detail) from None


def _pin(client: docker.DockerClient, image: str, login: dict[str, str], cpu: str, must_be_current: bool) -> EnginePin:
    try:
        published = client.images.get_registry_data(image, auth_config=login)
    except DOCKER_ERRORS:
        if pin := _local_pin(client, image, must_be_current):
            return pin
        raise
    platforms = published.attrs.get("Platforms") or []
    built_for = {platform.get("architecture") for platform in platforms} - {"unknown", "", None}
    if built_for and ARCHITECTURES.get(cpu, cpu) not in built_for:
        raise InputError(
            f"{image} is for {', '.join(sorted(built_for))}, and the host is {cpu}.", "Build the engine from source."
        )
    return EnginePin(image, published.attrs["Descriptor"]["digest"])


def _local_pin(client: docker.DockerClient, image: str, must_be_current: bool) -> EnginePin | None:
    """Pins the host's own copy of an image by its ID, if it has one. An image that was built there has no registry."""
    with contextlib.suppress(*DOCKER_ERRORS):
        local = client.images.get(image).attrs
        if not (must_be_current and local.get("RepoDigests")):
            return EnginePin(image, local["Id"], ref="local")
    return None
