"""The code that all tasks on hosts share: finding the project, choosing hosts, the recap, and the exit status."""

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
    from llamarig.protocol.reports.changes import Changes
    from llamarig.tasks.reporter import HostReporter

T = TypeVar("T")
MAX_NAMES_SHOWN = 5
DEPARTED = (
    "{name} has left the inventory, and may still be serving. `destroy --host {name}` ends that. "
    "If the machine is gone, add --forget."
)


class TaskRun:
    """One run of a task: it selects the hosts, runs a workflow on them, and prints the result."""

    def __init__(
        self,
        task: str,
        host: str,
        service: str = "",
        json: bool = False,
        offline: bool = False,
        take_over: bool = False,
        steps_to_stderr: bool = False,
    ) -> None:
        from llamarig.config.project import Project
        from llamarig.connections.lab import Lab

        self._pattern = host
        self._service = service
        self._json = json
        self._steps_to_stderr = json or steps_to_stderr
        self._reporters: dict[str, HostReporter] = {}
        self.lab = Lab(Project.find(Path.cwd()), self._reporter, task, offline, take_over)
        if damage := self.lab.project.lock.damage:
            terminal.warning(str(damage))

    @functools.cached_property
    def hosts(self) -> list["Host"]:
        pattern = self._pattern.strip() or self._default_host()
        if pattern == "all" or self.lab.task == "deploy":
            for name in self.lab.project.departed:
                terminal.warning(DEPARTED.format(name=name))
        hosts = self.lab.select(pattern, self._service)
        for host in hosts:
            for name, error in host.unreadable.items():
                terminal.warning(f"{error} This task goes on without what the inventory says of {name}.")
        if pattern not in self.lab.project.departed and not self._service:
            self._print_skipped(pattern)
        return hosts

    def default_to_gateways(self, required: bool = True, other_remedy: str = "") -> None:
        """Selects the gateways' hosts if no host was named. `other_remedy` is shown if the lab has no gateway."""
        if self._pattern:
            return
        gateways = self.lab.project.gateways_in_use
        if required and not gateways:
            remedy = f"Give one `rig_gateway: {{port: 8000}}`, and deploy it. {other_remedy}"
            raise InputError("No host has a gateway.", remedy.strip())
        self._pattern = ",".join(gateways) or "all"

    def one_host(self, subject: str) -> "Host":
        if len(self.hosts) > 1:
            raise InputError(f"{subject} is for one host at a time.", "Name it with --host.")
        return self.hosts[0]

    def on_hosts(self, work: Callable[["Session"], T], claim: bool = False) -> dict[str, T | RigError]:
        from llamarig.connections import fanout

        return fanout.run(self.lab, self.hosts, work, claim)

    def change(self, work: Callable[["Session"], None]) -> None:
        """Claims each host, runs `work` on it, and prints the recap."""
        self.recap(self.on_hosts(work, claim=True))

    def recap(self, outcomes: Mapping[str, object], as_text: bool = True) -> None:
        """Prints the steps' counts for each host, including others that were changed. Exits if a host failed."""
        terminal.stop_bars()
        others = [host for host, reporter in self._reporters.items() if reporter.changes.has_steps]
        changes = {host: self._reporter(host).changes for host in (*outcomes, *others)}
        for host, outcome in outcomes.items():
            if isinstance(outcome, RigError):
                changes[host].error = str(outcome)
        if self._json:
            print_json({"hosts": changes})
        elif as_text:
            terminal.line()
            for host, host_changes in changes.items():
                _show_counts(host, host_changes)
        exit_on_failure(outcomes)

    def report(
        self,
        gather: Callable[["Session"], T],
        show: Callable[[dict[str, T]], None],
        is_bad: Callable[[T], bool] = lambda _: False,
        claim: bool = False,
    ) -> None:
        """Gathers a report from each host and prints them. Exits if a host failed, or if a report `is_bad`."""
        from llamarig.connections import fanout
        from llamarig.protocol.reports import HostFailure

        outcomes = self.on_hosts(gather, claim)
        terminal.stop_bars()
        reports = fanout.succeeded(outcomes)
        if self._json:
            results = {host: item if host in reports else HostFailure({}, str(item)) for host, item in outcomes.items()}
            print_json({"hosts": results})
        elif reports:
            show(reports)
        exit_on_failure(outcomes, any(map(is_bad, reports.values())))

    def changes_on(self, host: str) -> "Changes":
        return self._reporter(host).changes

    def report_lab(self, outcomes: Mapping[str, object], report: T, show: Callable[[T], None]) -> None:
        """Prints one report for the whole lab. Exits if a host failed."""
        if self._json:
            print_json(report)
        elif not all(isinstance(outcome, RigError) for outcome in outcomes.values()):
            show(report)
        exit_on_failure(outcomes)

    def _default_host(self) -> str:
        """Returns the lab's only host, or the only one that has the service. Raises if there is not exactly one."""
        project = self.lab.project
        names = project.host_names("all") if project.inventory.hosts else []
        if self._service and len(names) > 1:
            names = [host.name for host in self.lab.select("all", self._service)]
        if not names:
            raise InputError("The inventory has no hosts.", "Add one with `init --host NAME`.")
        if len(names) > 1:
            choices = ", ".join(names[:20])
            raise InputError(f"`{self.lab.task}` needs --host.", f"Give a host ({choices}), a group, or all.")
        return names[0]

    def _print_skipped(self, pattern: str) -> None:
        project = self.lab.project
        chosen = project.host_names(pattern)
        skipped = [name for name in project.inventory.select(pattern) if name not in chosen]
        if skipped:
            shown = ", ".join(skipped[:MAX_NAMES_SHOWN])
            if len(skipped) > MAX_NAMES_SHOWN:
                shown += f" and {len(skipped) - MAX_NAMES_SHOWN} more"
            terminal.line(f"Skipped, having no rig_services: {shown}.", colour="dim", stderr=True)

    def _reporter(self, host: str) -> "HostReporter":
        from llamarig.tasks.reporter import HostReporter

        return self._reporters.setdefault(host, HostReporter(host, stderr=self._steps_to_stderr))


def exit_on_failure(outcomes: Mapping[str, object], bad: bool = False) -> None:
    if failures := [outcome for outcome in outcomes.values() if isinstance(outcome, RigError)]:
        raise Exit(code=max(failure.exit_status for failure in failures))
    if bad:
        raise Exit(code=1)


def print_json(value: object) -> None:
    from llamarig.common import wire

    print(wire.dumps(value, indent=2), flush=True)


def _show_counts(host: str, changes: "Changes") -> None:
    if changes.failed:
        colour = "red"
    elif changes.changed:
        colour = "yellow"
    else:
        colour = "green"
    counts = f"ok={len(changes.ok)}  changed={len(changes.changed)}  failed={len(changes.failed)}"
    terminal.line(counts, f"{host}  ", colour)
