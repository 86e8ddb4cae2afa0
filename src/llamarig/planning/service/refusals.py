"""Refuses hosts on which a service cannot work, each with a remedy."""

import re

from llamarig.common.errors import RigError
from llamarig.planning.engine import selection
from llamarig.planning.service.planned import PlannedService
from llamarig.protocol.facts import Facts
from llamarig.protocol.spec import Spec

AS_A_USER = "Set ansible_user to an ordinary user with sudo, whose units SELinux does not confine."
USE_THE_ENGINE = "Use Docker Engine in its place, or build the engine from source with `runtime: systemd`."


def check(planned: PlannedService, facts: Facts) -> None:
    if planned.spec.launch.runtime == "compose":
        _check_docker(planned.spec, facts)
    choice = planned.request.choice if planned.request else None
    if choice and choice.image and choice.gpus and not selection.can_run_on_driver(choice.image, facts):
        raise RigError(
            f"{choice.image.image} now has CUDA {choice.image.cuda}, which driver {facts.nvidia.driver} cannot run.",
            "Upgrade the driver, name an older tag, or build the engine from source with `runtime: systemd`.",
        )
    if is_confined(planned, facts) and re.match(r"/(root|home|var/home|var/roothome)(/|$)", facts.root):
        raise RigError(
            f"Under SELinux, root's units can neither run a program nor write a log in {facts.root}.", AS_A_USER
        )


def is_confined(planned: PlannedService, facts: Facts) -> bool:
    """Returns whether SELinux may block the unit. If one of ours has passed its gate, the files are labelled."""
    has_served = any(record.current.spec.launch.runtime == "systemd" for record in facts.state.services.values())
    return facts.selinux and facts.uid == 0 and planned.spec.launch.runtime == "systemd" and not has_served


def _check_docker(spec: Spec, facts: Facts) -> None:
    definition = spec.launch.definition
    match facts.docker.kind:
        case "desktop":
            raise RigError(
                f"{spec.name} would run in Docker Desktop, whose processes the watchdog cannot see.",
                f"Turn off its WSL integration for this system. {USE_THE_ENGINE}",
            )
        case "snap" if not _snap_can_read(facts.root, facts.home) or "no-new-privileges" in definition:
            raise RigError(
                f"{spec.name} would run in the Docker snap, which reads no hidden folder, such as the default "
                "rig_root, and starts no container that has no-new-privileges.",
                f"Remove it with `snap remove docker`, which deletes its containers. {USE_THE_ENGINE}",
            )
        case "rootless" if spec.backend == "cuda" and "nvidia-ctk" in facts.commands and not _gives_gpus(facts):
            raise RigError(
                f"Rootless Docker cannot give {spec.name} the GPU yet.",
                "Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, now and after each new driver. "
                "Before Docker 28.2, also turn on `features.cdi` in its daemon.json.",
            )
        case "remapped" if spec.keyed and "userns_mode" not in definition:
            raise RigError(
                f"This Docker has userns-remap, so the container of {spec.name} could not read its key.",
                "Add `userns_mode: host` to a compose/compose.yml of your own.",
            )


def _gives_gpus(facts: Facts) -> bool:
    """Returns whether Docker can give a container the GPU, or might once it has been started."""
    return facts.docker.nvidia or facts.docker.cdi or bool(facts.docker.problem)


def _snap_can_read(folder: str, home: str) -> bool:
    return bool(re.match(rf"{re.escape(home)}/[^.]|/(mnt|media)/", folder))
