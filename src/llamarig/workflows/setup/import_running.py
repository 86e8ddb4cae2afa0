"""import --running: roles from the servers that a host runs without llamarig."""

from dataclasses import dataclass, field

from llamarig.common.errors import InputError
from llamarig.connections.session import Session
from llamarig.importer import running, saving, services
from llamarig.importer.records import Imported
from llamarig.planning import takeover
from llamarig.protocol.foreign import ForeignLaunch
from llamarig.workflows.deploy import foreign


@dataclass
class ImportResult:
    imported: Imported = field(default_factory=Imported)
    handles: list[str] = field(default_factory=list)  # of the servers that became roles, for `deploy --replace`


def read(session: Session, name: str) -> ImportResult:
    """Turns the host's foreign servers into roles. It changes nothing."""
    launches = foreign.launches(session)
    if not launches:
        raise InputError(
            f"{session.host.name} runs no llama-server but llamarig's own.",
            "Start yours, or import its script or unit.",
        )
    result = ImportResult()
    for old in launches:
        if role := running.add(result.imported, old, session.facts, session.lab.project.catalogue.engines):
            result.handles.append(old.server.handle)
            notes = [*_source_hint(session, old), *_obstacles(session, old, role, result.imported)]
            result.imported.warnings += [f"{role}: {note}" for note in notes]
    result.imported.warnings += services.invalid_alias_warnings(result.imported)
    return ImportResult(saving.validated(result.imported, session.host.name, name), result.handles)


def _source_hint(session: Session, old: ForeignLaunch) -> list[str]:
    checkout = None if old.container else session.ask.checkout_of(old.argv[0], old.commit)
    if not checkout:
        return []
    doubt = "" if checkout.is_built_from else " That commit is checked out there now; the binary may be of another."
    return [
        f"It keeps your binary, which `rebuild` leaves alone. To have llamarig build what is in {checkout.folder}: "
        f"`engine: {{git: '{checkout.url}', ref: {checkout.commit}}}`.{doubt}"
    ]


def _obstacles(session: Session, old: ForeignLaunch, role: str, imported: Imported) -> list[str]:
    """Returns what `deploy --replace` would refuse."""
    host, user = session.host, session.facts.user
    problems = [
        f"{user}, who is to run it, cannot read {path}. Allow that, or move it."
        for path in session.ask.unreadable_paths(running.required_files(imported.roles[role]))
    ]
    if loss := takeover.lockout(old, role, host.bind, host.keyed):
        problems.append(str(loss))
    return problems
