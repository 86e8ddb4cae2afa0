"""Brings the report of a rejected update from the host into the project."""

import time

from llamarig.common import files
from llamarig.connections.session import Session
from llamarig.protocol.names import slug


def fetch(session: Session, service: str) -> None:
    name = f"{slug(session.host.name)}-{slug(service)}-{time.strftime('%Y%m%d-%H%M%S')}.md"
    file = session.lab.project.root / "reports" / name
    files.write_atomic(file, session.ask.report(service), 0o644)
    session.say.note(f"A report for the fork's tracker is in {file}")
