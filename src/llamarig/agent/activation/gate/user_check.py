"""Runs the user's own check, gate.command, against a server that has passed the rest of the gate."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from llamarig.agent.activation.gate.verdict import LOG_LINES, CheckFailed, Rejected
from llamarig.agent.jobs.context import Context
from llamarig.agent.runtimes import process
from llamarig.agent.runtimes.api import LOOPBACK
from llamarig.agent.runtimes.base import Runtime
from llamarig.agent.system import background, processes
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol import secrets
from llamarig.protocol.spec import OwnCheck, Spec
from llamarig.protocol.state import Figures

NAME = "gate.command"


def require_program(spec: Spec) -> None:
    """Raises RigError if the host lacks the check's program. Call it before any server is stopped."""
    check = spec.own_check
    if check and check.argv[0] not in check.files and not shutil.which(_argv(check)[0], path=_search_path()):
        raise RigError(
            f"The {NAME} of {spec.name} needs {check.argv[0]}, which the host does not have or cannot run.",
            "Install it there, or give its whole path. A script of the project's begins with ./",
        )


def run(context: Context, runtime: Runtime, figures: Figures) -> None:
    """Runs gate.command, if the service has one. Raises Rejected if it fails."""
    spec = runtime.spec
    if not (check := spec.own_check):
        return
    context.phase(f"running the {NAME} of {spec.name}")
    key = context.rig.key_file.first() if spec.keyed else ""
    figures.checks[NAME] = False
    with tempfile.TemporaryDirectory(dir=context.home, ignore_cleanup_errors=True) as folder:
        for path, text in check.files.items():
            files.write_atomic(Path(folder, path), text, 0o700)
        log = Path(folder, ".output")
        status = _exit_status(spec, _argv(check), _environment(spec, key), log)
        output = files.tail(log, LOG_LINES)
    if status != 0:
        ending = f"had not ended after {spec.gate.timeout:g} s" if status is None else processes.describe_exit(status)
        remedy = "Raise gate.timeout." if status is None else "What it said follows."
        raise Rejected(
            spec, CheckFailed(f"its {NAME} {ending}", remedy), secrets.masked(output, context.rig.key_file.keys())
        )
    figures.checks[NAME] = True


def _exit_status(spec: Spec, argv: list[str], env: dict[str, str], log: Path) -> int | None:
    """Runs the command and returns its exit status, or None after gate.timeout. Kills all that it has started."""
    try:
        child = background.detach(argv, log, env, cwd=log.parent)
    except OSError as error:
        cause = f"The {NAME} of {spec.name} cannot be started: {error.strerror}."
        raise RigError(cause, "Check that the host has the program that its first line names.") from None
    try:
        return child.wait(spec.gate.timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


def _argv(check: OwnCheck) -> list[str]:
    return [os.path.expanduser(arg) if arg.startswith("~/") else arg for arg in check.argv]


def _search_path() -> str:
    """Returns PATH plus ~/.local/bin, where pipx and uv install, and which only a login shell adds."""
    return f"{os.environ.get('PATH', os.defpath)}:{Path.home()}/.local/bin"


def _environment(spec: Spec, key: str) -> dict[str, str]:
    url = spec.url_at(LOOPBACK.get(spec.bind, spec.bind))
    return process.inherited() | {
        "PATH": _search_path(),
        "LLAMARIG_URL": url,
        "LLAMARIG_MODEL": spec.name,
        "LLAMARIG_API_KEY": key or "none",  # the SDKs refuse an empty one
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_KEY": key or "none",
    }
