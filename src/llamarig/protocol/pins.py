"""The exact versions behind what the inventory asks for. A pin holds while its `wanted` is unchanged."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath

from llamarig.common import wire

UNRESOLVED = "unresolved"  # stands for a version that has not been looked up
CONTROLLER = "controller"  # stands for the repository of a file that the controller sends; a real one has a slash


@dataclass(frozen=True)
class EnginePin:
    wanted: str
    version: str  # a commit, an image digest, an archive's sha256, or a conda version and build
    ref: str = ""  # git: the full name that the ref had
    packages: list[str] = field(default_factory=list)  # conda: the whole solved environment
    clean_builds: int = 0  # counts `rebuild --clean`, which must not reuse the artefact that serves
    cudart_sha256: str | None = field(default=None, metadata=wire.OMITTED_IF_NONE)  # archive: see `cudart_url`

    @property
    def short(self) -> str:
        return self.version if self.packages else self.version.removeprefix("sha256:")[:10]


@dataclass(frozen=True)
class PinnedFile:
    path: str
    size: int
    sha256: str = ""
    git_oid: str = ""  # the Hub publishes only this for a small file


@dataclass(frozen=True)
class ModelPin:
    wanted: str
    repo: str
    revision: str
    files: list[PinnedFile]
    convert_to: str = ""  # the GGUF type to make, where the files are safetensors
    # The projector and the drafters that lie beside a model, by "mmproj" or spec-type. None if not looked up yet.
    companions: dict[str, list[PinnedFile]] | None = None

    @property
    def is_sent(self) -> bool:
        return self.repo == CONTROLLER

    @property
    def folder(self) -> str:
        return f"models/{self.repo}/{self.revision}"

    @property
    def artefacts(self) -> list[str]:
        """The files to serve from, below rig_root; the server is given the first."""
        if self.convert_to:
            return [f"{self.folder}/{PurePosixPath(self.repo).name}-{self.convert_to}.gguf"]
        return [f"{self.folder}/{file.path}" for file in self.files]

    @property
    def content(self) -> str:
        """A digest that is equal for two revisions with the same bytes. Hosts store it, so it must not gain fields."""
        files = [{key: getattr(file, key) for key in ("path", "size", "sha256", "git_oid")} for file in self.files]
        return wire.digest(files, self.convert_to)


@dataclass(frozen=True)
class Pins:
    engine: EnginePin | None = None
    models: dict[str, ModelPin] = field(default_factory=dict)  # by part: model, drafter, mmproj


def cudart_url(archive_url: str) -> str:
    """Returns where llama.cpp's releases keep CUDA's libraries for that archive: in a second one beside it."""
    folder, _, name = archive_url.partition("?")[0].rpartition("/")
    return f"{folder}/cudart-{name}"
