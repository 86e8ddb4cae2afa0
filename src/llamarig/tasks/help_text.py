"""The help task, and the text of --help."""

import importlib
import inspect
import shutil
import textwrap
from collections.abc import Mapping
from typing import Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.parser.context import ParserContext
from invoke.tasks import Task

from llamarig.common.errors import InputError, suggest
from llamarig.tasks import terminal
from llamarig.tasks.definition import RigTask, task

# Each heading, with the module that has its tasks.
GROUPS = {
    "Set up": "setup",
    "Deploy": "deploy",
    "Operate": "service",
    "Connect": "gateway",
    "See": "monitor",
    "Update": "update",
    "Back up": "backup",
    "Measure": "measure",
}
USAGE = """\
Usage: llamarig TASK [HOST] [SERVICE] [options]

`invoke` and `./run` take the same words. For example: llamarig deploy spark"""
CLOSING = """\
`help TASK` shows a task's options. --dry shows what a task would do, where it can.
Also: --version, --list, and --print-completion-script with bash, zsh or fish."""


@task("help", positionals=("name",), name="A task.")
def help_(_: Context, name: str | None = None) -> None:
    """List the tasks, or explain one.

    Example: invoke help deploy
    """
    collection = help_.siblings
    contexts = {context.name: context for context in collection.to_contexts()}
    if not name:
        print_overview(collection)
    elif name in contexts:
        print_task_help(collection[name], contexts[name])
    else:
        raise InputError(f"There is no task '{name}'.", suggest(name, collection.task_names))


def grouped_tasks() -> dict[str, list[RigTask]]:
    return {
        heading: [
            value
            for value in vars(importlib.import_module(f"llamarig.tasks.{module}")).values()
            if isinstance(value, RigTask)
        ]
        for heading, module in GROUPS.items()
    }


def set_siblings(collection: Collection) -> None:
    """Gives each of llamarig's tasks the collection that it is in."""
    for member in collection.tasks.values():
        if isinstance(member, RigTask):
            member.siblings = collection


def print_overview(collection: Collection) -> None:
    groups = {heading: [member.name for member in tasks] for heading, tasks in grouped_tasks().items()}
    builtin = {"help", *(name for names in groups.values() for name in names)}
    groups["From tasks.py"] = [name for name in collection.task_names if name not in builtin]
    terminal.line(USAGE)
    for heading, names in groups.items():
        if names:
            terminal.line(f"\n{heading}", colour="bold")
            _print_columns({name: _summary(collection[name]) for name in names})
    terminal.line(f"\n{CLOSING}")


def print_task_help(member: "Task[Any]", context: ParserContext) -> None:
    terminal.line(inspect.getdoc(member) or member.name)
    if options := {flag: text or "" for flag, text in context.help_tuples()}:
        terminal.line("\nOptions", colour="bold")
        _print_columns(options)


def _summary(member: "Task[Any]") -> str:
    return (inspect.getdoc(member) or "").partition("\n")[0]


def _print_columns(rows: Mapping[str, str]) -> None:
    indent = max(10, *map(len, rows)) + 4
    width = max(shutil.get_terminal_size().columns, indent + 30)
    for name, text in rows.items():
        label = f"  {name}".ljust(indent)
        terminal.line(textwrap.fill(text, width, initial_indent=label, subsequent_indent=" " * indent) or label)
