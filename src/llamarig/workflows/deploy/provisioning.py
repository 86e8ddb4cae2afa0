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
        _run_commands(session, step)
    except RigError as error:
        if not step.optional:
            raise
        session.say.warn(f"{error} The services run without it.")
    else:
        session.say.changed(step.title)


def find_sudo(session: Session) -> sudo.Sudo | sudo.NoSudo:
    host = session.host
    return session.lab.sudo.get(
        host.name, lambda: sudo.find(session.link, session.facts, session.say, host.passwords.sudo)
    )


def _run_commands(session: Session, step: Step) -> None:
    if not step.commands:
        raise step.refusal
    if step.runs_as == "user, or else root" and all(link.run(session.link, cmd.argv).ok for cmd in step.commands):
        return
    root = sudo.Sudo([]) if step.runs_as == "user" else find_sudo(session)
    if isinstance(root, sudo.NoSudo):
        raise RigError(root.cause, step.by_hand)
    if step.question and not session.say.confirm(f"{step.question} Go on?"):
        raise RigError(f"Did not {step.title}. {step.question}", "Run on a terminal, and agree.")
    session.say.note(f"{step.title} ...")
    errors = []  # all are kept: an unreadable package source explains why a package is not found
    for command in step.commands:
        result = _run_when_unlocked(session, root, command)
        if result.ok:
            continue
        errors.append(files.last_lines(result.output, 10))
        if not command.may_fail:
            for undo in step.undo:
                root.run(session.link, undo.argv, undo.stdin)
            remedy = f"{step.remedy} What the host said follows.".strip()
            raise RigError(f"Could not {step.title}.", remedy, "\n".join(errors))


def _run_when_unlocked(session: Session, root: sudo.Sudo, command: Command) -> Result:
    """Retries while the package manager is locked. apt waits for only one of its three locks, and pacman for none."""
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
