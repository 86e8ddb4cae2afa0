"""What the watchdog does about one service, step by step, with a scripted runtime and a clock that the test moves."""

import signal
import time
from types import SimpleNamespace

import pytest

from llamarig.agent import runtimes
from llamarig.agent.runtimes.base import Presence
from llamarig.agent.store import health_records
from llamarig.agent.store.rig import Rig
from llamarig.agent.system import machine, processes
from llamarig.agent.watchdog import always_loaded, checker, monitor
from llamarig.agent.watchdog.fault import Fault
from llamarig.common import files, signatures
from llamarig.protocol.health import Watch
from llamarig.protocol.spec import Health, Launch, Spec
from llamarig.protocol.state import Generation, Proof, Record

SPEC = Spec("chat", "127.0.0.1", 1, Launch("process", ["llama-server"]), backend="cuda", health=Health(interval=1))
HANG = Fault("hang", "It hung.")
GARBAGE = Fault("degenerate", "It talks nonsense.", still_answers=True)


class Host:
    """The monitor's surroundings. `supervised` is a runtime that restarts a server by itself, as systemd does."""

    def __init__(self, folder, patch, supervised=False, watch=None, gated_in=None):
        self.now = 1000.0
        self.supervised = supervised
        self.calls = []  # what the monitor had the runtime do
        self.alerts = []
        self.oom_kills = 0
        self.gpu_problem = ""
        self.detector = SimpleNamespace(state="healthy")
        self.first_check = SimpleNamespace(pending=False, failure=None, passed=None)
        self.status = None
        self.restarts = 0
        self._spawn()
        self.rig = Rig(str(folder), "")
        self.rig.create()
        record = Record([Generation(1, 0, "me", "deploy", SPEC)])
        if gated_in:
            record.activated, record.proof = 1, Proof(f"{gated_in} 1 1")
        with self.rig.changing_state() as state:
            state.services["chat"] = record
        if watch:
            self.stop()
            health_records.write_watch(self.rig, "chat", watch)
        for module in (monitor, always_loaded, checker):
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now, time=time.time))
        patch.setattr(checker, "Checkup", self._checkup)
        patch.setattr(runtimes, "runtime_for", lambda *_: self)
        patch.setattr(monitor.processes, "on_exit", lambda *_: None)
        patch.setattr(machine, "oom_kills", lambda: self.oom_kills)
        gpu = SimpleNamespace(problem=lambda _: signatures.table().get(self.gpu_problem))
        self.monitor = always_loaded.AlwaysLoadedMonitor(
            checker.Checker(self.rig, state, "chat", SimpleNamespace(send=self.alerts.append), gpu)
        )
        self.calls.clear()

    def _spawn(self):
        self.state = "running"
        self.process = SimpleNamespace(alive=True, dying=False, uptime=0, fault=None)

    def _end(self, state):
        self.state = state
        self.process.alive = False

    def _checkup(self, runtime, process, *_):
        return SimpleNamespace(
            process=process,
            inspect=lambda: process.fault,
            detector=self.detector,
            first_check=self.first_check,
            log=SimpleNamespace(tokens_per_second=None, draft_acceptance=None),
            gpu_share=None,
        )

    # The runtime.

    def start(self):
        self.calls.append("start")
        self.restarts = 0
        self._spawn()

    def stop(self):
        self.calls.append("stop")
        self._end("halted" if self.supervised else "absent")

    def definition(self):
        return "installed"

    def presence(self):
        return Presence(self.state, self.process if self.process.alive else None, self.restarts)

    def exit_status(self, cursor):
        return self.status

    def log_end(self):
        return 0

    def latest_lines(self, count):
        return SimpleNamespace(lines=[])

    # What happens to it.

    def play(self, events):
        """A number is that many seconds, in which the monitor takes a step every half second."""
        for event in events:
            match event:
                case int() | float():
                    for _ in range(int(event / monitor.POLL_SECONDS)):
                        self.now += monitor.POLL_SECONDS
                        self.monitor.step()
                case Fault():
                    self.process.fault = event
                case "crash":
                    self._end("restarting" if self.supervised else "absent")
                case "the kernel kills it":
                    self.oom_kills += 1
                    self.process.dying = True
                case "the kernel kills another":
                    self.oom_kills += 1
                case "runtime restarts it":
                    self.restarts += 1
                    self._spawn()
                case "stopped by hand":
                    self._end("halted")
                case "started by hand":
                    self._spawn()
                case "loads slowly":
                    self.detector.state = "loading"
                case "fails its exam":
                    self.first_check.failure = "nonsense"
                case "takes the host's memory":
                    self.monitor.restart_for(Fault("memory", "It grew."))
                case "gpu is back":
                    self.gpu_problem = ""
                case _:
                    assert event in signatures.table()
                    self.gpu_problem = event

    def incidents(self):
        return [each.kind for each in health_records.incidents(self.rig, "chat") for _ in range(each.count)]

    def outcome(self):
        return " ".join(self.calls), self.incidents(), self.monitor.watch.state


