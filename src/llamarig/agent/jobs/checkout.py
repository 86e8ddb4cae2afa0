"""A tree at one commit, from a mirror that keeps every commit that it ever built."""

from pathlib import Path

from llamarig.agent.jobs.context import Context
from llamarig.common import commands, files, wire
from llamarig.common.errors import RigError
from llamarig.common.gitremote import GIT_ENV
from llamarig.protocol.pins import EnginePin

WHOLE_HISTORY = "--depth=2147483647"


def check_out(context: Context, url: str, pin: EnginePin, tree: Path) -> None:
    if tree.exists():
        return
    context.phase("fetching the source")
    mirror = context.rig.root / "cache" / f"git-{wire.digest(url)}"
    kept = _fetch(context, mirror, url, pin)
    staged = tree.with_name(f".{tree.name}")
    files.remove(staged)
    commands.must(["git", "init", "--quiet", str(staged)])
    for args in (
        ["remote", "add", "origin", "--", url],
        ["fetch", "--quiet", "--depth=1", "--no-tags", str(mirror), kept],
        ["checkout", "--quiet", "--detach", pin.version],
        ["submodule", "--quiet", "update", "--init", "--recursive"],
    ):
        context.run(["git", "-C", str(staged), *args], f"git could not check out {pin.short}.", GIT_ENV)
    staged.rename(tree)


def _fetch(context: Context, mirror: Path, url: str, pin: EnginePin) -> str:
    commands.must(["git", "init", "--quiet", "--bare", str(mirror)])
    for stale in mirror.glob("*.lock"):  # of a fetch that was killed; builds take turns
        stale.unlink()
    git = ["git", "--git-dir", str(mirror)]
    kept = f"refs/built/{pin.version}"
    everything = ["+refs/heads/*:refs/remote/heads/*", "+refs/tags/*:refs/remote/tags/*"]
    if pin.ref.startswith("refs/pull/"):
        everything.append(f"+{pin.ref}:refs/remote/pull")
    # One commit is far quicker than llama.cpp's history, but not every server will send it alone.
    attempts = [
        ["--depth=1", "--", url, pin.version],
        [WHOLE_HISTORY, "--", url, *everything],
        ["--", url, *everything],
    ]
    said = ""
    while not commands.run([*git, "update-ref", kept, f"{pin.version}^{{commit}}"]).ok:
        if not attempts:
            raise RigError(
                f"The host could not fetch commit {pin.short} from {url}.",
                "Check that the host reaches it. If the fork was force-pushed, `rebuild` pins its current commit.",
                said,
            )
        fetched = commands.run([*git, "fetch", "--quiet", "--no-tags", *attempts.pop(0)], 3600, GIT_ENV)
        said = fetched.output or said
    return kept
