"""The database of requests, on the gateway's host. Any process may open it, and opening brings it up to date."""

import contextlib
import secrets
import sqlite3
from collections.abc import Iterator

from llamarig.agent.store import journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile
from llamarig.agent.usage import haproxy, requests
from llamarig.common import files
from llamarig.common.errors import RigError
from llamarig.protocol import failures
from llamarig.protocol.names import GATEWAY, GATEWAY_FOLDER, USAGE_DATABASE

FORMAT = 1

# A day's totals are kept per originating database, so that restoring a backup twice counts nothing twice.
SCHEMA = f"""
BEGIN;
CREATE TABLE origin (name TEXT NOT NULL);
INSERT INTO origin VALUES ('{{origin}}');
CREATE TABLE spools (name TEXT PRIMARY KEY, bytes_read INTEGER NOT NULL);
CREATE TABLE unfinished (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE requests (
    at REAL NOT NULL, person TEXT NOT NULL, address TEXT NOT NULL, path TEXT NOT NULL, model TEXT NOT NULL, host TEXT,
    status INTEGER NOT NULL, waited REAL, first_token REAL, seconds REAL,
    prompt_tokens INTEGER, cached_tokens INTEGER, completion_tokens INTEGER, tokens_per_second REAL
);
CREATE INDEX requests_by_time ON requests (at);
CREATE INDEX requests_by_person ON requests (person, at);
CREATE TABLE days (
    day TEXT, person TEXT, model TEXT, origin TEXT, requests INTEGER, errors INTEGER, uncounted INTEGER,
    prompt_tokens INTEGER, cached_tokens INTEGER, completion_tokens INTEGER,
    PRIMARY KEY (day, person, model, origin)
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@contextlib.contextmanager
def opened(rig: Rig, clean_up: bool = True) -> Iterator[sqlite3.Connection]:
    """Opens the database under a lock, and commits on exit. It can still be read on a full disk."""
    file = rig.root / GATEWAY_FOLDER / USAGE_DATABASE
    file.parent.mkdir(exist_ok=True)
    with files.locked(rig.run_file(RunFile.USAGE_LOCK)):
        try:
            with contextlib.closing(sqlite3.connect(file)) as database:
                _require_schema(database)
                if clean_up:
                    with contextlib.suppress(sqlite3.OperationalError), database:
                        haproxy.import_spools(database, rig)
                        requests.clean_up(database)
                with database:
                    yield database
        except sqlite3.OperationalError as error:
            raise RigError(f"{file} cannot be used: {error}.", failures.FREE_SPACE) from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # its subclasses mean a faulty statement, not a damaged file
                raise
            damaged = file.replace(f"{file}.damaged")
            cause = f"The record of usage is damaged ({error}), and was moved to {damaged}."
            journal.add(rig, "incident", GATEWAY, cause)
            raise RigError(cause, "Counting goes on in a new one. `restore` adds the days of a backup.") from None


def _require_schema(database: sqlite3.Connection) -> None:
    (stored,) = database.execute("PRAGMA user_version").fetchone()
    if stored > FORMAT:
        raise RigError(
            f"The record of usage has format {stored}, and this llamarig knows only {FORMAT}.", "Upgrade llamarig."
        )
    if not stored:
        database.executescript(SCHEMA.format(origin=secrets.token_hex(8)))
