"""The table of the files under run/."""

from llamarig.agent.maintenance import erasure
from llamarig.agent.store import manifest
from llamarig.agent.store.rig import Rig
from llamarig.agent.store.run_files import RunFile

KEYS = {"service": "chat", "digest": "0123456789ab", "time": "0" * 20, "channel": "webhook"}


def test_destroy_deletes_each_file_of_the_table_and_none_of_the_users(tmp_path):
    rig = Rig(str(tmp_path), "")
    rig.create()
    manifest.change(rig, add=[manifest.service_folder("chat")])
    users_files = {"reserve.txt", "notes.lock", "other.watch", "watchdog.pid.mine"}
    for name in {file.value.format_map(KEYS) for file in RunFile} | users_files | {".residency.json.4711"}:
        (tmp_path / "run" / name).touch()
    erasure.erase(rig, models=True, keys=True)
    assert {path.name for path in (tmp_path / "run").iterdir()} == users_files
