"""Which engine a launch was meant for, by its flags, its image, and the build beside it."""

import re
from collections.abc import Mapping
from typing import Any

from llamarig.config.engines import Engine
from llamarig.config.flags import Args
from llamarig.config.merging import DEFAULT_ENGINE
from llamarig.config.tables import table
from llamarig.importer.found import Build, Launch
from llamarig.planning.engine import builds, dialect, selection

# They follow from the host, or llamarig sets them itself.
MANAGED_CMAKE = re.compile(
    rf"{'|'.join(builds.DEFAULTS)}|GGML_(CUDA|HIP|VULKAN|METAL|CURL|RPC)|CMAKE_(CUDA_.*|.*_COMPILER)|CUDAToolkit_ROOT|.*GPU_TARGETS"
)


def infer(
    launch: Launch, args: Args, build: Build, catalogue: Mapping[str, Engine], warnings: list[str]
) -> dict[str, Any]:
    """The role's `engine`, and its `runtime` for an image."""
    needed = selection.needs(dialect.modern(args), catalogue)
    able = [name for name, engine in catalogue.items() if set(needed) <= set(engine.features or {})]
    if not able:
        warnings.append(f"No engine in the catalogue has all of {', '.join(needed)}; name the fork under `engine`.")
    origin = table("dialects")["origins"].get(str(args.get("spec-type")), "")
    clue = f"{build.url} {build.ref} {launch.image} {launch.folder} {launch.program}".lower()
    hinted = [
        name
        for name in able
        if name != DEFAULT_ENGINE and (_is_named(name, catalogue[name], clue) or (origin and name.startswith(origin)))
    ]
    names = hinted or ([DEFAULT_ENGINE] if DEFAULT_ENGINE in able or not able else able)
    if launch.image:
        return _image(launch.image, names, catalogue, warnings)
    cmake = {
        name: value for name, value in build.cmake.items() if not MANAGED_CMAKE.fullmatch(name) and "\0" not in value
    }
    if left := [name for name in build.cmake if name not in cmake]:
        warnings.append(f"The CMake options {', '.join(left)} were left out, as llamarig sets them for each host.")
    known = [name for name in (*names, *catalogue) if _repository(catalogue[name].git) == _repository(build.url)]
    source = {"base": (known or names)[0]} if known or not build.url or "\0" in build.url else {"git": build.url}
    usual_ref = catalogue[source["base"]].ref if "base" in source else ""
    changes = ({"ref": build.ref} if build.ref not in ("", usual_ref) and "\0" not in build.ref else {}) | (
        {"cmake": cmake} if cmake else {}
    )
    if changes or "git" in source:
        return {"engine": source | changes}
    return {"engine": source["base"] if known or len(names) == 1 else names}


def _is_named(name: str, engine: Engine, clue: str) -> bool:
    own_branch = engine.ref not in ("main", "master", "") and "turbo" in engine.ref and engine.ref.lower() in clue
    return own_branch or re.split(r"[-.]", name)[0] in clue


def _repository(url: str) -> str:
    return "/".join(re.split(r"[/:]", url.lower().rstrip("/").removesuffix(".git"))[-2:]).replace(
        "ggerganov/", "ggml-org/"
    )


def _image(image: str, names: list[str], catalogue: Mapping[str, Engine], warnings: list[str]) -> dict[str, Any]:
    """A tag that only names a back end is left to llamarig, which picks the one for the host's GPU."""
    repository, _, tag = image.replace("ggerganov/", "ggml-org/").partition(":")
    for name in (*names, *catalogue):
        if any(each.image.partition(":")[0] == repository for each in catalogue[name].images):
            if re.search(r"-[bv]\d|sha256", tag):
                return {"engine": {"base": name, "image": f"{repository}:{tag}"}}
            return {"engine": name, "runtime": "compose"}
    if "\0" in image:
        warnings.append("The input does not say which image it runs, so the engine is built from source.")
        return {"engine": names[0]}
    warnings.append(f"{image} must have llama-server as its entry point.")
    return {"engine": {"image": image}}
