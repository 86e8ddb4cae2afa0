"""What the command line says about reading the project. It holds wherever a task finds that."""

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
    # By the encrypted text. A task may read the project several times, and opens each only once.
    decrypted: dict[str, str | InputError] = field(default_factory=dict, repr=False)
    variables_read: set[str] = field(default_factory=set)  # from the environment, by the inventory's templates

    @functools.cached_property
    def vault_password(self) -> str:
        """Empty where nobody is there to type it."""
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
