"""Runs commands as root on a host."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from llamarig.common.commands import Result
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


def find(link: Link, facts: "Facts", prompter: Prompter) -> Sudo | NoSudo:
    """It asks for a password only if sudo wants one."""
    if facts.uid == 0:
        return Sudo([])
    if "sudo" not in facts.commands:
        return NoSudo(f"{facts.user} cannot use sudo here.")
    if run(link, ["sudo", "-n", "true"]).ok:
        return Sudo(["sudo", "-n"])
    password = prompter.secret(f"sudo password for {facts.user}")
    if not password:
        return NoSudo(f"{facts.user} cannot use sudo here without a password, and none was given.")
    # With -k, sudo always reads the password, so that it never reaches the command.
    sudo = Sudo(["sudo", "-k", "-S", "-p", ""], f"{password}\n")
    if sudo.run(link, ["true"]).ok:
        return sudo
    return NoSudo(f"{facts.user} cannot use sudo here: the password was refused.")
