"""Carries out what a controller asks of this host.

Every task waits for this module to load, so what a probe does not need is imported where it is used.
"""

import contextlib
import dataclasses
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from llamarig.agent import probe, runtimes
from llamarig.agent.jobs import runner
from llamarig.agent.maintenance import upgrade
from llamarig.agent.runtimes import activity, ports, salvage
from llamarig.agent.runtimes.foreign import checkouts, launches
from llamarig.agent.runtimes.foreign import control as foreign_control
from llamarig.agent.store import health_records, images, installation, logs, outbox, reserve, timeline
from llamarig.agent.store.controller_lock import Claim
from llamarig.agent.store.rig import MARKER, Rig
from llamarig.agent.system import cuda, docker_logins, toolchain
from llamarig.agent.watchdog import supervision
from llamarig.common import files, gguf, gitremote, wire
from llamarig.common.commands import Result
from llamarig.common.errors import RigError
from llamarig.protocol import failures
from llamarig.protocol.access import Keyring
from llamarig.protocol.backup import HostBackup
from llamarig.protocol.facts import Facts, ProbeRequest
from llamarig.protocol.foreign import ForeignLaunch, GitCheckout
from llamarig.protocol.gateway import GatewayChange, GatewayView, Inspection, Uplink
from llamarig.protocol.health import Incident
from llamarig.protocol.jobs import ACTIVATION, Failure, HubAccess, Job, JobStatus, PeerOffer, Retention, StoredItem
from llamarig.protocol.logs import WATCHDOG, LogChunk
from llamarig.protocol.operations import Operations
from llamarig.protocol.pins import ModelPin
from llamarig.protocol.spec import Spec, WatchdogSettings
from llamarig.protocol.state import ScheduledUpdate, Source, State
from llamarig.protocol.timeline import Event
from llamarig.protocol.usage import DayTotal, Request


