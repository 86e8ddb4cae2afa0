"""Lists what Ansible would read in this repository and llamarig does not, for `doctor` to report."""

import contextlib

from llamarig.common.errors import InputError
from llamarig.config.project import Project


def warnings_for(project: Project, hosts: list[str]) -> list[str]:
    inventory = project.inventory
    notes = [str(error) for error in inventory.skipped]
    if other := inventory.sources.ignored_setting:
        notes.append(
            f"{other.origin} names the inventory {other.text}, and llamarig reads {inventory.sources.names[0]}, which "
            "is its own. To read the other one, remove that file or give --inventory."
        )
    for file in sorted({file for host in hosts for file in inventory.encrypted_files(host)}):
        notes.append(f"{file} is encrypted and was not opened. If it has settings for llamarig, give the password.")
    with contextlib.suppress(InputError):
        merging = project.settings.get("defaults", "hash_behaviour", "ANSIBLE_HASH_BEHAVIOUR")
        if merging and merging.text == "merge" and inventory.sources.is_read_by_ansible:
            notes.append(f"{merging.origin} sets hash_behaviour, and a host's rig_services still replaces its group's.")
    return notes
