"""The Docker images that llamarig pulled, and the tags that it added."""

import contextlib
from pathlib import Path

from llamarig.agent.store.rig import Rig
from llamarig.agent.system import docker
from llamarig.common import files, wire
from llamarig.common.errors import RigError


def record_pull(rig: Rig, image: str) -> None:
    """Records that llamarig pulled the image. It deletes only the images that it pulled."""
    files.write_atomic(_pull_record(rig, image), image)


def tag_for_rollback(rig: Rig, image: str) -> None:
    """Tags an image for rollbacks, since the containerd store drops an image whose only tag is built again."""
    tag = removable_name(rig, image)
    if tag != image and docker.image(image).get("RepoTags") and docker.has_containerd_store(docker.info()):
        record_pull(rig, tag)
        docker.tag_image(image, tag)


def removable_name(rig: Rig, image: str) -> str:
    """Returns the name that llamarig may remove. For an image built on the host, known by its ID, that is our tag."""
    return f"{rig.names.prefix}:{image.removeprefix('sha256:')[:12]}" if image.startswith("sha256:") else image


def remove_images(rig: Rig) -> None:
    for image in pulled(rig):
        remove_image(rig, image)


def _pull_record(rig: Rig, image: str) -> Path:
    return rig.root / "cache/pulled" / wire.digest(image)


def pull_records(rig: Rig) -> list[Path]:
    return sorted(rig.root.glob("cache/pulled/[!.]*"))


def pulled(rig: Rig) -> dict[str, int]:
    """Returns the size of each image that llamarig pulled and that still exists."""
    images = [files.read(record) for record in pull_records(rig)]
    try:
        sizes = {image: docker.image_size(image) for image in images}
    except RigError:  # Docker may be gone
        return {}
    return {image: size for image, size in sizes.items() if size is not None}


def remove_image(rig: Rig, image: str) -> None:
    with contextlib.suppress(RigError):  # Docker refuses while someone else's container uses it
        docker.remove_image(image)
        _pull_record(rig, image).unlink()
