"""Hung, stuck or merely busy: a scripted server, and a clock that the test moves."""

import dataclasses
from types import SimpleNamespace

import pytest

from llamarig.agent.runtimes.api import REFUSED, SILENT, Reply, api_for
from llamarig.agent.system import nvidia
from llamarig.agent.watchdog import hang_detector, logwatch
from llamarig.protocol.spec import Health, Kind, Launch, Spec

HEALTH = Health(interval=5, hang_after=60, stuck_after=300)
SPEC = Spec("chat", "127.0.0.1", 1, Launch("process", ["llama-server"]), health=HEALTH)
WORK = "slot update_slots: id 0 | task 1 | prompt processing progress\n"
BEGUN = "slot launch_slot_: id 0 | task 1 | processing task\n"
CHATTER = "srv log_server_r: request: GET /health 127.0.0.1 200\n"
FATAL = "CUDA error: an illegal memory access was encountered\n"
NO_ANSWER = Reply(SILENT)


@dataclasses.dataclass
class Server:
    """What it does in each round. By default it is loaded and idle."""

    health: Reply = dataclasses.field(default_factory=lambda: Reply(200))
    props: Reply = dataclasses.field(default_factory=lambda: Reply(200, {}))
    slots: object = "idle"  # or "advancing", "frozen", or a Reply
    logs_first: str = ""
    logs: str = ""
    cpu_share: float = 0
    on_gpu: bool = False
    grows: bool = False
    suspended: bool = False
    loaded: bool = True
    spec: dict = dataclasses.field(default_factory=dict)


class Ward:
    """Stands for the runtime and for the process."""

    def __init__(self, server, patch):
        self.server = server
        self.spec = dataclasses.replace(SPEC, **server.spec)
        self.suspended = server.suspended
        self.now = 0.0
        self.asked = []
        for module in (hang_detector, logwatch):
            patch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        patch.setattr(nvidia, "is_working", lambda _: server.on_gpu)
        self.detector = hang_detector.HangDetector(self, self, logwatch.LogWatch(self, 0), server.loaded)

    def api(self):
        api = api_for(self.spec, "")
        api.request = self._answer
        return api

    def _answer(self, path, timeout):
        self.asked.append(path)
        if path != "/slots":
            return {"/health": self.server.health, "/props": self.server.props}[path]
        if isinstance(self.server.slots, Reply):
            return self.server.slots
        done = self.now if self.server.slots == "advancing" else 7
        return Reply(200, [{"id": 0, "is_processing": self.server.slots != "idle", "n_past": done}])

    def log_since(self, cursor):
        return self.server.logs if cursor else self.server.logs_first + self.server.logs, 1

    def cpu_seconds(self):
        return self.now * self.server.cpu_share

    def memory_mib(self):
        return self.now if self.server.grows else 0

    def family(self):
        return [1]

    def inspect(self, after=HEALTH.interval):
        self.now += after
        return self.detector.inspect()

    def first_fault(self):
        """Its kind and its time, or None within 1,000 s."""
        for _ in range(200):
            if fault := self.inspect():
                return fault.kind, self.now
        return None


LOADING = {"loaded": False, "health": Reply(503)}
OTHER_IMAGE = {"kind": Kind.OTHER_IMAGE}
CASES = {
    "idle": (Server(), None),
    "generating": (Server(slots="advancing"), None),
    "silent": (Server(slots=NO_ANSWER), ("hang", 60)),
    "refusing": (Server(slots=Reply(REFUSED)), ("hang", 60)),
    "a slot that does not move": (Server(slots="frozen"), ("hang", 65)),
    "silent, and logging only requests": (Server(slots=NO_ANSWER, logs=CHATTER), ("hang", 60)),
    "a long prefill that logs": (Server(slots=NO_ANSWER, logs=WORK), None),
    "a slot that does not move, and a log that does": (Server(slots="frozen", logs=WORK), None),
    "silent on the processor": (Server(slots=NO_ANSWER, cpu_share=1), ("stuck", 300)),
    "silent, with a trickle of processor time": (Server(slots=NO_ANSWER, cpu_share=0.01), ("hang", 60)),
    "silent on the GPU": (Server(slots=NO_ANSWER, on_gpu=True, spec={"backend": "cuda"}), ("stuck", 300)),
    "suspended, while its threads spin": (Server(slots=NO_ANSWER, cpu_share=1, suspended=True), ("hang", 60)),
    "silent after a fatal error": (Server(slots=NO_ANSWER, cpu_share=1, logs_first=FATAL), ("hang", 15)),
    "answering after a fatal error": (Server(logs_first=FATAL), None),
    "--no-slots, idle": (Server(slots=Reply(501)), None),
    "--no-slots, with a task that never ends": (Server(slots=Reply(501), logs_first=BEGUN), ("hang", 65)),
    "loading, and growing": (Server(**LOADING, grows=True), None),
    "loading, and logging": (Server(**LOADING, logs=CHATTER), None),
    "loading, with no sign of it": (Server(**LOADING), ("hang", 60)),
    "another image, which has no slots": (Server(slots=NO_ANSWER, spec=OTHER_IMAGE), None),
    "another image, whose log seems to begin a task": (Server(logs_first=BEGUN, spec=OTHER_IMAGE), None),
    "meant to sleep, and late": (Server(slots=NO_ANSWER, spec={"sleep_after": 30}), ("hang", 100)),
    "meant to sleep, with a task": (Server(slots=NO_ANSWER, logs_first=BEGUN, spec={"sleep_after": 30}), ("hang", 65)),
    "another image, silent": (Server(health=NO_ANSWER, spec=OTHER_IMAGE), ("hang", 60)),
    "meant to sleep, and silent": (Server(slots=NO_ANSWER, props=NO_ANSWER, spec={"sleep_after": 30}), ("hang", 60)),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_taken_for_a_fault_and_when(monkeypatch, case):
    server, expected = CASES[case]
    assert Ward(server, monkeypatch).first_fault() == expected


def test_a_server_is_healthy_once_it_has_loaded(monkeypatch):
    ward = Ward(Server(**LOADING), monkeypatch)
    ward.inspect()
    assert ward.detector.state == "loading"
    ward.server.health = Reply(200)
    ward.inspect()
    assert ward.detector.state == "healthy"


def test_a_sleeper_is_not_woken(monkeypatch):
    ward = Ward(Server(props=Reply(200, {"is_sleeping": True}), spec={"sleep_after": 30}), monkeypatch)
    assert ward.first_fault() is None
    assert (ward.detector.state, set(ward.asked)) == ("sleeping", {"/props"})


def test_one_that_should_sleep_is_asked_for_its_slots_only_when_it_is_late(monkeypatch):
    ward = Ward(Server(spec={"sleep_after": 30}), monkeypatch)
    while ward.now < 40:
        ward.inspect()
    assert "/slots" not in ward.asked
    ward.inspect()
    assert "/slots" in ward.asked


def test_a_stall_of_the_whole_host_is_no_hang_but_silence_after_it_is(monkeypatch):
    ward = Ward(Server(slots=NO_ANSWER), monkeypatch)
    assert ward.inspect(after=600) is None
    assert ward.first_fault() == ("hang", 650)
