"""Predicts the output of `$(...)` for the few commands whose output follows from their words. Nothing is run."""

import ast
import itertools
import operator
import posixpath
import re
from collections.abc import Callable

SCRIPT_FOLDER = "."  # the script's own folder, and the one that it is started in
OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
}
MAX_EXPRESSION_LENGTH = 100
LINE_FILTER = re.compile(r"(head|tail|sort|grep -\w*v\w*|sed -n 1p|xargs (-\w+ )*(ls|realpath|readlink))( .*)?")


def predict(commands: list[list[str]]) -> str | None:
    """Returns the output of the commands in one `$(...)`, or None if it cannot be predicted."""
    match [[word for word in command if not word.startswith("-")] for command in commands]:
        case [["pwd"]] | [["git", *_, "rev-parse"]]:
            return SCRIPT_FOLDER if commands[0][-1] in ("pwd", "-P", "--show-toplevel") else None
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
    return _hub_cache_pattern(commands)


def _hub_cache_pattern(commands: list[list[str]]) -> str | None:
    """Returns the pattern that `ls` or `find` looks for in the Hub's cache, which names the repository and the file."""
    if not commands or not all(LINE_FILTER.fullmatch(" ".join(command)) for command in commands[1:]):
        return None
    program, *arguments = commands[0]
    path = next((word for word in arguments if "models--" in word), "")
    if path and program in ("ls", "echo") and "/snapshots/" in path.rstrip("/"):
        return path
    name = next((value for option, value in itertools.pairwise(arguments) if option in ("-name", "-iname")), "")
    if path and program == "find" and name.endswith(".gguf"):
        repository, _, subpath = path.partition("/snapshots")
        folder = "*" if "-of-" in name else ""  # the shards of a split model are often in a subfolder
        return posixpath.join(repository, "snapshots", subpath.strip("/") or "*", folder, name)
    return None


def evaluate_arithmetic(text: str) -> str | None:
    """Evaluates the inside of an arithmetic expansion such as `$((128 * 1024))`. Returns None if it cannot."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        return None
    try:
        return str(_evaluate(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        return OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    raise ValueError("not a plain sum")
