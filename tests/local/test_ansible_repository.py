"""A lab inside someone's Ansible repository, from `init` to a model that answers."""

from harness import ansible_repo
from harness.ansible_repo import write
from harness.project import answers, url
from llamarig.config.editing import flow

SECRET = "family-sesame"


def test_a_vaulted_key_serves_and_is_seen_nowhere_and_another_inventory_removes_nothing(local, tiny):
    here = f"local ansible_connection=ansible.builtin.local rig_runtime=process rig_root={local.rig_root}"
    chat = tiny(env={"LLAMA_API_KEY": "{{ vault_key }}"})
    texts = {
        "ansible.cfg": "[defaults]\ninventory = site/hosts\nvault_password_file = .pass",
        ".pass": "open up",
        "site/hosts": f"{here} rig_api_key=true\nct ansible_connection=community.docker.docker",
        "site/host_vars/local.yml": f"rig_services: {flow({'chat': chat})}",
        "group_vars/all/vault.yml": f"vault_key: {SECRET}",
        "staging.ini": f"{here} rig_services={{}}",
    }
    local.hosts = {}
    ansible_repo.run(write(local.root, texts), "ansible-vault", "encrypt", "group_vars/all/vault.yml")
    said = [local.run(line).text for line in ("init", "plan --json", "deploy", "status --json", "doctor", "connect")]
    assert answers(url(chat), SECRET) and not answers(url(chat), "{{ vault_key }}")
    assert not any(SECRET in text for text in said) and not (local.root / "inventory/hosts.yml").exists()
    assert not any(SECRET.encode() in file.read_bytes() for file in local.root.rglob("*") if file.is_file())

    for _ in range(2):
        assert "chat is not in this inventory" in local.run("deploy --inventory staging.ini", 2).err
    assert "changed=0" in local.run("deploy").out
    write(local.root, {"site/host_vars/local.yml": "rig_services: {}"})
    assert "remove chat" in local.run("deploy").out
