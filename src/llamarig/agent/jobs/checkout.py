"""Checks out one commit, through a local mirror that keeps every commit that was ever built."""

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
    ref = _fetch(context, mirror, url, pin)
    staged = tree.with_name(f".{tree.name}")
    files.remove(staged)
    commands.check_output(["git", "init", "--quiet", str(staged)])
    for args in (
        ["remote", "add", "origin", "--", url],
        ["fetch", "--quiet", "--depth=1", "--no-tags", str(mirror), ref],
        ["checkout", "--quiet", "--detach", pin.version],
        ["submodule", "--quiet", "update", "--init", "--recursive"],
    ):
        context.run(["git", "-C", str(staged), *args], f"git could not check out {pin.short}.", GIT_ENV)
    staged.rename(tree)


def _fetch(context: Context, mirror: Path, url: str, pin: EnginePin) -> str:
    """Fetches the pinned commit into the mirror, and returns the ref that keeps it there."""
    commands.check_output(["git", "init", "--quiet", "--bare", str(mirror)])
    for stale in mirror.glob("*.lock"):  # left by a killed fetch; only one build runs at a time
        stale.unlink()
    git = ["git", "--git-dir", str(mirror)]
    ref = f"refs/built/{pin.version}"
    refspecs = ["+refs/heads/*:refs/remote/heads/*", "+refs/tags/*:refs/remote/tags/*"]
    if pin.ref.startswith("refs/pull/"):
        refspecs.append(f"+{pin.ref}:refs/remote/pull")
    # One commit is far quicker than llama.cpp's history, but not every server will send it alone.
    attempts = [
        ["--depth=1", "--", url, pin.version],
        [WHOLE_HISTORY, "--", url, *refspecs],
        ["--", url, *refspecs],
    ]
    output = ""
    while not commands.run([*git, "update-ref", ref, f"{pin.version}^{{commit}}"]).ok:
        if not attempts:
            raise RigError(
                f"The host could not fetch commit {pin.short} from {url}.",
                "Check that the host reaches it. If the fork was force-pushed, `rebuild` pins its current commit.",
                output,
            )
        fetched = commands.run([*git, "fetch", "--quiet", "--no-tags", *attempts.pop(0)], 3600, GIT_ENV)
        output = fetched.output or output
    return ref
