"""A host's timeline."""

from llamarig.agent.store import journal, timeline
from llamarig.agent.store.rig import Rig
from llamarig.protocol.state import State


def test_the_latest_events_are_read_without_decoding_the_rest(tmp_path, monkeypatch):
    rig = Rig(str(tmp_path), "")
    rig.make_folders()
    for at in range(1, 301):
        journal.add(rig, "swap", "chat", "Loaded.", at=at)
    assert len(timeline.events(rig, State())) == 300

    decoded, loads = [], journal.wire.loads
    monkeypatch.setattr(journal.wire, "loads", lambda kind, line: decoded.append(line) or loads(kind, line))
    assert [event.at for event in timeline.events(rig, State(), latest=3)] == [298, 299, 300]
    assert len(decoded) == 3
