"""The command line's options for reading the project. They apply wherever a task reads it."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from llamarig.common.errors import InputError


@dataclass
class Invocation:
    inventories: Sequence[str] = ()  # as typed after --inventory
    ask_secret: Callable[[str], str | None] = lambda _: None
    # Keyed by the encrypted text. A task may read the project several times, and decrypts each text only once.
    decrypted: dict[str, str | InputError] = field(default_factory=dict, repr=False)
    variables_read: set[str] = field(default_factory=set)  # from the environment, by the inventory's templates

    @functools.cached_property
    def vault_password(self) -> str:
        """The vault's password, asked for once. It is empty if nobody is there to type it."""
        return self.ask_secret("Vault password") or ""


_current = contextvars.ContextVar[Invocation | None]("invocation", default=None)


def current() -> Invocation:
    return _current.get() or Invocation()


@contextlib.contextmanager
def applying(invocation: Invocation) -> Iterator[None]:
    token = _current.set(invocation)
    try:
        yield
    finally:
        _current.reset(token)
