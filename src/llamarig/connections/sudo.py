"""Runs commands as root on a host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from llamarig.common.commands import Result
from llamarig.common.errors import InputError
from llamarig.connections.link import Link, Prompter, run

if TYPE_CHECKING:
    from llamarig.protocol.facts import Facts


@dataclass(frozen=True)
class Sudo:
    prefix: list[str]  # the words before a command
    password_line: str = field(default="", repr=False)  # before its input

    def run(self, link: Link, argv: Sequence[str], stdin: str = "") -> Result:
        try:
            return run(link, [*self.prefix, *argv], self.password_line + stdin)
        except TimeoutError:
            return Result(1, f"{argv[0]} said nothing for half an hour.")


@dataclass(frozen=True)
class NoSudo:
    cause: str


def find(link: Link, facts: "Facts", prompter: Prompter, stored: Callable[[], str] = lambda: "") -> Sudo | NoSudo:
    """Returns how to use sudo, or why not. Prompts only if sudo needs a password and the `stored` one fails."""
    if facts.uid == 0:
        return Sudo([])
    if "sudo" not in facts.commands:
        return NoSudo(f"{facts.user} cannot use sudo here.")
    if run(link, ["sudo", "-n", "true"]).ok:
        return Sudo(["sudo", "-n"])
    cause = f"{facts.user} cannot use sudo here without a password, and none was given."
    try:
        if password := stored():
            if sudo := _with_password(link, password):
                return sudo
            cause = f"{facts.user} cannot use sudo here: ansible_become_password was refused."
    except InputError as error:
        cause += f" {error}"
    if not (typed := prompter.secret(f"sudo password for {facts.user}")):
        return NoSudo(cause)
    return _with_password(link, typed) or NoSudo(f"{facts.user} cannot use sudo here: the password was refused.")


def _with_password(link: Link, password: str) -> Sudo | None:
    # With -k, sudo always reads the password, so that it never reaches the command.
    sudo = Sudo(["sudo", "-k", "-S", "-p", ""], f"{password}\n")
    return sudo if sudo.run(link, ["true"]).ok else None
