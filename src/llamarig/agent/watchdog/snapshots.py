"""Keeps a long poll to a gateway's page. Routes depend on another, which must never wait for nvidia-smi."""

import http.client
import threading
from collections.abc import Mapping

from llamarig.agent.store import outbox, timeline
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gauges
from llamarig.agent.uplink import report
from llamarig.agent.watchdog.errands import Errands
from llamarig.agent.watchdog.monitor import Monitor
from llamarig.common import wire
from llamarig.common.errors import RigError
from llamarig.protocol.gateway import Uplink
from llamarig.protocol.health import Watch
from llamarig.protocol.model_names import model_and_quant
from llamarig.protocol.page import IDLE_HOLD_SECONDS, MOST_EVENTS, Reply, ServiceSnapshot, Snapshot
from llamarig.protocol.state import Record

LEAST_SECONDS = 0.1  # between two polls
RETRY_SECONDS = 2


class SnapshotPoll(threading.Thread):
    def __init__(self, rig: Rig, uplink: Uplink, monitors: Mapping[str, Monitor], errands: Errands) -> None:
        super().__init__(daemon=True)
        self._rig = rig
        self._uplink = uplink
        self._monitors = monitors
        self._errands = errands
        self._retired = threading.Event()

    def retire(self) -> None:
        self._retired.set()

    def run(self) -> None:
        reply = Reply()
        while not self._retired.wait(LEAST_SECONDS):
            try:
                body = wire.dumps(self._snapshot(reply))
                status, text = report.request(self._uplink, "/rig/snapshot", body, IDLE_HOLD_SECONDS + report.TIMEOUT)
                if status != 200:
                    raise RigError(f"HTTP {status}")
                reply = wire.loads(Reply, text)
            except (OSError, http.client.HTTPException, RigError, ValueError, TypeError):  # the other poll alerts
                reply = Reply(timeline_version=timeline.version(self._rig))
                self._retired.wait(RETRY_SECONDS)
            for errand in reply.errands:
                self._errands.take(errand)

    def _snapshot(self, latest: Reply) -> Snapshot:
        version = timeline.version(self._rig)  # first, so that no later change goes unsent
        state, monitors = report.current_state(self._rig), dict(self._monitors)
        servers = {name: server for name, monitor in monitors.items() if (server := monitor.process)}
        return Snapshot(
            services={
                name: _of_service(record, monitors[name].watch if name in monitors else Watch())
                for name, record in state.services.items()
            },
            pause=state.pause.end if state.pause else "",
            problems=outbox.delivery(self._rig, state.watchdog).problems(),
            outcomes=self._errands.outcomes(),
            gauges=gauges.read(self._rig.root, servers) if latest.is_watched else None,
            timeline_version=version,
            timeline=None if version == latest.timeline_version else timeline.events(self._rig, state, MOST_EVENTS),
        )


def _of_service(record: Record, watch: Watch) -> ServiceSnapshot:
    spec, figures = record.current.spec, record.current.figures
    model, quant = model_and_quant(spec)
    speed = watch.tokens_per_second or figures.tokens_per_second
    return ServiceSnapshot(watch.reason, bool(spec.demand), model, quant, spec.build, speed, figures.load_seconds)
