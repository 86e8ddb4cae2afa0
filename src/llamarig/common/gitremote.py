"""Queries a git remote. This runs on the controller, or on the host if only the host can reach the remote."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from llamarig.common import commands, files, wire
from llamarig.common.errors import InputError, RigError, suggest

# Nobody is there to answer a prompt, and a dead link must not be waited on for ever.
GIT_ENV = {"GIT_TERMINAL_PROMPT": "0", "GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "120"}
SHOWN_SUBJECTS = 20
PEELED = "^{}"  # after an annotated tag's name: the commit that it points to


@dataclass(frozen=True)
class Commit:
    id: str
    ref: str = ""


@dataclass(frozen=True)
class LogEntry:
    id: str
    subject: str


@dataclass(frozen=True)
class News:
    """What has changed on a ref between an old commit and a new one."""

    commits: int = 0
    subjects: list[str] = field(default_factory=list)  # of the newest commits
    tags: list[str] = field(default_factory=list)  # on commits after the old one, on any branch
    rewritten: bool = False  # the old commit is no longer an ancestor
    old_date: str = ""  # empty where the remote no longer has that commit
    new_date: str = ""
    line: list[LogEntry] = field(
        default_factory=list
    )  # the ref's own new commits, oldest first, without those merged in


def resolve(url: str, ref: str, cache: Path | None = None) -> Commit:
    """Returns the commit that a branch, tag or commit ID names. A tag wins over a branch of the same name."""
    if re.fullmatch(r"[0-9a-fA-F]{40}", ref):
        return Commit(ref.lower())
    ref = ref or "HEAD"
    if ref == "HEAD" or ref.startswith("refs/"):
        names = [ref]
    else:
        names = [f"refs/tags/{ref}", f"refs/heads/{ref}", f"refs/{ref}"]
    refs = _ls_remote(url, *names, *(name + PEELED for name in names))
    for name in names:
        if name in refs:
            return Commit(refs.get(name + PEELED, refs[name]), name)
    if re.fullmatch(r"[0-9a-fA-F]{6,39}", ref):
        with _history_mirror(url, "", cache) as git:
            if (result := commands.run([*git, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}"])).ok:
                return Commit(result.output.strip())
    all_names = [name.split("/", 2)[2] for name in _ls_remote(url, "refs/heads/*", "refs/tags/*") if "^" not in name]
    remedy = suggest(ref, all_names)
    raise InputError(f"{url} has no branch, tag or commit '{ref}'.", remedy if len(remedy) < 300 else "Check the ref.")


def news(url: str, old: str, new: Commit, cache: Path | None = None) -> News:
    with _history_mirror(url, new.ref, cache) as git:

        def lines(*args: str) -> list[str]:
            result = commands.run([*git, *args], env={"GIT_NO_LAZY_FETCH": "1"})
            return result.output.splitlines() if result.ok else []

        rewritten = not commands.run([*git, "merge-base", "--is-ancestor", old, new.id]).ok
        old_date, new_date = ("".join(lines("log", "-1", "--format=%cs", commit, "--")) for commit in (old, new.id))
        span = f"{old}..{new.id}" if old_date else new.id
        first_parents = lines("log", "--first-parent", "--reverse", "--format=%H %s", span) if old_date else []
        subjects = lines("log", "--format=%s", span)
        old_tags = lines("tag", "--points-at", old)
        newer = [tag for tag in lines("tag", "--contains", old, "--sort=-creatordate") if tag not in old_tags]
        return News(
            commits=len(subjects),
            subjects=subjects[:SHOWN_SUBJECTS],
            tags=newer[:SHOWN_SUBJECTS],
            rewritten=rewritten,
            old_date=old_date,
            new_date=new_date,
            line=[LogEntry(row[:40], row[41:]) for row in first_parents if re.match("[0-9a-f]{40} ", row)],
        )


def last_commit_before(url: str, old: str, newest: Commit, before: float, cache: Path | None = None) -> Commit:
    """Returns the ref's last commit from before that time, by commit dates. It is never an ancestor of `old`."""
    with _history_mirror(url, newest.ref, cache) as git:
        argv = [*git, "rev-list", "--max-count=1", "--first-parent", f"--min-age={before:.0f}", newest.id]
        commit = _git(url, argv, 60).strip()
        is_behind = commands.run([*git, "merge-base", "--is-ancestor", commit, old], env={"GIT_NO_LAZY_FETCH": "1"}).ok
        return Commit(old if is_behind or not commit else commit, newest.ref)


def read_files(url: str, commit: str, paths: Sequence[str]) -> dict[str, str]:
    """Returns the texts of those of the files that the commit has. No other file is fetched, if the server allows."""
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-C", folder]
        _git(url, [*git, "init", "--quiet", "--bare"], 60)
        _git(url, [*git, "config", "remote.origin.url", url], 60)
        _git(url, [*git, "fetch", "--quiet", "--depth=1", "--no-tags", "--filter=blob:none", "origin", commit], 60)
        present = _git(url, [*git, "ls-tree", "--name-only", commit, "--", *paths], 60).splitlines()
        return {path: _git(url, [*git, "show", f"{commit}:{path}"], 60) for path in paths if path in present}


def _ls_remote(url: str, *patterns: str) -> dict[str, str]:
    output = _git(url, ["git", "ls-remote", "--", url, *patterns], 60)
    return {name: commit for commit, name in re.findall(r"^([0-9a-f]{40})\t(\S+)$", output, re.MULTILINE)}


@contextlib.contextmanager
def _history_mirror(url: str, ref: str, cache: Path | None) -> Iterator[list[str]]:
    """Fetches the remote's commits without their files, a few MB even for llama.cpp.

    Yields the git command for them.
    """
    with tempfile.TemporaryDirectory() as temporary:
        mirror = (cache or Path(temporary)) / f"git-{wire.digest(url)}"
        git = ["git", "--git-dir", str(mirror)]
        mirror.mkdir(parents=True, exist_ok=True)
        with files.locked(mirror / "llamarig-lock"):
            _git(url, ["git", "init", "--quiet", "--bare", str(mirror)], 60)
            _git(url, [*git, "config", "remote.origin.url", url], 60)
            refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
            if ref.startswith("refs/pull/"):
                refs.append(f"+{ref}:{ref}")
            _git(url, [*git, "fetch", "--quiet", "--prune", "--filter=tree:0", "origin", *refs], 900)
            yield git


def _git(url: str, argv: list[str], timeout: float) -> str:
    result = commands.run(argv, timeout, GIT_ENV)
    if not result.ok:
        raise RigError(
            f"git cannot read {url}.", "Check the URL and the connection.", files.last_lines(result.output, 5)
        )
    return result.output
