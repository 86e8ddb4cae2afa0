"""The command line, as scripts and as people use it."""

import json


def test_tasks_that_change_a_host_report_as_json(local, tiny, tmp_path):
    def changes(line, status=0):
        return json.loads(local.run(f"{line} --host local --json", status).out)["hosts"]["local"]

    local.services().update(chat=tiny(share="one"), spare=tiny(share="one"))
    assert "start chat: it is new" in changes("deploy --dry")["steps"]
    first = changes("deploy")
    assert "start chat: it is new" in first["changed"] and first["failed"] == [] and "error" not in first
    assert any(note.startswith("Try it: curl") for note in first["notes"])
    assert not any("loading chat" in note for note in first["notes"])  # progress is not kept
    for line in ("deploy", "provision", "rebuild", "refresh", "prune", "cancel", "start", f"backup {tmp_path}/saved"):
        report = changes(line)
        assert report["ok"] and report["changed"] == [], line
    assert changes("switch --to spare")["changed"] == ["switch from chat to spare"]
    assert changes("restart")["changed"] == ["restart spare"]
    assert changes("stop")["changed"] == ["stop spare"]
    assert changes(f"restore {tmp_path}/saved")["changed"] == ["start chat"]
    failed = changes("rollback --service chat", 1)
    assert failed["failed"] == [failed["error"]] == ["chat has no earlier generation. See `history`."]
    assert ["the service chat", ""] in changes("destroy --dry")["tables"][0]["rows"]
    assert changes("destroy --service spare --yes")["changed"] == ["remove spare"]
