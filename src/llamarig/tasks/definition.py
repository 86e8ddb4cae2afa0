"""Makes a function a task: its help, its words without dashes, `--dry`, and its errors."""

import atexit
import functools
import gc
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from llamarig.common.errors import InputError, RigError
from llamarig.tasks import interrupts, terminal

SHARED_HELP = {
    "host": "A host, a group, a comma list, or all.",
    "service": "Only this service.",
    "json": "Print JSON, and nothing else, on standard output.",
    "offline": "Ask no Hub, git remote or registry.",
    "take_over": "Also change and remove services that another project or a newer checkout deployed.",
}


def task(
    called: str = "",
    words: Sequence[str] = (),
    dry: bool = True,
    after_ctrl_c: str = interrupts.WORK_GOES_ON,
    **helps: str,
) -> Callable[[Callable[..., None]], "Task[Any]"]:
    """`words` may be given without their flags. `dry` says that it changes nothing under Invoke's --dry."""

    def define(body: Callable[..., None]) -> "Task[Any]":
        name, parameters = called or body.__name__, list(inspect.signature(body).parameters.values())[1:]

        @functools.wraps(body)
        def explained(context: Context, *args: Any, **options: Any) -> None:
            _spare_needless_work()
            try:
                if is_dry(context) and not dry:
                    raise InputError(f"`{name}` has no dry run.", "Run it without --dry.")
                with interrupts.ending(f"error: Interrupted. {after_ctrl_c}", status=1):
                    body(context, *args, **options)
            except Exception as error:
                if isinstance(error, Exit) or os.environ.get("LLAMARIG_TRACEBACK"):
                    raise
                raise Exit(code=_explain(error)) from None
            finally:
                terminal.close()

        valued = {f"--{each.name.replace('_', '-')}" for each in parameters if not isinstance(each.default, bool)}
        return Task(
            explained,
            name=name,
            positional=words[: _bare_words(name, valued)],
            auto_shortflags=False,
            help={each.name.replace("_", "-"): (SHARED_HELP | helps)[each.name] for each in parameters},
        )

    return define


def is_dry(context: Context) -> bool:
    return bool(context.config.run.dry)


def _spare_needless_work() -> None:
    """Looking for garbage among imports, and for pydantic's plugins, was a fifth of a deploy with nothing to do."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")


def _bare_words(called: str, valued: set[str]) -> int:
    """Invoke's positional arguments cannot be optional, so a task declares as many as were typed."""
    typed = sys.argv[sys.argv.index(called) + 1 :] if called in sys.argv else []
    return sum(
        (word == "-" or word[:1] != "-") and before not in valued
        for before, word in zip(["", *typed], typed, strict=False)
    )


def _explain(error: Exception) -> int:
    if isinstance(error, BrokenPipeError):  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    if isinstance(error, OSError) and error.filename:
        error = RigError(f"{error.filename}: {error.strerror}.", "Check that path and its permissions.")
    elif not isinstance(error, RigError):
        error = RigError(f"Unexpected error: {error!r}.", "Please report it; LLAMARIG_TRACEBACK=1 shows where.")
    terminal.error("error: ", error)
    return error.exit_status
