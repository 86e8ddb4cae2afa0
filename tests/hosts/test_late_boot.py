"""A boot at which the disks and the network come after the services."""

from harness import machines, parts
from harness.project import answers, eventually


def test_a_service_waits_for_its_disks_and_its_address_and_then_starts(project, boot, remote_tiny):
    box = boot(release=machines.DEBIAN_13)
    address = box.add_address()
    box.sh("install -d -o rig /disks/rig /mnt/rig /mnt/models")
    mount_root, mount_models = "mount --bind /disks/rig /mnt/rig", "mount --bind /srv/parts /mnt/models"
    box.sh(f"{mount_root} && {mount_models}")
    project.hosts["box"] = box.variables(rig_root="/mnt/rig/root", rig_bind=address, rig_api_key=False)
    project.services()["chat"] = remote_tiny(8080, model=f"/mnt/models/{parts.model().name}")
    project.deploy()

    box.cut_power()
    box.remove_address(address)
    box.boot()
    eventually(lambda: box.search("journalctl | grep 'llamarig.*watchdog.service: Failed'"))
    box.sh(mount_root)
    eventually(lambda: "smollm2.gguf is not there" in project.status("chat")["reason"])
    box.sh(mount_models)
    eventually(lambda: f"does not have the address {address}" in project.status("chat")["reason"])
    assert project.status("chat")["state"] == "blocked"
    box.add_address()
    eventually(lambda: answers(f"http://{address}:8080"))
    assert [incident["kind"] for incident in project.incidents("chat")] == ["missing-file"]
