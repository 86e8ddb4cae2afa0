"""Finds the source that a foreign server's binary was built from."""

import os
import re
from pathlib import Path

from llamarig.common import commands
from llamarig.protocol.foreign import GitCheckout


def checkout_of(binary: str, commit: str) -> GitCheckout | None:
    """Returns the git checkout around the binary, if it is a CMake project and not, say, a repository of dotfiles.

    `commit` is the one that the server reports, if any.
    """
    folders = Path(os.path.realpath(binary)).parents
    folder = next((parent for parent in folders if os.path.exists(parent / ".git")), None)
    if not folder or not os.path.exists(folder / "CMakeLists.txt"):
        return None
    url = _git(folder, "ls-remote", "--get-url")
    built = _git(folder, "rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}") if commit else ""
    head = _git(folder, "rev-parse", "HEAD")
    if not (url and head):
        return None
    without_password = re.sub(r"^(https?://)[^/]*@", r"\1", url)
    return GitCheckout(str(folder), without_password, built or head, is_built_from=bool(built))


def _git(folder: Path, *args: str) -> str:
    """Runs git in a checkout that may be another user's. That is safe, as no command here runs a hook or a fetch."""
    result = commands.run(["git", "-c", f"safe.directory={folder}", "-C", str(folder), *args])
    return result.output.strip() if result.ok else ""
