"""Builds llama-server's web page from the commit's own source and lock file, with a private Node.js."""

import os
import re
import shutil
from pathlib import Path

from llamarig.agent.jobs import conda
from llamarig.agent.jobs.context import Context
from llamarig.common import commands, files
from llamarig.common.errors import Cancelled, RigError
from llamarig.protocol.jobs import Build, CondaEnvironment

COMMITTED_PAGES = ("*/dist/index.html", "*server/public/index.html*")
NODE = CondaEnvironment("cache/node-24", ["nodejs=24"])  # as upstream has; an older npm refuses its lock file
UI_OPTIONS = ("-DLLAMA_BUILD_UI=", "-DLLAMA_BUILD_WEBUI=", "-DLLAMA_USE_PREBUILT_UI=ON")
KEPT_PAGES = 4


def provide(context: Context, work: Build, source: Path, lock: int) -> list[str]:
    """Puts the page where CMake takes it from, and returns the options for CMake. Older trees have it committed."""
    if any(option.startswith(UI_OPTIONS) for option in work.cmake):
        return []
    packages = [(source / file).parent for file in _tracked(source, "*/package.json")]
    if not packages or _tracked(source, *COMMITTED_PAGES):
        return []
    try:
        folder = _page_folder(packages)
        files.remove(folder / "dist")  # left by a job that was killed
        shutil.copytree(_page(context, source, folder, lock), folder / "dist")
    except Cancelled:
        raise
    except RigError as error:
        for package in packages:
            files.remove(package / "dist")
        npm_error = re.search(r"npm error (?!code)(\S.*)", error.detail)
        cause = f"{error.cause} It said: {npm_error[1]}" if npm_error else error.cause
        context.status.warnings.append(
            f"{work.pin.short} is built without its web page; the API is not affected. {cause} "
            "`rebuild --clean` tries again, and `cmake: {LLAMA_BUILD_UI: off}` in the engine ends this warning."
        )
        return ["-DLLAMA_BUILD_UI=OFF"]
    return ["-DLLAMA_BUILD_UI=ON"]


def _tracked(source: Path, *patterns: str) -> list[str]:
    return commands.check_output(["git", "-C", str(source), "ls-files", "-z", *patterns]).split("\0")[:-1]


def _page_folder(packages: list[Path]) -> Path:
    """Returns the npm package that CMake embeds. Upstream has moved it more than once."""
    for package in packages:
        if "LLAMA_BUILD_UI" in files.read(package / "CMakeLists.txt"):
            return package
    raise RigError("None of its npm packages has a CMakeLists.txt that reads LLAMA_BUILD_UI.")


def _page(context: Context, source: Path, folder: Path, lock: int) -> Path:
    """Returns the built page. It is cached by the hash of its source, which most commits do not change."""
    relative = folder.relative_to(source)
    # The page also compiles the libraries that lie beside it, below `ui`.
    sources = next((parent for parent in relative.parents if parent.name == "ui"), relative)
    tree = commands.check_output(["git", "-C", str(source), "rev-parse", f"HEAD:{sources}"]).strip()
    cached = context.rig.root / "cache/pages" / tree
    if not cached.exists():
        _build(context, folder, lock)
        cached.parent.mkdir(exist_ok=True)
        files.publish(folder / "dist", cached)
    cached.touch()
    for older in sorted(cached.parent.iterdir(), key=os.path.getmtime)[:-KEPT_PAGES]:
        files.remove(older)
    return cached


def _build(context: Context, folder: Path, lock: int) -> None:
    if not (folder / "package-lock.json").exists():
        raise RigError("The page's packages are not pinned by a package-lock.json.")
    conda.run(context, NODE)
    for older in set(context.rig.root.glob("cache/node-[0-9][0-9]")) - {context.rig.root / NODE.artefact}:
        files.remove(older)
    context.phase("making the web page")
    programs = context.rig.root / NODE.artefact / "bin"
    env = {"PATH": f"{programs}:{os.environ.get('PATH', '')}", "npm_config_cache": str(folder / ".npm")}
    npm = [str(programs / "npm"), "--prefix", str(folder)]
    install = [*npm, "ci", "--no-audit", "--no-fund"]
    context.run(install, "npm could not install the page's packages.", env, keep_open=[lock])
    context.run([*npm, "run", "build"], "npm could not build the page.", env, keep_open=[lock])
    if not (folder / "dist/index.html").exists():
        raise RigError("npm made no dist/index.html.")
