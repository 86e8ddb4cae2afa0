"""init, doctor, roles and import."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context

from llamarig.common.errors import InputError
from llamarig.tasks import terminal
from llamarig.tasks.definition import is_dry, task
from llamarig.tasks.task_run import TaskRun, print_json

if TYPE_CHECKING:
    from llamarig.importer.records import Imported
    from llamarig.workflows.setup.import_running import ImportResult


@task(
    dry=False,
    positionals=("host",),
    host="A machine that `ssh` reaches, as NAME or USER@NAME. It is probed, and added to the inventory.",
)
def init(_: Context, host: str | None = None, json: bool = False) -> None:
    """Make this folder a project. With a host, add it and propose the roles that fit it; without, add a demo.

    Example: llamarig init --host spark
    """
    from llamarig.config import entries
    from llamarig.config.project import Project
    from llamarig.connections.session import Session
    from llamarig.planning import foreign
    from llamarig.protocol.reports.setup import Proposals
    from llamarig.tasks.views import setup as views
    from llamarig.workflows.setup import init as workflow

    for message in workflow.create(Path.cwd(), with_demo=host in (None, "", "local")):
        terminal.line(message, stderr=json)
    if not host:
        if json:
            print_json({"hosts": {}})
        elif Project.find(Path.cwd()).hosts_in_use:
            terminal.line("Next: llamarig deploy")
        else:
            terminal.line("Next: llamarig init --host NAME, which proposes services for that host")
        return
    user, _at, name = host.rpartition("@")
    run = TaskRun("init", name, json=json)

    def propose(session: Session) -> Proposals:
        for notice in foreign.notices(session.probed):
            session.say.warn(f"{notice.what} {notice.remedy}")
        return workflow.proposals(session)

    if name in run.lab.project.inventory.hosts:
        run.report(propose, views.proposals)
        return
    variables = {"ansible_host": name}
    if user:
        variables["ansible_user"] = user

    def add(session: Session) -> Proposals:
        entries.add_host(run.lab.project, name, variables)
        session.say.changed(f"add {name} to the inventory")
        return propose(session)

    run.hosts = [run.lab.project.new_host(name, variables)]
    run.report(add, views.proposals)


@task(report="Also write a file for each host, without secrets, to attach to a bug.")
def doctor(_: Context, host: str = "all", json: bool = False, report: bool = False) -> None:
    """Check hosts and their inventory, and give a remedy for each finding. It changes nothing.

    Example: invoke doctor --host spark
    """
    from llamarig.config import unsupported
    from llamarig.tasks.views import setup as views
    from llamarig.workflows.setup import doctor as workflow

    run = TaskRun("doctor", host, json=json)
    for text in unsupported.warnings_for(run.lab.project, [target.name for target in run.hosts]):
        terminal.warning(text)
    if report:
        run.lab.project.require_writable()
    run.report(lambda session: workflow.examine(session, report), views.findings, lambda result: result.has_problems)


@task()
def roles(_: Context, json: bool = False) -> None:
    """List the roles and engines, your own and the bundled ones.

    Example: invoke roles
    """
    from llamarig.tasks.views import setup as views
    from llamarig.workflows.setup import roles as workflow

    listing = workflow.listing(Path.cwd())
    if json:
        print_json(listing)
    else:
        views.catalogue(listing)


@task(
    "import",
    positionals=("file",),
    file="A script, a container's or a unit's file, or another launcher's configuration. Standard input by default.",
    host="Also make each role a service of this host.",
    running="Read the servers that run on the host now, instead of a file. They keep their binaries and models.",
    name="The role's name, where there is one role.",
    force="Replace a role of the same name.",
    json="Print the roles as JSON, and write nothing.",
)
def import_(
    context: Context,
    file: str | None = None,
    host: str = "",
    name: str = "",
    force: bool = False,
    json: bool = False,
    running: bool = False,
) -> None:
    """Turn launch commands, or the servers that run on a host, into roles. The input is only read, never run.

    Example: invoke import start-qwen.sh --host spark
    """
    from llamarig.config.project import Project
    from llamarig.importer import saving, services

    if running and file:
        raise InputError(f"Both {file} and --running were given.", "Leave one out. The host goes after --host.")
    handles: list[str] = []
    if running:
        host, result = _read_host(host, name, json)
        imported, handles = result.imported, result.handles
    else:
        imported = _read_file(file, name)
    if json or is_dry(context):
        print_json({"roles": imported.roles, "services": services.entries_for(imported), "warnings": imported.warnings})
    if not imported.roles:
        raise InputError(
            "Found no llama-server command with a model.", " ".join(imported.warnings) or "Paste the whole command."
        )
    if json or is_dry(context):
        return
    project = Project.find(Path.cwd())
    for message in saving.write(project, imported, host, force):
        terminal.line(message)
    for warning in (*imported.warnings, *saving.remaining_steps(project, imported, host)):
        terminal.warning(warning)
    if handles:
        replace = shlex.quote(",".join(dict.fromkeys(handles)))
        terminal.line(f"Next: llamarig deploy --host {host} --replace {replace}")


def _read_file(file: str | None, name: str) -> "Imported":
    from llamarig.config.ansible.sources import find_root
    from llamarig.config.yamlfile import MAX_BYTES
    from llamarig.importer import saving

    piped = file in (None, "-")
    if piped and sys.stdin.isatty():
        terminal.line("Paste the command, and end with Ctrl-D.", stderr=True)
    try:
        with sys.stdin.buffer if piped else Path(file or "").expanduser().open("rb") as source:
            data = source.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.", "Check the path.") from None
    return saving.read(data, "the input" if piped else str(file), find_root(Path.cwd()), name)


def _read_host(host: str, name: str, json: bool) -> tuple[str, "ImportResult"]:
    from llamarig.connections.session import Session
    from llamarig.workflows.setup import import_running as workflow

    run = TaskRun("import", host, json=json)
    with Session(run.lab, run.one_host("--running")) as session:
        return session.host.name, workflow.read(session, name)