THREE_CRASHES = [1, "crash", 1, "crash", 1, "crash"]

# Events; then what the runtime was told, the incidents, and the condition that `status` shows.
UNSUPERVISED = {
    "healthy": ([30], "", [], "healthy"),
    "not running at first": (["crash", 2], "start", [], "healthy"),
    "a crash": ([1, "crash", 2], "start", ["crash"], "healthy"),
    "a crash before it was seen": (["crash", 0.5, "crash", 2], "start start", ["crash"], "healthy"),
    "an OOM kill whose memory takes long to free": (
        [1, "the kernel kills it", 5, "crash", 2],
        "start",
        ["oom"],
        "healthy",
    ),
    "a hang": ([1, HANG, 3], "stop start", ["hang"], "healthy"),
    "the third crash brings a pause": ([*THREE_CRASHES, 2], "start start stop", ["crash"] * 3, "failing"),
    "the pause ends": ([*THREE_CRASHES, 4], "start start stop start", ["crash"] * 3, "healthy"),
    "another's OOM kill in a pause": (
        [*THREE_CRASHES, 1, "the kernel kills another", 1.5, "crash", 0.5],
        "start start stop start stop",
        ["crash"] * 4,
        "failing",
    ),
    "the next pause is longer": (
        [*THREE_CRASHES, 4, "crash", 4],
        "start start stop start stop",
        ["crash"] * 4,
        "failing",
    ),
    "the third hang brings a pause": (
        [1, HANG, 2, HANG, 2, HANG, 2],
        "stop start stop start stop",
        ["hang"] * 3,
        "failing",
    ),
    "rare crashes bring none": (
        [1, "crash", 15, "crash", 15, "crash", 2],
        "start start start",
        ["crash"] * 3,
        "healthy",
    ),
    "a faulty driver under a working server": ([1, "driver-mismatch", 30], "", [], "healthy"),
    "bad answers, and a driver that no new server could use": ([1, "driver-mismatch", GARBAGE, 5], "", [], "healthy"),
    "bad answers, and a good driver": ([1, GARBAGE, 3], "stop start", ["degenerate"], "healthy"),
    "a failed exam, and a faulty driver": (
        [1, "driver-mismatch", "fails its exam", GARBAGE, 5],
        "",
        ["driver-mismatch"],
        "blocked",
    ),
    "loading": (["loads slowly", 30], "", [], "loading"),
    "loading after a crash": ([1, "crash", "loads slowly", 30], "start", ["crash"], "failing"),
    "the memory guard is heeded at once": ([1, "takes the host's memory", 0.5], "stop start", ["memory"], "failing"),
    "and only once": ([1, "takes the host's memory", 5], "stop start", ["memory"], "healthy"),
    "and not long after": (
        [1, "gpu-lost", "takes the host's memory", 5, "gpu is back", 2],
        "",
        ["gpu-lost"],
        "healthy",
    ),
    "a lost GPU": ([1, "gpu-lost", HANG, 5], "", ["gpu-lost"], "blocked"),
    "a crash with no driver": ([1, "driver-not-loaded", "crash", 1], "stop", ["crash", "driver-not-loaded"], "blocked"),
    "the driver comes back": (
        [1, "driver-not-loaded", "crash", 1, "gpu is back", 2],
        "stop start",
        ["crash", "driver-not-loaded"],
        "healthy",
    ),
}
SUPERVISED = {
    "a crash is left to the runtime": ([1, "crash", 2, "runtime restarts it", 2], "", ["crash"], "healthy"),
    "a crash and a restart between two steps": ([1, "crash", "runtime restarts it", 2], "", ["crash"], "healthy"),
    "a process that was never seen": (["crash", 1, "runtime restarts it", "crash", 1], "", ["crash"], "failing"),
    "a hang": ([1, HANG, 3], "stop start", ["hang"], "healthy"),
    "a stop by hand": ([1, "stopped by hand", 30], "", [], "stopped"),
    "a stop by hand just after its own start": ([1, HANG, 1, "stopped by hand", 5], "stop start", ["hang"], "stopped"),
    "and a start by hand": ([1, "stopped by hand", 5, "started by hand", 3], "", [], "healthy"),
    "its own stop is not the user's": (
        [1, "driver-not-loaded", "crash", 1, "gpu is back", 2],
        "stop start",
        ["crash", "driver-not-loaded"],
        "healthy",
    ),
    "waiting for the driver at boot": (["driver-not-loaded", "crash", 5], "", ["driver-not-loaded"], "blocked"),
}


