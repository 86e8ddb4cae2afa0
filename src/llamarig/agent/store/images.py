"""The Docker images that llamarig pulled, and the tags that it gave."""

import contextlib
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.system import docker
from llamarig.common import files, wire
from llamarig.common.errors import RigError


def note_pull(rig: Rig, image: str) -> None:
    """An image is ours to delete only if we brought it."""
    files.write_atomic(_pull_note(rig, image), image)


def keep(rig: Rig, image: str) -> None:
    """The containerd store drops an image whose tag is built again, and our rollback with it, unless it has another."""
    tag = own_name(rig, image)
    if tag != image and docker.image(image).get("RepoTags") and docker.has_containerd_store(docker.info()):
        note_pull(rig, tag)
        docker.tag_image(image, tag)


def own_name(rig: Rig, image: str) -> str:
    """What we may remove of it. Of one that goes by its ID, since it was built on the host, that is only our tag."""
    return f"{rig.names.prefix}:{image.removeprefix('sha256:')[:12]}" if image.startswith("sha256:") else image


def remove_images(rig: Rig) -> None:
    for image in pulled(rig):
        remove_image(rig, image)


def _pull_note(rig: Rig, image: str) -> Path:
    return rig.root / "cache/pulled" / wire.digest(image)


def notes(rig: Rig) -> list[Path]:
    return sorted(rig.root.glob("cache/pulled/[!.]*"))


def pulled(rig: Rig) -> dict[str, int]:
    images = [files.read(note) for note in notes(rig)]
    try:
        sizes = {image: docker.image_size(image) for image in images}
    except RigError:  # Docker may be gone
        return {}
    return {image: size for image, size in sizes.items() if size is not None}


def remove_image(rig: Rig, image: str) -> None:
    with contextlib.suppress(RigError):  # Docker refuses while someone else's container uses it
        docker.remove_image(image)
        _pull_note(rig, image).unlink()
