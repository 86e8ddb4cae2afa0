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
class Findings:
    imported: Imported = field(default_factory=Imported)
    handles: list[str] = field(default_factory=list)  # of the servers that became roles, for `deploy --replace`


def read(session: Session, name: str) -> Findings:
    """It changes nothing."""
    launches = foreign.launches(session)
    if not launches:
        raise InputError(
            f"{session.host.name} runs no llama-server but llamarig's own.",
            "Start yours, or import its script or unit.",
        )
    found = Findings()
    for old in launches:
        if called := running.add(found.imported, old, session.facts, session.lab.project.catalogue.engines):
            found.handles.append(old.server.handle)
            notes = [*_offer_of_source(session, old), *_obstacles(session, old, called, found.imported)]
            found.imported.warnings += [f"{called}: {note}" for note in notes]
    found.imported.warnings += services.invalid_alias_warnings(found.imported)
    return Findings(saving.validated(found.imported, session.host.name, name), found.handles)


def _offer_of_source(session: Session, old: ForeignLaunch) -> list[str]:
    checkout = None if old.container else session.ask.checkout_of(old.argv[0], old.commit)
    if not checkout:
        return []
    doubt = "" if checkout.is_built_from else " That commit is checked out there now; the binary may be of another."
    return [
        f"It keeps your binary, which `rebuild` leaves alone. To have llamarig build what is in {checkout.folder}: "
        f"`engine: {{git: '{checkout.url}', ref: {checkout.commit}}}`.{doubt}"
    ]


def _obstacles(session: Session, old: ForeignLaunch, called: str, imported: Imported) -> list[str]:
    """What `deploy --replace` would refuse."""
    host, user = session.host, session.facts.user
    found = [
        f"{user}, who is to run it, cannot read {path}. Allow that, or move it."
        for path in session.ask.unreadable(running.required_files(imported.roles[called]))
    ]
    if loss := takeover.lockout(old, called, host.bind, host.keyed):
        found.append(str(loss))
    return found
