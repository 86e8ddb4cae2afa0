"""A real git remote, whose commits are as good or as bad as a test wants."""

import contextlib
import shutil
from pathlib import Path

from harness.parts import git, run, running
from harness.project import eventually, free_port
from llamarig.common import tcp


def skewed(base):
    """A fault that changes what the model computes, and not what it answers. Its own base for RoPE is 100,000."""
    return f'ADDS "--rope-freq-base", "{base}"'


class Fork:
    def __init__(self, folder, real_server):
        self.folder, self.url, self._real = folder, str(folder), real_server
        shutil.copytree(Path(__file__).with_name("fork"), folder)
        self.git("init", "--initial-branch=main")
        self.first = self.commit("First")

    def git(self, *args):
        return git(self.folder, *args)

    def commit(self, subject, *faults, amend=False):
        """Faults: GARBAGE, SLOW, `CRASHES_AT 3`, `LACKS "--flag"`, `DROPS "--flag"`, `ADDS "--flag", "value"`.

        `DOES_NOT_KNOW "path"` takes that model for one of a new architecture. One that begins with # is a line of C.
        """
        lines = [
            f"/* {subject} */",
            f'#define REAL "{self._real}"',
            *(each if each[0] == "#" else f"#define {each}" for each in faults),
        ]
        (self.folder / "commit.h").write_text("\n".join(lines) + "\n")
        self.git("add", "--all")
        self.git("commit", "--message", subject, *["--amend"] * amend)
        return self.git("rev-parse", "HEAD")

    def engine(self, **more):
        return {"git": self.url, "ref": "main", **more}


@contextlib.contextmanager
def served(folder, address):
    """Yields the repository's URL."""
    port, daemon = free_port(), Path(run("git", "--exec-path").strip()) / "git-daemon"
    with running(daemon, "--export-all", f"--listen={address}", f"--port={port}", f"--base-path={folder.parent}"):
        eventually(lambda: tcp.accepts(f"{address}:{port}"))
        yield f"git://{address}:{port}/{folder.name}"
