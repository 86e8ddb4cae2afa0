"""What the tasks that go to hosts share: finding the project, the recap, and the exit status."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from invoke.exceptions import Exit

from llamarig.common.errors import InputError, RigError
from llamarig.tasks import terminal

if TYPE_CHECKING:
    from llamarig.config.services import Host
    from llamarig.connections.session import Session

T = TypeVar("T")
DEPARTED = (
    "{name} has left the inventory, and may still be serving. `destroy --host {name}` ends that. "
    "If the machine is gone, delete its entry under `hosts` in llamarig.lock."
)


class Visit:
    def __init__(self, task: str, host: str, service: str = "", json: bool = False, offline: bool = False) -> None:
        from llamarig.config.project import Project
        from llamarig.connections.lab import Lab

        self._json, self._voices = json, dict[str, terminal.HostVoice]()
        self._pattern, self._service = host, service
        self.lab = Lab(Project.find(Path.cwd()), self._voice, task, offline)
        if damage := self.lab.project.lock.damage:
            terminal.line(str(damage), "warning: ", "cyan", stderr=True)

    @functools.cached_property
    def hosts(self) -> list["Host"]:
        if not self._pattern.strip():
            known = ", ".join(self.lab.project.inventory.hosts[:20])
            raise InputError(f"`{self.lab.task}` needs --host.", f"Give a host ({known}), a group, or all.")
        if self._pattern == "all" or self.lab.task == "deploy":
            for name in self.lab.project.departed:
                terminal.line(DEPARTED.format(name=name), "warning: ", "cyan", stderr=True)
        return self.lab.select(self._pattern, self._service)

    def each(self, work: Callable[["Session"], T], claim: bool = False) -> dict[str, T | RigError]:
        from llamarig.connections import fanout

        return fanout.visit(self.lab, self.hosts, work, claim)

    def change(self, work: Callable[["Session"], None]) -> None:
        self.recap(self.each(work, claim=True))

    def recap(self, outcomes: Mapping[str, object]) -> None:
        terminal.close()
        terminal.line()
        for host in dict.fromkeys((*outcomes, *(name for name, voice in self._voices.items() if voice.counts))):
            counts = self._voice(host).counts
            text = "  ".join(f"{outcome}={counts[outcome]}" for outcome in ("ok", "changed", "failed"))
            terminal.line(text, f"{host}  ", "red" if counts["failed"] else "yellow" if counts["changed"] else "green")
        finish(outcomes)

    def report(
        self,
        gather: Callable[["Session"], T],
        show: Callable[[dict[str, T]], None],
        is_bad: Callable[[T], bool] = lambda _: False,
        claim: bool = False,
    ) -> None:
        from llamarig.protocol.reports import HostFailure

        outcomes = self.each(gather, claim)
        terminal.close()
        reports = {host: each for host, each in outcomes.items() if not isinstance(each, RigError)}
        if self._json:
            shown = {host: each if host in reports else HostFailure({}, str(each)) for host, each in outcomes.items()}
            print_json({"hosts": shown})
        elif reports:
            show(reports)
        finish(outcomes, any(map(is_bad, reports.values())))

    def _voice(self, host: str) -> terminal.HostVoice:
        return self._voices.setdefault(host, terminal.HostVoice(host, stderr=self._json))


def finish(outcomes: Mapping[str, object], bad: bool = False) -> None:
    if status := max([int(bad), *(each.exit_status for each in outcomes.values() if isinstance(each, RigError))]):
        raise Exit(code=status)


def print_json(value: object) -> None:
    from llamarig.common import wire

    print(wire.dumps(value, indent=2), flush=True)
