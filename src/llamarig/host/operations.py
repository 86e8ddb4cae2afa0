"""What a controller may ask of a host. Each public method is one request of a session."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from llamarig.errors import RigError
from llamarig.host import files, gguf, gitremote, installation, probe, pruning, recovery, rejection, runtimes, sockets
from llamarig.host.claim import Claim
from llamarig.host.gateway import control
from llamarig.host.gateway.drain import Drain
from llamarig.host.jobs import runner
from llamarig.host.probe import toolchain
from llamarig.host.processes import Result
from llamarig.host.records import wire
from llamarig.host.records.facts import Facts, Incident, Questions
from llamarig.host.records.gateway import GatewayChange, GatewayView
from llamarig.host.records.jobs import Failure, HubAccess, Job, JobStatus, Leftover, LogChunk
from llamarig.host.records.spec import Spec, WatchdogSettings
from llamarig.host.records.state import Source, State
from llamarig.host.rig import Rig
from llamarig.host.watchdog import notes, supervision


class Operations:
    def __init__(self, rig: Rig, claim: Claim, source: str, libraries: list[str]) -> None:
        self._rig, self._claim, self._source, self._libraries = rig, claim, source, libraries
        self._drain = Drain(rig)

    def probe(self, questions: Questions, claim: str = "") -> Facts:
        """With a claim, the session may go on to change the host."""
        if claim:
            self._rig.store.read()  # refuses a newer format before anything is written
            self._rig.create()
            self._claim.take(claim)
            installation.install(self._rig, self._source)
        return probe.gather(self._rig, questions)

    def mend_state(self) -> None:
        self._rig.mend_state()

    def submit(self, job: Job, hub: HubAccess) -> bool:
        return runner.submit(self._rig, job, hub, self._libraries)

    def follow(self, job_ids: list[str], seconds: float) -> dict[str, JobStatus]:
        statuses = runner.follow(self._rig, job_ids, seconds)
        for job_id in (job_id for job_id, status in statuses.items() if status.finished):
            runner.collect(self._rig, job_id)
        return statuses

    def undo_abandoned(self) -> None:
        with files.locked(self._rig.activation_lock):
            recovery.undo_abandoned(self._rig)

    def try_arguments(self, spec: Spec, argv: list[str]) -> Result:
        return runtimes.of(self._rig, spec).try_arguments(argv)

    def try_toolkit(self, root: str, host_compiler: str) -> str:
        return toolchain.try_toolkit(root, host_compiler)

    def adjust(self, specs: list[Spec], release: list[str], sources: dict[str, Source]) -> None:
        """Takes changes that need no restart, and ends the hold that a rollback put on services."""
        with self._changing_state() as state:
            for spec in specs:
                current = state.services[spec.name].current
                if current.spec.launch != spec.launch:
                    raise RigError(f"{spec.name} was changed on the host meanwhile.", "See `history`, and run again.")
                current.spec = wire.replacing(current.spec, spec)
            for name in release:
                state.services[name].held_inputs = ""
            for name, source in sources.items():
                state.services[name].source = source

    def supervise(self, settings: WatchdogSettings, supervisor: str) -> None:
        with self._changing_state() as state:
            state.watchdog = wire.replacing(state.watchdog, settings)
        supervision.ensure(self._rig, supervisor)

    def reject(self, spec: Spec, failure: Failure) -> None:
        with files.locked(self._rig.activation_lock):
            rejection.remember(self._rig, spec, failure)

    def report(self, name: str) -> str:
        return files.read(rejection.report_file(self._rig, name))

    def log(self, name: str, lines: int, cursor: int | None) -> LogChunk:
        spec = self._rig.state().serving(name)
        if not spec:
            raise RigError(f"{name} is not deployed.", "Run `deploy`.")
        runtime = runtimes.of(self._rig, spec)
        if cursor is not None:
            return LogChunk(*runtime.log_since(cursor))
        end, tail = runtime.log_end(), runtime.log_tail(lines)
        return LogChunk(tail and tail + "\n", end)

    def incidents(self, name: str) -> list[Incident]:
        return notes.incidents(self._rig, name)

    def header(self, path: str) -> gguf.Header:
        return gguf.join([gguf.read_file(Path(part)) for part in gguf.parts_of(path)])

    def api_key(self) -> str:
        return self._rig.key_file.first()

    def port_owner(self, port: int) -> str:
        return sockets.owner(port)

    def git_resolve(self, url: str, ref: str) -> gitremote.Commit:
        return gitremote.resolve(url, ref)

    def git_news(self, url: str, old: str, new: gitremote.Commit) -> gitremote.News:
        return gitremote.news(url, old, new)

    def gateway(self, change: GatewayChange) -> GatewayView:
        return control.apply(self._rig, change)

    def drain(self, host: str, names: list[str]) -> None:
        """Keeps new requests from these replicas until the next call, or until this session ends."""
        self._drain.hold(host, names)

    def prune(self, keep: list[str], delete: bool) -> list[Leftover]:
        return pruning.prune(self._rig, keep, delete)

    def destroy(self, models: bool) -> None:
        runner.cancel(self._rig)
        supervision.remove(self._rig)
        state = self._rig.state()
        candidates = state.trial.candidates if state.trial else []
        for spec in (*candidates, *(record.current.spec for record in state.services.values())):
            runtimes.of(self._rig, spec).uninstall()
        pruning.remove_images(self._rig)
        installation.erase(self._rig, models)

    @contextlib.contextmanager
    def _changing_state(self) -> Iterator[State]:
        """Not while an activation, such as the watchdog's revert, is deciding what serves."""
        with files.locked(self._rig.activation_lock), self._rig.changing_state() as state:
            yield state