class HostOperations(Operations):
    def __init__(self, rig: Rig, claim: Claim, source: str, libraries: list[str]) -> None:
        self._rig = rig
        self._claim = claim
        self._source = source  # of this agent: its folder, or its archive in memory
        self._libraries = libraries
        self._user = ""  # of the controller, once it has a claim
        self._has_written = False
        self._all_jobs_end_on_close = False
        self._cancel_on_close: set[str] = set()  # jobs that are of no use once their controller has gone
        self._to_replace: list[ForeignLaunch] = []  # the controller may have added sudo rules for these

    def probe(self, request: ProbeRequest, claim: str = "") -> Facts:
        if request.emergency:
            reserve.free_if_disk_full(self._rig)
            self._has_written = True
        if claim:
            self._has_written = True
            self._rig.store.read()  # refuses a newer format before anything is written
            self._rig.create()
            self._claim.take(claim)
            self._user = claim.partition(" ")[0]
            self._install(request.emergency)
            upgrade.try_upgrade(self._rig, self._source)
            with contextlib.suppress(OSError):  # the start of a server reports that
                self._rig.key_file.record_edits()
            self._clean_up_after_try()
        return probe.gather(self._rig, request)

    def repair_state(self) -> None:
        self._rig.repair_state()

    def submit(self, job: Job, hub: HubAccess, offer: PeerOffer | None = None) -> bool:
        started = runner.submit(
            self._rig, dataclasses.replace(job, by=job.by or self._user), hub, self._libraries, offer
        )
        if started and (self._all_jobs_end_on_close or job.kind in ("Benchmark", "Contest")):
            self._cancel_on_close.add(job.id)
        return started

    def offer_model(self, name: str, pin: ModelPin, peer_address: str) -> PeerOffer | None:
        from llamarig.agent.jobs import peer_server

        return peer_server.offer(self._rig, name, pin, peer_address)

    def cancel_jobs_on_close(self) -> None:
        self._all_jobs_end_on_close = True

    def release_claim(self) -> None:
        self._claim.release()

    def cancel(self, job_id: str) -> None:
        runner.cancel(self._rig, job_id)

    def finish_move(self) -> list[str]:
        from llamarig.agent.maintenance import move

        return move.finish(self._rig)

    def follow(self, job_ids: list[str], seconds: float) -> dict[str, JobStatus]:
        statuses = runner.follow(self._rig, job_ids, seconds)
        for job_id, status in statuses.items():
            if status.finished:
                runner.collect(self._rig, job_id)
                self._cancel_on_close.discard(job_id)
        return statuses

    def keep_pins(self, job_ids: list[str]) -> None:
        for job_id in job_ids:
            runner.leave_uncollected(self._rig, job_id)

    def undo_abandoned(self) -> None:
        from llamarig.agent.activation import recovery

        with files.locked(self._rig.activation_lock):
            recovery.undo_abandoned(self._rig)

    def try_arguments(self, spec: Spec, argv: list[str]) -> Result:
        return runtimes.runtime_for(self._rig, spec).try_arguments(argv)

    def try_toolkit(self, root: str, host_compiler: str) -> str:
        return toolchain.try_toolkit(root, host_compiler)

    def cuda_context_mib(self, uuid: str) -> int:
        return cuda.context_mib(uuid)

    def adjust(self, specs: list[Spec], release: list[str], sources: dict[str, Source]) -> None:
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

    def replace_digests(self, new_by_old: dict[str, str]) -> None:
        upgrade.replace_digests(self._rig, new_by_old)

    def ensure_watchdog(self, settings: WatchdogSettings, supervisor: str) -> None:
        with self._changing_state() as state:
            state.watchdog = wire.replacing(state.watchdog, settings)
        supervision.ensure(self._rig, supervisor)

    def reject(self, spec: Spec, failure: Failure) -> None:
        from llamarig.agent.activation import rejection

        with files.locked(self._rig.activation_lock):
            rejection.mark_rejected(self._rig, spec, failure)

    def rejection_report(self, name: str) -> str:
        from llamarig.agent.activation import rejection

        return files.read(rejection.report_file(self._rig, name))

    def log(self, name: str, lines: int, since: float, cursor: int | None) -> LogChunk:
        if name == WATCHDOG:
            file = Path(self._rig.names.watchdog_log)
            return logs.latest(self._rig, file, lines, since) if cursor is None else logs.lines_after(file, cursor)
        spec = self._rig.state().serving(name)
        if not spec:
            raise RigError(f"{name} is not deployed.", "Run `deploy`.")
        runtime = runtimes.runtime_for(self._rig, spec)
        return runtime.latest_lines(lines, since) if cursor is None else runtime.following_lines(cursor)

    def incidents(self, name: str) -> list[Incident]:
        return health_records.incidents(self._rig, name)

    def timeline(self, since: float) -> list[Event]:
        return [event for event in timeline.events(self._rig, salvage.state(self._rig)[0]) if event.at >= since]

    def alert(self, message: str) -> None:
        outbox.add(self._rig, outbox.new_file(self._rig), message)

    def try_alerts(self, message: str) -> dict[str, str]:
        settings = self._rig.state().watchdog
        return outbox.try_channels(self._rig, settings, message) if message else outbox.check_connections(settings)

    def header(self, path: str) -> gguf.Header:
        return gguf.join([gguf.read_file(self._rig.root / part) for part in gguf.parts_of(path)])

    def api_key(self, make: bool = False) -> str:
        if make:
            self._rig.key_file.ensure()
        return self._rig.key_file.first()

    def has_api_keys(self, keys: list[str]) -> bool:
        return set(keys) <= set(self._rig.key_file.keys())

    def add_api_keys(self, keys: list[str]) -> bool:
        return self._rig.key_file.add(keys)

    def replace_api_keys(self, key: str) -> None:
        self._rig.key_file.replace(key)

    def describe_port_holder(self, name: str, port: int) -> Failure:
        return failures.describe(ports.held_error(self._rig, name, port))

    def foreign_launches(self) -> list[ForeignLaunch]:
        return launches.read_all()

    def stopped_foreign_launch(self, name: str) -> ForeignLaunch | None:
        return launches.read_stopped(name)

    def checkout_of(self, binary: str, commit: str) -> GitCheckout | None:
        return checkouts.checkout_of(binary, commit)

    def unreadable_paths(self, paths: list[str]) -> list[str]:
        return [path for path in paths if not os.access(os.path.expanduser(path), os.R_OK)]

    def missing_sudo_rules(self, replaced: list[ForeignLaunch]) -> str:
        self._to_replace = replaced
        return foreign_control.missing_sudo_rules(replaced)

    def registry_login(self, image: str) -> dict[str, str]:
        return docker_logins.login_for(image)

    def git_resolve(self, url: str, ref: str) -> gitremote.Commit:
        return gitremote.resolve(url, ref)

    def git_news(self, url: str, old: str, new: gitremote.Commit) -> gitremote.News:
        return gitremote.news(url, old, new)

    def git_last_commit_before(self, url: str, old: str, newest: gitremote.Commit, before: float) -> gitremote.Commit:
        return gitremote.last_commit_before(url, old, newest, before)

    def busy_models(self) -> list[str]:
        return activity.busy_models(self._rig)

    def change_gateway(self, change: GatewayChange) -> GatewayView:
        from llamarig.agent.gateway import control

        if change != GatewayChange():
            upgrade.try_upgrade(self._rig, self._source)
        if change.identity:  # the gateway may be about to start from this agent, for a task that has no claim
            installation.install(self._rig, self._source)
        return control.apply(self._rig, change)

    def drop_gateway_keys(self, handed_over: Keyring) -> bool:
        from llamarig.agent.gateway import control

        return control.drop_keys(self._rig, handed_over)

    def inspect_gateway(self) -> Inspection:
        from llamarig.agent.gateway import inspection

        return inspection.inspect(self._rig)

    def usage(self, since: float, person: str, model: str) -> list[DayTotal]:
        from llamarig.agent.usage import database, queries

        with database.opened(self._rig) as connection:
            return queries.totals(connection, since, person, model)

    def requests(self, count: int, since: float, person: str, model: str) -> list[Request]:
        from llamarig.agent.usage import database, queries

        with database.opened(self._rig) as connection:
            return queries.recent(connection, count, since, person, model)

    def set_uplinks(self, uplinks: dict[str, Uplink]) -> dict[str, Failure]:
        from llamarig.agent.uplink import report

        if not upgrade.try_upgrade(self._rig, self._source):  # its watchdog would send the new token in clear
            raise RigError("This host's watchdog could not be upgraded.", "Run `deploy` for it.")
        with self._rig.changing_state() as state:
            state.uplinks = uplinks
        unreachable = {}
        for gateway, uplink in uplinks.items():
            try:
                report.send_once(uplink, self._rig)
            except RigError as error:
                unreachable[gateway] = failures.describe(error)
        return unreachable

    def backup(self) -> HostBackup:
        from llamarig.agent.maintenance import backups

        return backups.take(self._rig)

    def restore(self, saved: HostBackup) -> list[str]:
        from llamarig.agent.maintenance import backups

        upgrade.try_upgrade(self._rig, self._source)
        return backups.restore(self._rig, saved)

    def list_stored(self, inventory_paths: list[str], retention: Retention) -> list[StoredItem]:
        from llamarig.agent.maintenance import pruning

        return pruning.list_stored(self._rig, inventory_paths, retention)

    def prune(self, inventory_paths: list[str], retention: Retention, confirmed: list[str]) -> None:
        from llamarig.agent.maintenance import pruning

        pruning.delete(self._rig, inventory_paths, retention, confirmed)

    def save_schedule(self, schedule: ScheduledUpdate | None) -> None:
        with self._rig.changing_state() as state:
            state.schedule = schedule

    def list_to_destroy(self, models: bool, keys: bool) -> list[StoredItem]:
        from llamarig.agent.maintenance import erasure, pruning

        rig = self._rig
        paths = erasure.paths_to_erase(rig, models, keys) if (rig.root / MARKER).exists() else []
        leftovers = [StoredItem(str(path.relative_to(rig.root)), pruning.freed_bytes(path)) for path in paths]
        return leftovers + [StoredItem(image, size) for image, size in images.pulled(rig).items()]

    def destroy(self, models: bool, keys: bool) -> None:
        from llamarig.agent.maintenance import erasure, move

        rig = self._rig
        supervision.remove(rig)
        runner.kill_all(rig)
        state = rig.state()
        specs = [record.current.spec for record in state.services.values()]
        if state.trial:
            specs += state.trial.candidates
        for spec in (*specs, *salvage.running(rig)):
            runtimes.runtime_for(rig, spec).uninstall()
        images.remove_images(rig)
        move.erase_secrets(rig, state.former_roots)
        erasure.erase(rig, models, keys)
        self._has_written = False  # no reserve is to be put back

    def close(self) -> None:
        """Cleans up at the end of a session, whether the controller closed it or went away."""
        if self._to_replace and not (runner.is_running(self._rig, ACTIVATION) or self._rig.state().trial):
            foreign_control.remove_sudo_rules(self._to_replace)
        for job_id in self._cancel_on_close:
            runner.cancel(self._rig, job_id)
        if self._all_jobs_end_on_close:
            self._clean_up_after_try()
        if self._has_written and not any(job.running for job in runner.unfinished(self._rig)):
            reserve.allocate(self._rig)

    def _clean_up_after_try(self) -> None:
        if any(self._rig.root.glob("jobs/tryout-*")):
            from llamarig.agent.activation import try_model

            try_model.remove_abandoned(self._rig)

    def _install(self, emergency: bool) -> None:
        """Installs the agent. An emergency tolerates a full disk with no reserve, so that `prune` works from memory."""
        try:
            installation.install(self._rig, self._source)
        except OSError as error:
            if not (emergency and error.errno in (errno.ENOSPC, errno.EDQUOT)):
                raise

    @contextlib.contextmanager
    def _changing_state(self) -> Iterator[State]:
        """Yields the state for a change, once no activation, such as the watchdog's revert, is running."""
        with files.locked(self._rig.activation_lock), self._rig.changing_state() as state:
            yield state
