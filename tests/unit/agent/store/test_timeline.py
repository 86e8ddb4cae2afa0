"""A host's timeline."""

from llamarig.agent.store import health_records, journal, timeline
from llamarig.agent.store.rig import Rig
from llamarig.protocol.logs import LogLine
from llamarig.protocol.spec import Launch, Spec
from llamarig.protocol.state import Generation, Record, State


def test_the_latest_events_are_read_without_decoding_the_rest(tmp_path, monkeypatch):
    rig = Rig(str(tmp_path), "")
    rig.make_folders()
    for number in range(1, 301):
        journal.add(rig, "swap", "chat", str(number))
    assert len(timeline.events(rig, State())) == 300

    decoded, loads = [], journal.wire.loads
    monkeypatch.setattr(journal.wire, "loads", lambda kind, line: decoded.append(line) or loads(kind, line))
    assert [int(event.what) for event in timeline.events(rig, State(), latest=3)] == [298, 299, 300]
    assert len(decoded) == 3


def test_an_incident_is_stored_once_and_each_repeat_is_listed(tmp_path):
    rig, spec = Rig(str(tmp_path), ""), Spec("chat", "", 1, Launch("process", []))
    rig.make_folders()
    failures = ["It hung.", "It hung.", *(f"Failure {number}." for number in range(25))]
    for what in failures:
        health_records.add_incident(rig, spec, 1, "hang", what, [LogLine(1, "its last line")])
    events = timeline.events(rig, State(restored={"chat": Record([Generation(1, 0, "me", "deploy", spec)])}))
    assert [event.what for event in events] == failures and not journal.read(rig)
    assert [bool(event.evidence) for event in events] == [False] * 7 + [True] * 20
