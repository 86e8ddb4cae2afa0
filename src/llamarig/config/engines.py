"""An engine: where a llama-server comes from, and what it can do."""

import re
import shlex
from typing import Annotated, Any

import pydantic
from pydantic import Field

from llamarig.config.validation import Model, Words, assignments, matching
from llamarig.protocol.spec import Backend

SOURCES = ("git", "image", "archive", "conda", "path")


def _cmake_options(written: Any) -> Any:
    """Parses CMake options from a mapping, or from -DNAME:TYPE=VALUE options in a list or a string."""
    if isinstance(written, str):
        written = shlex.split(written)
    if isinstance(written, list):
        written = assignments(written)
    if not isinstance(written, dict):
        return written
    return {key.removeprefix("-D").partition(":")[0]: _cmake_value(value) for key, value in written.items()}


def _cmake_value(written: Any) -> Any:
    if isinstance(written, list):
        return ";".join(written)
    if str(written).lower() in ("true", "yes", "on"):
        return "ON"
    if str(written).lower() in ("false", "no", "off"):
        return "OFF"
    return written


def _pattern(written: str) -> str:
    if _cmake_value(written) in ("ON", "OFF"):  # as a pattern, it would match by chance
        raise ValueError("it must match the flags that need those kernels; a fixed on or off belongs under `cmake`")
    try:
        re.compile(written)
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    return written


WITHOUT_PASSWORD = matching(r"(?!https?://[^/]*@).*", "free of credentials, since the lock file records it")
CmakeName = Annotated[str, matching(r"[A-Za-z_][\w.-]*", "the name of a CMake option")]
Cmake = Annotated[dict[CmakeName, str | None], pydantic.BeforeValidator(_cmake_options, json_schema_input_type=Any)]
ImageName = Annotated[str, matching(r"[A-Za-z0-9][\w./:@-]*", "an image's name")]
Ref = Annotated[str, matching(r"[^\s:~^?*\[\\-][^\s:~^?*\[\\]*", "a branch, a tag, a commit or pull/N/head")]


class Image(Model):
    image: ImageName
    backend: Backend = "cpu"
    cpus: Words = ["x86_64"]
    cuda: str = Field(default="", description="The version that it is built with. Once pulled, the image itself says.")
    capabilities: list[int] = Field(default=[], description="The compute capabilities that it has code for.")
    all_cache_pairs: bool = Field(
        default=True, description="Whether it has flash-attention kernels for mixed cache types."
    )


class Engine(Model):
    base: str = Field(default="", description="An engine from roles/engines/ that the other keys change.")
    description: str = ""
    git: Annotated[str, matching(r"[^\s-][^\0\n]*", "a git URL"), WITHOUT_PASSWORD] = ""
    ref: Ref = ""
    cmake: Cmake = {}
    cuda: Annotated[str, matching(r"\d+\.\d+", "a version such as 13.0")] = Field(
        default="", description="The toolkit to build with, where llamarig's own choice will not do."
    )
    image: ImageName = ""
    archive: Annotated[str, matching(r"https?://\S+", "an http or https URL"), WITHOUT_PASSWORD] = ""
    sha256: Annotated[str, matching(r"[0-9a-fA-F]{64}", "64 hexadecimal digits")] = Field(
        default="", description="Of an archive that has no published sum."
    )
    conda: str = ""
    path: Annotated[str, matching(r"~?/[^\0\n]+", "an absolute path on the host")] = ""
    images: list[Image] = Field(
        default=[], description="For `rig_runtime: compose`. The first that suits the host is taken."
    )
    features: dict[str, Words] | None = Field(
        default=None,
        description="Cache types, speculation types, drafter schemas and flags that not every engine has, each "
        "with its backends; none means all. They are a prediction, and the binary has the last word.",
    )
    refuses: Words = Field(
        default=[],
        description="Spellings that its binary refuses, so that `plan` can show the right ones before it is "
        "built. A trailing * matches any ending, and a trailing $ only a flag with no value.",
    )
    cache_bytes: dict[str, float] = Field(default={}, description="Bytes per 128 elements, for cache types of its own.")
    tensor_types: dict[int, str] = Field(
        default={}, description="Those that mainline lacks, by their number in a GGUF."
    )
    cache_pairs: Words = Field(
        default=[],
        description="K/V pairs, beyond mainline's, whose flash-attention kernels it builds without "
        "GGML_CUDA_FA_ALL_QUANTS.",
    )
    chooses_cache_pairs: bool = Field(
        default=False, description="It has GGML_CUDA_FA_QUANTS, which builds the kernels of the pairs that it names."
    )
    optional_kernels: dict[CmakeName, Annotated[str, pydantic.AfterValidator(_pattern)]] = Field(
        default={},
        description="CMake options that a GPU build turns off, each unless a flag or a variable of one of the host's "
        "services matches its regular expression.",
    )
    cmake_for_cards: dict[int, dict[CmakeName, str]] = Field(
        default={}, description="Options that it needs on a host with a card of that compute capability."
    )
    raises_turbo_k: bool = Field(
        default=False,
        description="It stores K as q8_0 when K and V have one turbo type and six or more heads share a KV head.",
    )
    drafts_whole_block: bool = Field(
        default=False,
        description="With DFlash, its draft depth is the drafter's block size less one unless the role sets it.",
    )
    limits_outputs: bool = Field(
        default=False,
        description="It reserves no logits for a whole batch, as older builds do. Its source has the last word.",
    )
    fits_by_default: bool = Field(
        default=True,
        description="Unless told otherwise, it shrinks what the flags leave open to the memory that is free.",
    )
    hip_option: str = "GGML_HIP"

    @property
    def source(self) -> str:
        return next((source for source in SOURCES if getattr(self, source)), "")

    @property
    def is_only_an_image(self) -> bool:
        """Whether the engine exists only as an image. An engine with no source has just `images`."""
        return self.source in ("image", "")
