"""`llamarig-host`: the everyday tasks, on the host itself. Its lines are short enough for a phone.

It takes no claim, so it can pause a host that is in the middle of a long build.
"""

import argparse
import dataclasses
import getpass
import os
import sys

from llamarig.agent.jobs import runner
from llamarig.agent.operations import HostOperations
from llamarig.agent.probe import services
from llamarig.agent.runtimes.foreign import discovery
from llamarig.agent.store import reserve
from llamarig.agent.store.controller_lock import Claim
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import gpus, machine
from llamarig.agent.watchdog import supervision
from llamarig.common import times
from llamarig.common.errors import InputError, RigError, suggest
from llamarig.protocol import failures, spec
from llamarig.protocol.activation import (
    Activation,
)
from llamarig.protocol.facts import ServiceFacts
from llamarig.protocol.jobs import ACTIVATIONS, BY_HAND, HubAccess, Job, JobStatus
from llamarig.protocol.logs import WATCHDOG, follow, initial_count
from llamarig.protocol.service_control import ControlPlan, ServiceControl
from llamarig.protocol.service_state import is_well
from llamarig.protocol.state import State

USUAL_LINES = 30


def main(rig: Rig, words: list[str]) -> int:
    """Returns the exit status."""
    args = _parser().parse_args(words or ["--help"])
    try:
        return Console(rig, args.by).run(args)
    except KeyboardInterrupt:
        if args.task not in ("status", "logs"):
            print("Interrupted. What has begun goes on.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (RigError, OSError) as error:
        explained = failures.to_exception(failures.describe(error))
        print(f"error: {explained}\n{explained.detail}".strip(), file=sys.stderr)
        return explained.exit_status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="llamarig-host", description="Look after this host's models.")
    parser.add_argument("--by", default=f"{getpass.getuser()} on the host", help=argparse.SUPPRESS)  # for the page
    tasks = parser.add_subparsers(dest="task", metavar="TASK", required=True)

    def task(name: str, description: str, flag: str = "--service") -> argparse.ArgumentParser:
        subparser = tasks.add_parser(name, help=description, description=description)
        service = subparser.add_mutually_exclusive_group(required=flag == "--to")
        service.add_argument("word", nargs="?", metavar="SERVICE")
        service.add_argument(flag, dest="service", help="the same")
        return subparser

    task("status", "show how the services are doing")
    logs = task("logs", "print the end of their logs")
    logs.add_argument("-n", "--lines", type=int, help=f"how many; by default {USUAL_LINES}, or all with --since")
    logs.add_argument("--since", metavar="WHEN", help="as in 2h, 21:00 or 2027-01-31")
    logs.add_argument("--watchdog", action="store_true", help="the watchdog's own")
    logs.add_argument("-f", "--follow", action="store_true", help="go on, until Ctrl-C")
    task("start", "start what is stopped or failing, load an idle model, or end a pause")
    task("stop", "stop, until `start`")
    task("switch", "run another of the services that take turns", flag="--to")
    pause = tasks.add_parser("pause", help="free the GPUs, until `start` or a set time")
    pause.add_argument("--for", dest="duration", metavar="TIME", help="as in 45m, 3h or 2d")
    pause.set_defaults(word=None, service=None)
    return parser


class Console:
    def __init__(self, rig: Rig, by: str) -> None:
        self._rig = rig
        self._by = by
        self._host = HostOperations(rig, Claim(rig), source="", libraries=[])

    def run(self, args: argparse.Namespace) -> int:
        only = args.word or args.service or ""
        deployed = self._rig.state().services
        if not deployed:
            raise RigError("Nothing is deployed here.", "Run `deploy` from the project.")
        if only and only not in deployed:
            raise InputError(f"There is no service '{only}'.", suggest(only, deployed))
        names = [only] if only else list(deployed)
        match args.task:
            case "status":
                return self._status(names)
            case "logs":
                self._logs(
                    [WATCHDOG] if args.watchdog else names, args.lines, times.parse_since(args.since), args.follow
                )
            case "start":
                self._apply(self._control().start(only))
            case "stop":
                self._apply(self._control().stop(only))
            case "switch":
                self._apply(self._control().switch(only))
            case "pause":
                seconds = times.parse_duration(args.duration)
                self._apply(self._control().pause(seconds))
        return 0

    def _status(self, names: list[str]) -> int:
        state = self._rig.state()
        observed = self._observe(state)
        width = max(map(len, names))
        for name in names:
            memory = f"  {observed[name].gpu_mib:,} MiB GPU" if observed[name].gpu_mib else ""
            print(f"{name:{width}}  {observed[name].state}{memory}")
            if observed[name].reason:
                print(f"  {observed[name].reason}")
        if not supervision.running_version(self._rig):
            print("The watchdog is not running; `start` brings it back.")
            return 1
        wanted = [state.services[name].current.spec for name in names if not state.services[name].stopped]
        return 0 if all(is_well(observed[service.name].state, bool(service.demand)) for service in wanted) else 1

    def _logs(self, names: list[str], lines: int | None, since: float, live: bool) -> None:
        count = initial_count(lines, since, USUAL_LINES)
        for name, line in follow(lambda name, cursor: self._host.log(name, count, since, cursor), names, live):
            print(f"{name}  {line}" if len(names) > 1 else line, flush=True)

    def _control(self) -> ServiceControl:
        """Waits for any activation under way, and returns the service control for the state that results."""
        reserve.free_if_disk_full(self._rig)
        for job in runner.unfinished(self._rig):
            if job.running and job.id in ACTIVATIONS:
                print(f"waiting for a change that has begun: {job.title}", flush=True)
                self._follow(job.id)
        self._host.undo_abandoned()
        state = self._rig.state()
        specs = [record.current.spec for record in state.services.values()]
        supervision.ensure(self._rig, spec.supervisor(specs, machine.runs_systemd()))
        return ServiceControl(state, self._observe(state), self._by)

    def _apply(self, plan: ControlPlan) -> None:
        if plan.work:
            self._activate(plan.work)
        for step in (*plan.ok, *plan.changed):
            print(step)
        if pause := self._rig.state().pause:
            print(f"The host is paused {pause.end}.")

    def _activate(self, work: Activation) -> None:
        """Runs the activation as a job, so that it ends properly even if the connection drops."""
        records = self._rig.state().services
        expected = {service.name: records[service.name].current.number for service in work.start}
        work = dataclasses.replace(work, expected=expected)
        job = dataclasses.replace(Job.create(work, work.purpose.reason, None), id=BY_HAND)
        while not runner.submit(self._rig, job, HubAccess(), []):
            self._follow(job.id)
        status = self._follow(job.id)
        runner.collect(self._rig, job.id)
        for warning in status.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        if status.failure:
            raise failures.to_exception(status.failure)

    def _follow(self, job_id: str) -> JobStatus:
        phase = JobStatus().phase

        def show(status: JobStatus) -> None:
            nonlocal phase
            if status.phase != phase:
                phase = status.phase
                print(f"{phase} ...", file=sys.stderr, flush=True)

        return runner.wait(self._rig, job_id, show)

    def _observe(self, state: State) -> dict[str, ServiceFacts]:
        return services.observe(self._rig, state, gpus.holders(), discovery.running())
