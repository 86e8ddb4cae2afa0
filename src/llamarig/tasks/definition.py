"""Makes a function a task: its help, its words without dashes, `--dry`, and its errors."""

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
from llamarig.tasks import interrupts, terminal
from llamarig.tasks import positional as bare_words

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
WORD = "word"  # with a number, the option that takes a host or a service which was typed without its flag


class RigTask(Task[Body]):
    """Invoke's positional arguments cannot be optional, so this declares as many as were typed."""

    words: Sequence[str] = ()  # the options that may be typed without their flags; else the host and the service
    siblings = Collection()  # a word that names one of these begins the next task
    reads_the_project = True
    next_task = ""  # as it was typed after this one

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        help_by_flag = dict(self.help)
        options = super().get_arguments(ignore_unknown_help)
        self.help = help_by_flag  # Invoke uses it up
        if self.reads_the_project:
            options.append(Argument(names=("inventory", "i"), kind=list, help=INVENTORY_HELP))
        typed = bare_words.typed_after(self.name, options)
        if not self.words or "host" in self.words:  # a file or a person, though, may be called like a task
            tasks = task_names(self.siblings)
            self.next_task = next((word for word in typed if word in tasks), "")
            typed = list(itertools.takewhile(lambda word: word not in tasks, typed))
        by_name = {each.name: each for each in options}
        if self.words:
            positional = [by_name.pop(name) for name in self.words[: len(typed)]]
        elif "host" in by_name:
            positional = [Argument(f"{WORD}{at}") for at in range(len(typed))]
        else:
            positional = []
        for each in positional:
            each.positional = True
        return [*positional, *by_name.values()]


def task(
    called: str = "",
    words: Sequence[str] = (),
    service_option: str = "service",
    dry: bool = True,
    after_ctrl_c: str = interrupts.WORK_GOES_ON,
    **helps: str,
) -> Callable[[Body], RigTask]:
    """`dry` says that it changes nothing under Invoke's --dry."""

    def define(body: Body) -> RigTask:
        name = called or body.__name__
        _, *parameters = inspect.signature(body).parameters.values()
        defaults = {each.name: each.default for each in parameters}

        @functools.wraps(body)
        def explained(context: Context, *args: Any, **options: Any) -> None:
            spare_needless_work()
            try:
                if is_dry(context) and not dry:
                    raise InputError(f"`{name}` has no dry run.", "Run it without --dry.")
                bare_words.require_a_value("--inventory", "-i")
                with invocation.applying(invocation.Invocation(options.pop("inventory", ()), terminal.secret)):
                    if defined.next_task and not words and "host" in options and options["host"] == defaults["host"]:
                        bare_words.require_only_a_task(defined.next_task)
                    with interrupts.ending(f"error: Interrupted. {after_ctrl_c}", status=1):
                        body(context, *args, **_with_words_placed(options, defaults, service_option))
            except Exception as error:
                if isinstance(error, Exit) or os.environ.get("LLAMARIG_TRACEBACK"):
                    raise
                raise Exit(code=_explain(error)) from None
            finally:
                terminal.close()

        help_by_flag = {option.rstrip("_").replace("_", "-"): (SHARED_HELP | helps)[option] for option in defaults}
        defined = RigTask(explained, name=name, positional=[], auto_shortflags=False, help=help_by_flag)
        defined.words = words
        defined.reads_the_project = name != "help"
        return defined

    return define


def task_names(collection: Collection) -> set[str]:
    """With their aliases."""
    return {name for own, aliases in collection.task_names.items() for name in (own, *aliases)}


def is_dry(context: Context) -> bool:
    return bool(context.config.run.dry)


def spare_needless_work() -> None:
    """Before the heavy imports. These were a large part of a deploy with nothing to do."""
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    sys.setswitchinterval(0.0005)  # or each step of a login waits 5 ms for the thread that is importing
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Invoke turns the bytecode cache off, so in a checkout every run would compile what a task imports.
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)


def _with_words_placed(options: dict[str, Any], defaults: dict[str, Any], service_option: str) -> dict[str, Any]:
    words = [value for name, value in options.items() if name.startswith(WORD)]
    flagged = {name: value for name, value in options.items() if not name.startswith(WORD)}
    if not words:
        return flagged
    placed = bare_words.as_options(words, service_option if service_option in defaults else "")
    for name, word in placed.items():
        if flagged[name] not in (defaults[name], word):
            raise InputError(f"Both '{word}' and --{name} {flagged[name]} were given.", "Leave one of them out.")
    return flagged | placed


def _explain(error: Exception) -> int:
    if isinstance(error, BrokenPipeError):
        terminal.discard_output()
        return 1
    if isinstance(error, OSError) and error.filename:
        error = RigError(f"{error.filename}: {error.strerror}.", "Check that path and its permissions.")
    elif not isinstance(error, RigError):
        error = RigError(f"Unexpected error: {error!r}.", "Please report it; LLAMARIG_TRACEBACK=1 shows where.")
    terminal.error("error: ", error)
    return error.exit_status
