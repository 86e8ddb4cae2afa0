"""Runs the steps that need root, asking for sudo's password at most once."""

import time

from llamarig.common import files
from llamarig.common.commands import Result
from llamarig.common.errors import RigError
from llamarig.connections import link, sudo
from llamarig.connections.session import Session
from llamarig.planning.provision.step import Command, Step

LOCK_MINUTES = 20
RETRY_SECONDS = 3


def run(session: Session, step: Step) -> None:
    try:
        _take(session, step)
    except RigError as error:
        if not step.optional:
            raise
        session.say.warn(f"{error} The services run without it.")
    else:
        session.say.changed(step.title)


def root_on(session: Session) -> sudo.Sudo | sudo.NoSudo:
    host = session.host
    return session.lab.sudo.get(
        host.name, lambda: sudo.find(session.link, session.facts, session.say, host.passwords.sudo)
    )


def _take(session: Session, step: Step) -> None:
    if not step.commands:
        raise step.refusal
    if step.runs_as == "user, or else root" and all(link.run(session.link, each.argv).ok for each in step.commands):
        return
    root = sudo.Sudo([]) if step.runs_as == "user" else root_on(session)
    if isinstance(root, sudo.NoSudo):
        raise RigError(root.cause, step.by_hand)
    if step.question and not session.say.confirm(f"{step.question} Go on?"):
        raise RigError(f"Did not {step.title}. {step.question}", "Run on a terminal, and agree.")
    session.say.note(f"{step.title} ...")
    complaints = []  # a source that could not be read explains a package that is not found
    for command in step.commands:
        result = _when_free(session, root, command)
        if result.ok:
            continue
        complaints.append(files.last_lines(result.output, 10))
        if not command.may_fail:
            for undoing in step.undo:
                root.run(session.link, undoing.argv, undoing.stdin)
            remedy = f"{step.remedy} What the host said follows.".strip()
            raise RigError(f"Could not {step.title}.", remedy, "\n".join(complaints))


def _when_free(session: Session, root: sudo.Sudo, command: Command) -> Result:
    """apt's own wait covers one of its three locks, and pacman has none."""
    deadline = time.monotonic() + LOCK_MINUTES * 60
    while True:
        result = root.run(session.link, command.argv, command.stdin)
        if result.ok or not (command.busy and command.busy in result.output):
            return result
        if time.monotonic() > deadline:
            raise RigError(
                f"Another program has been changing packages for {LOCK_MINUTES} minutes.",
                "Let it finish, and run again.",
                files.last_lines(result.output, 5),
            )
        session.say.warn(f"Another program is changing packages. Waiting for it, for up to {LOCK_MINUTES} minutes.")
        time.sleep(RETRY_SECONDS)
