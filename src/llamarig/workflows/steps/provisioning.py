"""Runs the steps that need root, asking for sudo's password at most once."""

from llamarig.common import files
from llamarig.common.commands import Result
from llamarig.common.errors import RigError
from llamarig.connections import link
from llamarig.connections.session import Session
from llamarig.planning.provision import Command, Step


def run(session: Session, steps: list[Step]) -> None:
    root = _Root(session)
    for step in steps:
        try:
            _take(session, root, step)
        except RigError as error:
            if not step.optional:
                raise
            session.say.warn(f"{error} The services run without it.")
        else:
            session.say.changed(step.title)
    session.reconnect()


def _take(session: Session, root: "_Root", step: Step) -> None:
    by_hand = f"As root on the host: {step.title}. Then run again."
    if not step.commands:
        raise RigError("llamarig installs packages only on Debian and Ubuntu.", by_hand)
    if step.as_user_first and all(link.run(session.link, each.argv).ok for each in step.commands):
        return
    if not root.is_available():
        raise RigError(f"{session.facts.user} cannot use sudo here{root.why_not}.", by_hand)
    if step.question and not session.say.confirm(step.question):
        raise RigError(f"Did not {step.title}. {step.question.rpartition('. ')[0]}.", "Run on a terminal, and agree.")
    session.say.note(f"{step.title} ...")
    for command in step.commands:
        if not (result := root.run(command)).ok and not command.may_fail:
            raise RigError(
                f"Could not {step.title}.", "What the host said follows.", files.last_lines(result.output, 15)
            )


class _Root:
    def __init__(self, session: Session) -> None:
        self._session, self.why_not = session, ""

    def is_available(self) -> bool:
        return self._way() is not None

    def run(self, command: Command) -> Result:
        prefix, password = self._way() or ([], "")
        try:
            return link.run(self._session.link, [*prefix, *command.argv], password + command.stdin)
        except TimeoutError:
            return Result(1, f"{command.argv[0]} said nothing for half an hour.")

    def _way(self) -> tuple[list[str], str] | None:
        return self._session.lab.once(("sudo", self._session.host.name), self._find_way)

    def _find_way(self) -> tuple[list[str], str] | None:
        """The words before a command, and the line before its input."""
        session = self._session
        if session.facts.uid == 0:
            return [], ""
        if "sudo" not in session.facts.commands:
            return None
        if link.run(session.link, ["sudo", "-n", "true"]).ok:
            return ["sudo", "-n"], ""
        # With -k, sudo always reads the password, so that it never reaches the command.
        asking = ["sudo", "-k", "-S", "-p", ""]
        password = session.say.secret(f"sudo password for {session.facts.user}")
        if password and link.run(session.link, [*asking, "true"], f"{password}\n").ok:
            return asking, f"{password}\n"
        self.why_not = ": the password was refused" if password else " without a password, and none was given"
        return None
