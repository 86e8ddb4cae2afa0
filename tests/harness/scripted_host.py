"""A host whose activations, scheduler and monitors run in the test's own process, over scripted servers."""

import contextlib
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

from harness.project import eventually, free_port
from llamarig.agent import runtimes
from llamarig.agent.activation import replacement
from llamarig.agent.jobs.context import Context
from llamarig.agent.on_demand import residency
from llamarig.agent.store import health_records, journal
from llamarig.agent.store.rig import Rig
from llamarig.agent.uplink import report
from llamarig.agent.watchdog.checker import Checker
from llamarig.agent.watchdog.gpu import GpuWatch
from llamarig.agent.watchdog.on_demand import OnDemandMonitor
from llamarig.agent.watchdog.scheduler import Scheduler
from llamarig.common import files
from llamarig.protocol.activation import Activation, Deploy
from llamarig.protocol.gateway import Activity
from llamarig.protocol.spec import Demand, Gate, Health, Launch, Spec
from llamarig.protocol.state import Wanted

SERVER = str(Path(__file__).with_name("scripted_server.py"))
HEALTH = Health(interval=0.1, drain=0.3, load_timeout=30)


class ScriptedHost:
    def __init__(self, folder):
        self.rig = Rig(str(folder / "rig"), "")
        self.rig.create()
        self.folder, self.specs, self.alerts = folder, [], []
        self.activity = {}  # what a gateway says of each service
        self._ports, self._hearing, self._scheduler = {}, threading.Lock(), None

    def spec(self, name, *flags, **more):
        """A service. Flags make another version of it."""
        port = more.pop("port", None) or self._ports.setdefault(name, free_port())
        (script := self.folder / f"{name}.script").touch()
        argv = [sys.executable, "-IS", SERVER, "--port", str(port), "--script", str(script), *flags]
        settings = {"health": HEALTH, "gate": Gate("completion"), "inputs": " ".join((name, *flags))} | more
        self.specs.append(Spec(name, "127.0.0.1", port, Launch("process", argv), **settings))
        return self.specs[-1]

    def on_demand(self, name, *flags, idle=None, turn=30, **more):
        return self.spec(name, *flags, demand=Demand(idle, turn), **more)

    def script(self, name, words):
        (self.folder / f"{name}.script").write_text(words)

    def log(self, name):
        """Takes the starts of its servers, and what they did with their slots, since the last call."""
        lines = (file := self.folder / f"{name}.script.log").read_text().splitlines()
        file.write_text("")
        return [line for line in lines if not line.endswith("check.bin")]  # those are the gate's

    def activate(self, purpose=None, **work):
        """Returns the phases that it went through."""
        context, phases = Context(self.rig), []
        context.phase = phases.append
        handler = signal.getsignal(signal.SIGTERM)
        try:
            replacement.run(context, Activation("me", purpose or Deploy(), **work))
        finally:
            signal.signal(signal.SIGTERM, handler)
        return phases

    def record(self, name):
        return self.rig.state().services[name]

    def process(self, name):
        spec = next(spec for spec in reversed(self.specs) if spec.name == name)
        return runtimes.runtime_for(self.rig, spec).presence().process

    def flags(self, name):
        """Those that its running server has beyond the usual, or None if none runs."""
        process = self.process(name)
        return process and process.argv[7:]

    def reported(self, name):
        return report.compose(self.rig).services[name]

    def models(self):
        return residency.read(self.rig)

    def incidents(self, name):
        return [incident.kind for incident in health_records.incidents(self.rig, name)]

    def events(self, name):
        return [event.what for event in journal.read(self.rig) if event.service == name]

    def ask_for(self, name):
        self.activity[name] = Activity(waited_for=True)

    def becomes(self, name, state):
        eventually(lambda: self.reported(name).state == state, every=0.02)

    def load(self, name):
        self.ask_for(name)
        self.becomes(name, "healthy")
        with self._hearing:  # so that no earlier word of a wait is heard after this
            self.activity[name] = Activity()
            self._scheduler.add_reply("gateway", dict(self.activity))

    @contextlib.contextmanager
    def watching(self):
        """Runs the scheduler, and a monitor for each service that loads on demand."""
        alerts, gpu, monitors, has_ended = SimpleNamespace(send=self.alerts.append), GpuWatch(), {}, threading.Event()
        scheduler = Scheduler(self.rig, alerts, gpu, lambda: [monitor.wake() for monitor in list(monitors.values())])

        def follow():
            while not has_ended.wait(0.02):
                state = self.rig.state()
                for name in [name for name, monitor in monitors.items() if not monitor.checker.is_current(state)]:
                    monitors.pop(name).stop()
                for name in set(state.names(Wanted.ON_DEMAND)) - monitors.keys():
                    monitors[name] = OnDemandMonitor(Checker(self.rig, state, name, alerts, gpu), scheduler.wake)
                    monitors[name].ensure_running()
                with self._hearing:
                    scheduler.add_reply("gateway", dict(self.activity))

        self._scheduler = scheduler
        scheduler.ensure_running()
        (follower := threading.Thread(target=follow)).start()
        try:
            yield
        finally:
            has_ended.set()
            follower.join()
            for thread in (scheduler, *monitors.values()):
                thread.stop()

    def close(self):
        for spec in {spec.name: spec for spec in self.specs}.values():
            with files.locked(self.rig.service_lock(spec.name)):
                runtimes.runtime_for(self.rig, spec).stop()
