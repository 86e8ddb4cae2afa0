"""The `task` decorator, which adds help, positional arguments, `--dry` and error messages to a function."""

import atexit
import functools
import gc
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from llamarig.common.errors import InputError, RigError
from llamarig.config import invocation
from llamarig.tasks import interrupts, positional, terminal

Body = Callable[..., None]
SHARED_HELP = {
    "host": "A host, a group, a comma list, or all.",
    "service": "Only this service.",
    "json": "Print JSON, and nothing else, on standard output.",
    "since": "Only from then on: 2h, 7d, today, 21:00, 2027-01-31 or '2027-01-31 21:00'.",
    "offline": "Ask no Hub, git remote or registry.",
    "take_over": "Also change and remove services that another project or a newer checkout deployed.",
}
INVENTORY_HELP = "An inventory file or folder, or several with commas, instead of the one that is found."
ARG_PREFIX = "word"  # followed by a number, it names a positional argument that is a host or a service


class RigTask(Task[Body]):
    """A task with optional positional arguments. Invoke has none, so this declares as many as were typed."""

    positionals: Sequence[str] = ()  # the options that may be typed without flags; if empty, host and service
    siblings = Collection()  # an argument that names one of these begins the next task
    takes_inventory = True
    next_task = ""  # the task that was typed after this one

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        help_by_flag = dict(self.help)
        options = super().get_arguments(ignore_unknown_help)
        self.help = help_by_flag  # Invoke empties this dictionary
        if self.takes_inventory:
            options.append(Argument(names=("inventory", "i"), kind=list, help=INVENTORY_HELP))
        typed = positional.typed_after(self.name, options)
        if not self.positionals or "host" in self.positionals:  # a file or a person may have a task's name
            tasks = task_names(self.siblings)
            self.next_task = next((word for word in typed if word in tasks), "")
            typed = list(itertools.takewhile(lambda word: word not in tasks, typed))
        by_name = {option.name: option for option in options}
        if self.positionals:
            arguments = [by_name.pop(name) for name in self.positionals[: len(typed)]]
        elif "host" in by_name:
            arguments = [Argument(f"{ARG_PREFIX}{index}") for index in range(len(typed))]
        else:
            arguments = []
        for argument in arguments:
            argument.positional = True
        return [*arguments, *by_name.values()]


def task(
    task_name: str = "",
    positionals: Sequence[str] = (),
    service_option: str = "service",
    dry: bool = True,
    after_ctrl_c: str = interrupts.WORK_CONTINUES,
    **helps: str,
) -> Callable[[Body], RigTask]:
    """Makes a function a task. `dry` means that it changes nothing under --dry; `helps` has its options' help."""

    def define(body: Body) -> RigTask:
        name = task_name or body.__name__
        _, *parameters = inspect.signature(body).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in parameters}

        @functools.wraps(body)
        def wrapper(context: Context, *args: Any, **options: Any) -> None:
            speed_up_startup()
            try:
                if is_dry(context) and not dry:
                    raise InputError(f"`{name}` has no dry run.", "Run it without --dry.")
                positional.require_a_value("--inventory", "-i")
                with invocation.applying(invocation.Invocation(options.pop("inventory", ()), terminal.secret)):
                    has_default_host = "host" in options and options["host"] == defaults["host"]
                    if defined.next_task and not positionals and has_default_host:
                        positional.require_only_a_task(defined.next_task)
                    with interrupts.exit_on_ctrl_c(f"error: Interrupted. {after_ctrl_c}", status=1):
                        body(context, *args, **_resolve_positionals(options, defaults, service_option))
            except Exception as error:
                if isinstance(error, Exit) or os.environ.get("LLAMARIG_TRACEBACK"):
                    raise
                raise Exit(code=_print_error(error)) from None
            finally:
                terminal.stop_bars()

        help_by_flag = {option.rstrip("_").replace("_", "-"): (SHARED_HELP | helps)[option] for option in defaults}
        defined = RigTask(wrapper, name=name, positional=[], auto_shortflags=False, help=help_by_flag)
        defined.positionals = positionals
        defined.takes_inventory = name != "help"
        return defined

    return define


def task_names(collection: Collection) -> set[str]:
    """Returns the names of a collection's tasks, and their aliases."""
    return {name for primary, aliases in collection.task_names.items() for name in (primary, *aliases)}


def is_dry(context: Context) -> bool:
    return bool(context.config.run.dry)


def speed_up_startup() -> None:
    """Tunes the interpreter before the heavy imports, which were a large part of a deploy with nothing to do."""
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    sys.setswitchinterval(0.0005)  # otherwise each step of a login waits 5 ms for the thread that is importing
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Invoke turns the bytecode cache off, so in a checkout every run would compile what a task imports.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)


def _resolve_positionals(options: dict[str, Any], defaults: dict[str, Any], service_option: str) -> dict[str, Any]:
    """Returns the options with each positional argument moved to the host or service option that it stands for."""
    words = [value for name, value in options.items() if name.startswith(ARG_PREFIX)]
    flagged = {name: value for name, value in options.items() if not name.startswith(ARG_PREFIX)}
    if not words:
        return flagged
    resolved = positional.as_options(words, service_option if service_option in defaults else "")
    for name, word in resolved.items():
        if flagged[name] not in (defaults[name], word):
            raise InputError(f"Both '{word}' and --{name} {flagged[name]} were given.", "Leave one of them out.")
    return flagged | resolved


def _print_error(error: Exception) -> int:
    if isinstance(error, BrokenPipeError):
        terminal.discard_output()
        return 1
    if isinstance(error, OSError) and error.filename:
        error = RigError(f"{error.filename}: {error.strerror}.", "Check that path and its permissions.")
    elif not isinstance(error, RigError):
        error = RigError(f"Unexpected error: {error!r}.", "Please report it; LLAMARIG_TRACEBACK=1 shows where.")
    terminal.error("error: ", error)
    return error.exit_status
