"""Serves the watchdog's figures to Prometheus."""

import contextlib
import json
import socket
from collections.abc import Mapping

from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import processes
from llamarig.agent.watchdog.monitor import Monitor
from llamarig.agent.watchdog.threads import SupervisedThread
from llamarig.common.errors import RigError
from llamarig.protocol import usage
from llamarig.protocol.names import GATEWAY
from llamarig.protocol.service_state import STATES, UP
from llamarig.protocol.usage import DayTotal

ACCEPT_SECONDS = 1  # after which the thread checks whether it was stopped
HEAD = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\r\n"


class MetricsServer(SupervisedThread):
    """Answers every request with the metrics. It uses a bare socket, to save the memory of an HTTP server."""

    def __init__(self, rig: Rig, monitors: Mapping[str, Monitor], address: tuple[str, int]) -> None:
        super().__init__(f"serve metrics on port {address[1]}", health_records.log)
        self.address = address
        self._rig = rig
        self._monitors = monitors
        self._listener: socket.socket | None = None

    def step(self) -> None:
        if not self._listener:
            family = socket.AF_INET6 if ":" in self.address[0] else socket.AF_INET
            self._listener = socket.create_server(self.address, family=family)
            self._listener.settimeout(ACCEPT_SECONDS)
        try:
            client, _ = self._listener.accept()
        except TimeoutError:
            return
        with client, contextlib.suppress(OSError):
            client.settimeout(2)
            client.recv(8192)
            client.sendall((HEAD + render(dict(self._monitors), self._usage())).encode())

    def interval(self) -> float:
        return 0

    def retry_interval(self) -> float:
        return ACCEPT_SECONDS

    def close(self) -> None:
        if self._listener:
            self._listener.close()

    def _usage(self) -> list[DayTotal]:
        """Returns the gateway's daily totals, or [] on an error, which another of the watchdog's duties reports."""
        with contextlib.suppress(RigError, OSError, ImportError):
            if GATEWAY in self._monitors:
                from llamarig.agent.usage import database, queries

                with database.opened(self._rig) as connection:
                    return queries.totals(connection, since=0)
        return []


def render(monitors: Mapping[str, Monitor], days: list[DayTotal]) -> str:
    samples: dict[str, list[str]] = {"available_memory_bytes": [f" {processes.memory_mib('MemAvailable') << 20}"]}
    for name, monitor in monitors.items():
        label = f"service={json.dumps(name)}"
        watch = monitor.watch
        process = monitor.process
        for state in (state for state, traits in STATES.items() if not traits.gateway_only):
            sample = f'{{{label},state="{state}"}} {int(state == watch.state)}'
            samples.setdefault("service_state", []).append(sample)
        figures = {
            "service_up": int(watch.state in UP),
            "service_restarts_total": watch.restarts,
            "service_generation": watch.generation,
            "service_uptime_seconds": round(process.uptime) if process else None,
            "service_memory_bytes": process.memory_mib() << 20 if process else None,
            "service_tokens_per_second": watch.tokens_per_second,
            "service_draft_acceptance_ratio": watch.draft_acceptance,
        }
        _add(samples, label, figures)
    for (person, model), counts in usage.by_person_and_model(days).items():
        figures = {
            "requests_total": counts.requests,
            "request_errors_total": counts.errors,
            "uncounted_requests_total": counts.uncounted,
            "prompt_tokens_total": counts.prompt_tokens,
            "cached_tokens_total": counts.cached_tokens,
            "completion_tokens_total": counts.completion_tokens,
        }
        _add(samples, f"person={json.dumps(person)},model={json.dumps(model)}", figures)
    lines = []
    for metric, rows in samples.items():
        lines.append(f"# TYPE llamarig_{metric} {'counter' if metric.endswith('_total') else 'gauge'}")
        lines += [f"llamarig_{metric}{row}" for row in rows]
    return "\n".join(lines) + "\n"


def _add(samples: dict[str, list[str]], labels: str, figures: Mapping[str, float | None]) -> None:
    for metric, value in figures.items():
        if value is not None:
            samples.setdefault(metric, []).append(f"{{{labels}}} {value}")
