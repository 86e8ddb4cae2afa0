"""Makes llama-server's web page from the commit's own source and lock file, with a private Node.js."""

import os
import shutil
from pathlib import Path

from llamarig.agent.jobs import conda
from llamarig.agent.jobs.context import Context
from llamarig.common import commands, files
from llamarig.common.errors import Cancelled, RigError
from llamarig.protocol.jobs import Build, CondaEnvironment

FOLDER = "tools/ui"
NODE = CondaEnvironment("cache/node-22", ["nodejs=22"])
USERS_CHOICE = ("-DLLAMA_BUILD_UI=", "-DLLAMA_BUILD_WEBUI=", "-DLLAMA_USE_PREBUILT_UI=ON")
KEPT_PAGES = 4


def provide(context: Context, work: Build, source: Path, lock: int) -> list[str]:
    """Puts the page where CMake takes it from, and returns the options for CMake. Older trees have it committed."""
    folder = source / FOLDER
    if any(option.startswith(USERS_CHOICE) for option in work.cmake) or not (folder / "package.json").exists():
        return []
    if commands.must(["git", "-C", str(folder), "ls-files", "dist/index.html"]):
        return []
    files.remove(folder / "dist")  # of a job that was killed
    try:
        shutil.copytree(_page(context, source, lock), folder / "dist")
    except Cancelled:
        raise
    except RigError as error:
        files.remove(folder / "dist")
        context.status.warnings.append(
            f"{work.pin.short} is built without its web page; the API is not affected. {error.cause} "
            "`rebuild --clean` tries again, and `cmake: {LLAMA_BUILD_UI: off}` in the engine ends this warning."
        )
        return ["-DLLAMA_BUILD_UI=OFF"]
    return ["-DLLAMA_BUILD_UI=ON"]


def _page(context: Context, source: Path, lock: int) -> Path:
    """Kept by the hash of its source, which most commits do not change."""
    tree = commands.must(["git", "-C", str(source), "rev-parse", f"HEAD:{FOLDER}"]).strip()
    kept = context.rig.root / "cache/pages" / tree
    if not kept.exists():
        _make(context, source / FOLDER, lock)
        kept.parent.mkdir(exist_ok=True)
        files.publish(source / FOLDER / "dist", kept)
    kept.touch()
    for older in sorted(kept.parent.iterdir(), key=os.path.getmtime)[:-KEPT_PAGES]:
        files.remove(older)
    return kept


def _make(context: Context, folder: Path, lock: int) -> None:
    if not (folder / "package-lock.json").exists():
        raise RigError("The page's packages are not pinned by a package-lock.json.")
    conda.run(context, NODE)
    context.phase("making the web page")
    programs = context.rig.root / NODE.artefact / "bin"
    env = {"PATH": f"{programs}:{os.environ.get('PATH', '')}", "npm_config_cache": str(folder / ".npm")}
    npm = [str(programs / "npm"), "--prefix", str(folder)]
    install = [*npm, "ci", "--no-audit", "--no-fund"]
    context.run(install, "npm could not install the page's packages.", env, keep_open=[lock])
    context.run([*npm, "run", "build"], "npm could not build the page.", env, keep_open=[lock])
    if not (folder / "dist/index.html").exists():
        raise RigError("npm made no dist/index.html.")