@pytest.fixture
def host(tmp_path, monkeypatch):
    return lambda **options: Host(tmp_path, monkeypatch, **options)


@pytest.mark.parametrize("case", UNSUPERVISED)
def test_a_plain_process(host, case):
    events, *expected = UNSUPERVISED[case]
    box = host()
    box.play(events)
    assert box.outcome() == tuple(expected)


@pytest.mark.parametrize("case", SUPERVISED)
def test_a_runtime_that_restarts_by_itself(host, case):
    events, *expected = SUPERVISED[case]
    box = host(supervised=True)
    box.play(events)
    assert box.outcome() == tuple(expected)


@pytest.mark.parametrize(
    ("status", "oom_kills", "kind", "what"),
    [
        (-signal.SIGKILL, 0, "crash", "The server was killed by SIGKILL; the kernel logged no OOM kill."),
        (-signal.SIGSEGV, 0, "crash", "The server was killed by SIGSEGV."),
        (-40, 0, "crash", "The server was killed by signal 40."),
        (1, 0, "crash", "The server exited with status 1."),
        (0, 0, "crash", "The server exited with status 0."),
        (None, 0, "crash", "The server exited; the kernel logged no OOM kill."),
        (-signal.SIGKILL, 1, "oom", "The kernel killed the server because the host ran out of memory."),
    ],
)
def test_an_incident_says_how_the_server_ended(host, status, oom_kills, kind, what):
    box = host()
    box.oom_kills = 5  # of other programs, while the server ran
    box.play([1])
    box.status = status
    box.oom_kills += oom_kills
    box.play(["crash", 1])
    assert [(each.kind, each.what) for each in health_records.incidents(box.rig, "chat")] == [(kind, what)]


def test_a_lack_of_gpu_memory_explains_only_a_server_that_did_not_load(host, monkeypatch):
    shortage = signatures.table()["gpu-memory-at-load"]
    monkeypatch.setattr(checker.memory, "shortage", lambda _: shortage)
    box = host()
    box.play([1, "crash", 0.5, "crash", 5, "crash", 0.5])
    assert [each.cause for each in health_records.incidents(box.rig, "chat")] == ["", shortage.cause, ""]


def test_failures_in_a_row_give_one_alert_and_so_does_the_recovery(host):
    box = host()
    box.play([*THREE_CRASHES, 10])
    assert [alert.partition(".")[0] for alert in box.alerts] == ["chat failed"]
    box.play([30])
    assert box.alerts[1:] == ["chat has recovered."]


@pytest.mark.parametrize("event", ["crash", HANG])
def test_a_service_that_an_activation_holds_is_left_alone(host, event):
    box = host()
    box.play([1])
    with files.locked(box.rig.service_lock("chat")):
        box.play([event, 5])
    assert box.outcome() == ("", [], "healthy")


def test_a_service_that_an_activation_has_replaced_is_left_to_its_next_monitor(host):
    box = host()
    box.play([1])
    with box.rig.changing_state() as state:
        state.services["chat"].activated = 1
    box.play(["crash", 5])
    assert box.outcome() == ("", [], "healthy")


@pytest.mark.parametrize(("boot", "incidents"), [(processes.boot_id(), ["crash"]), ("earlier", [])], ids=range(2))
def test_a_crash_between_the_gate_and_the_first_look_counts_but_a_reboot_does_not(host, boot, incidents):
    box = host(gated_in=boot)
    box.play(["crash", 2])
    assert box.outcome() == ("start", incidents, "healthy")


def test_a_new_watchdog_keeps_a_pause_but_not_for_a_year(host):
    box = host(supervised=True, watch=Watch(1, streak=4, resume_at=time.time() + 365 * 86400))
    box.play([3])
    assert box.calls == []
    box.play([1])
    assert box.calls == ["start"]


@pytest.mark.parametrize(("boot", "calls"), [(processes.boot_id(), []), ("an earlier boot", ["start"])], ids=range(2))
def test_a_halted_unit_is_started_only_if_it_has_not_run_since_the_boot(host, boot, calls):
    box = host(supervised=True, watch=Watch(1, boot=boot))
    box.play([3])
    assert box.calls == calls
