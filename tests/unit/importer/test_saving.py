"""An import for several hosts adds its services to all of them, or to none."""

import pytest

from harness.ansible_repo import write
from llamarig.common.errors import InputError
from llamarig.config.project import Project
from llamarig.importer import saving

HOSTS = "inventory/hosts.yml"
OLD = "{old: {model: /old.gguf, engine: {path: /bin/llama-server}, port: 9000}}"


def import_into(root):
    imported = saving.read(b"/bin/llama-server -m /new.gguf", "stdin", root, "new")
    saving.write(Project(root), imported, "a,b", force=False)


def test_the_second_host_is_found_though_the_first_ones_service_moves_it_down(tmp_path):
    hosts = "".join(f"    {name}:\n      rig_services:\n        {OLD[1:-1]}\n" for name in "ab")
    import_into(write(tmp_path, {HOSTS: f"all:\n  hosts:\n{hosts}"}))
    assert [list(host.services) for host in Project(tmp_path).hosts("a,b")] == [["old", "new"]] * 2


@pytest.mark.parametrize(
    "others",
    [
        {"inventory/group_vars/pair.yml": f"rig_services: {OLD}\n"},
        {"inventory/host_vars/b.yml": f"rig_services: &mine {OLD}\ncopy: *mine\n"},
    ],
)
@pytest.mark.parametrize(
    "first",
    [{"inventory/host_vars/a.yml": f"rig_services: {OLD}\n"}, {}],  # without one, `a` would need a new file
)
def test_nothing_is_written_if_the_second_host_is_refused(tmp_path, first, others):
    texts = {
        "inventory/hosts.ini": "a\n[pair]\nb\nc\n",
        **first,
        **others,
    }
    with pytest.raises(InputError, match="by hand"):
        import_into(write(tmp_path, texts))
    assert {str(file.relative_to(tmp_path)): file.read_text() for file in tmp_path.rglob("*.*")} == texts
