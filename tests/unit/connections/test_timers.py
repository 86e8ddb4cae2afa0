"""A schedule in a crontab that has the user's own lines too."""

from pathlib import Path

import pytest

from llamarig.connections import timers


@pytest.mark.parametrize("day", ["", "monday"])
@pytest.mark.parametrize("folder", ["state", "100% mine"])
def test_only_llamarigs_own_entry_is_replaced_or_removed(tmp_path, monkeypatch, folder, day):
    script = tmp_path / folder / "llamarig-rebuild-0123abcd.sh"
    own = [f"0 1 * * * cp {script} /backup", f"#17 4 * * * {script}", f"0 2 * * * {script} && notify", f"# {script}"]
    crontab = tmp_path / "crontab"
    crontab.write_text("\n".join(own))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(timers, "_crontab", lambda: crontab.read_text().splitlines())
    monkeypatch.setattr(timers.commands, "check_output", lambda argv: crontab.write_text(Path(argv[1]).read_text()))

    assert timers.installed(script) is None
    for hour in (4, 5):
        timers.install("cron", script, timers.When(hour, 17, day))
    *kept, entry = crontab.read_text().splitlines()
    assert (kept, entry[:5], timers.installed(script)) == (own, "17 5 ", "cron")
    timers.remove(script)
    assert crontab.read_text().splitlines() == own
