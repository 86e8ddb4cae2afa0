"""What `$(...)` would give, for the few commands whose output follows from their words. Nothing is run."""

import ast
import itertools
import operator
import posixpath
import re
from collections.abc import Callable

HERE = "."  # the script's own folder, and the one that it is started in
OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
MAX_SUM_LENGTH = 100
PICKS_A_LINE = re.compile(r"(head|tail|sort|grep -\w*v\w*|sed -n 1p|xargs (-\w+ )*(ls|realpath|readlink))( .*)?")


def of(commands: list[list[str]]) -> str | None:
    match [[word for word in command if not word.startswith("-")] for command in commands]:
        case [["pwd"]] | [["git", *_, "rev-parse"]]:
            return HERE if commands[0][-1] in ("pwd", "-P", "--show-toplevel") else None
        case [[*_, "cd", folder], ["pwd"], *_]:
            return posixpath.normpath(folder)
        case [["dirname", path]]:
            return posixpath.normpath(f"{path}/..")
        case [["basename", path]]:
            return posixpath.basename(path)
        case [["basename", path, ending]]:
            return posixpath.basename(path).removesuffix(ending)
        case [["realpath" | "readlink" | "which" | "command", path], *_]:
            return path
    return _in_the_hubs_cache(commands)


def _in_the_hubs_cache(commands: list[list[str]]) -> str | None:
    """Returns the pattern that `ls` or `find` looks for there, which names the repository and the file."""
    if not commands or not all(PICKS_A_LINE.fullmatch(" ".join(command)) for command in commands[1:]):
        return None
    program, *arguments = commands[0]
    path = next((word for word in arguments if "models--" in word), "")
    if path and program in ("ls", "echo") and "/snapshots/" in path.rstrip("/"):
        return path
    name = next((value for option, value in itertools.pairwise(arguments) if option in ("-name", "-iname")), "")
    if path and program == "find" and name.endswith(".gguf"):
        repository, _, below = path.partition("/snapshots")
        folder = "*" if "-of-" in name else ""  # the parts of a split model often have one
        return posixpath.join(repository, "snapshots", below.strip("/") or "*", folder, name)
    return None


def of_sum(text: str) -> str | None:
    """For `$((128 * 1024))`."""
    if len(text) > MAX_SUM_LENGTH:
        return None
    try:
        return str(_number(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _number(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        return OPERATORS[type(node.op)](_number(node.left), _number(node.right))
    raise ValueError("not a plain sum")
