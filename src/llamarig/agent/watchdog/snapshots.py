"""Takes the snapshots of this host that a gateway's page shows. They go with the poll, so never wait for nvidia-smi."""

import contextlib
import time
from collections.abc import Mapping

from llamarig.agent.store import outbox, timeline
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gauges
from llamarig.agent.watchdog.host_actions import HostActions
from llamarig.agent.watchdog.monitor import Monitor
from llamarig.common.background import Background
from llamarig.common.errors import RigError
from llamarig.protocol.gauges import Gauges
from llamarig.protocol.health import Watch
from llamarig.protocol.model_names import model_and_quant
from llamarig.protocol.page import MAX_EVENTS, ServiceSnapshot, Snapshot
from llamarig.protocol.state import Record
from llamarig.protocol.uplink import Reply

WATCHED_SECONDS = 2  # between two readings of the gauges
IDLE_SECONDS = 10  # between two snapshots while nobody looks


class Snapshots:
    def __init__(self, rig: Rig, monitors: Mapping[str, Monitor], actions: HostActions) -> None:
        self._rig = rig
        self._monitors = monitors
        self._actions = actions
        self._taken_at = self._gauges_read_at = -float(IDLE_SECONDS)
        self._reading: Background[Gauges] | None = None

    def next_snapshot(self, latest: Reply) -> Snapshot | None:
        """Queues the actions in the gateway's latest reply, and returns a snapshot if one is due."""
        for action in latest.actions:
            self._actions.submit(action)
        seconds = WATCHED_SECONDS / 4 if latest.is_watched else IDLE_SECONDS
        if latest.actions or latest.timeline_version is None or time.monotonic() - self._taken_at > seconds:
            self._taken_at = time.monotonic()
            with contextlib.suppress(RigError, OSError):  # routing needs the poll, so it goes without a snapshot
                return self._snapshot(latest)
        return None

    def missing_reply(self) -> Reply:
        """Returns a stand-in for a missing reply, whose timeline version keeps the timeline from being read again."""
        return Reply(timeline_version=timeline.version(self._rig))

    def _snapshot(self, latest: Reply) -> Snapshot:
        version = timeline.version(self._rig)  # first, so that no later change goes unsent
        state, monitors = self._rig.cached_state(), dict(self._monitors)
        return Snapshot(
            services={
                name: _service_snapshot(record, monitors[name].watch if name in monitors else Watch())
                for name, record in state.services.items()
            },
            pause=state.pause.end if state.pause else "",
            problems=outbox.delivery(self._rig, state.watchdog).problems(),
            outcomes=self._actions.outcomes(),
            gauges=self._gauges(monitors) if latest.is_watched else None,
            timeline_version=version,
            timeline=None if version == latest.timeline_version else timeline.events(self._rig, state, MAX_EVENTS),
        )

    def _gauges(self, monitors: Mapping[str, Monitor]) -> Gauges | None:
        """Returns a reading that has ended since the last call, if any."""
        if not self._reading and time.monotonic() - self._gauges_read_at > WATCHED_SECONDS - 0.1:
            servers = {name: server for name, monitor in monitors.items() if (server := monitor.process)}
            self._reading, self._gauges_read_at = Background(gauges.read, self._rig.root, servers), time.monotonic()
        if not (self._reading and self._reading.ends_within(0.02)):
            return None
        reading, self._reading = self._reading, None
        return reading.result()


def _service_snapshot(record: Record, watch: Watch) -> ServiceSnapshot:
    spec, figures = record.current.spec, record.current.figures
    model, quant = model_and_quant(spec)
    speed = watch.tokens_per_second or figures.tokens_per_second
    return ServiceSnapshot(watch.reason, bool(spec.demand), model, quant, spec.build, speed, figures.load_seconds)
