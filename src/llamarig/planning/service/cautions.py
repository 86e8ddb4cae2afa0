"""Warnings about services that will run, but perhaps not as the user expects."""

from llamarig.planning.engine import cuda, selection
from llamarig.planning.probed import ProbedHost
from llamarig.planning.service import refusals
from llamarig.planning.service.planned import PlannedService
from llamarig.planning.service.server import LLAMA_KEY_VARIABLE
from llamarig.protocol.facts import ANY_ADDRESS, Facts
from llamarig.protocol.spec import Kind, RuntimeName

NO_GPU = "its engine or this host has no GPU"


def warnings_for(planned: PlannedService, probed: ProbedHost) -> list[str]:
    spec = planned.spec
    warnings = []
    if spec.backend == "cpu" and not spec.peers and planned.args.get("n-gpu-layers", "0") != "0":
        why = "for an AMD card, set rig_backend to vulkan or rocm" if probed.facts.amd else NO_GPU
        warnings.append(f"{spec.name} sets n-gpu-layers, and will run on the CPU: {why}.")
    if spec.kind is Kind.RPC_WORKER or spec.peers:
        addresses = ", ".join(spec.peers or [f"{spec.bind}:{spec.port}"])
        warnings.append(
            f"{spec.name}: RPC has no authentication. Whoever reaches {addresses} can use that machine's memory."
        )
    if spec.kind.serves_a_model and not spec.keyed and spec.bind in ANY_ADDRESS:
        warnings.append(f"{spec.name} takes requests from the whole network without a key.")
    if refusals.is_confined(planned, probed.facts):
        warnings.append(f"SELinux may keep the unit of {spec.name} from its program or its log. {refusals.AS_A_USER}")
    return warnings + _own_key(planned) + _newer_image(planned, probed) + ongoing_warnings(planned, probed)


def about_host(facts: Facts) -> list[str]:
    if not facts.wsl_stops:
        return []
    return [
        "Windows stops WSL, and every model in it, soon after its last terminal is closed. In .wslconfig, set "
        "instanceIdleTimeout=-1 under [general] and vmIdleTimeout=-1 under [wsl2], and start WSL at each boot."
    ]


def ongoing_warnings(planned: PlannedService, probed: ProbedHost) -> list[str]:
    """Returns the warnings about harm that comes with time, which `doctor` repeats."""
    return memlock(planned, probed) + _own_log(planned)


def _own_key(planned: PlannedService) -> list[str]:
    spec = planned.spec
    if LLAMA_KEY_VARIABLE not in spec.launch.secret_env:
        return []
    if spec.launch.key_env == LLAMA_KEY_VARIABLE:
        return [
            f"{spec.name}: in a container, {LLAMA_KEY_VARIABLE} carries the host's key, so yours opens nothing. "
            "Add it with `key add --direct --stdin`."
        ]
    if not spec.keyed:
        return [f"{spec.name} has {LLAMA_KEY_VARIABLE}, so it will refuse llamarig's checks. Set `rig_api_key: true`."]
    return []


def _own_log(planned: PlannedService) -> list[str]:
    file = planned.args.get("log-file")
    if not file or str(file).startswith("/dev/"):
        return []
    name = planned.spec.name
    return [
        f"{name} writes its own log to {file}, which nothing rotates, so it can fill the disk. "
        f"Remove log-file: `logs --service {name}` shows the same lines, from a log of limited size."
    ]


def _newer_image(planned: PlannedService, probed: ProbedHost) -> list[str]:
    choice = planned.request.choice if planned.request else None
    if not (choice and choice.image and choice.gpus and selection.is_newer_than_driver(choice.image, probed.facts)):
        return []
    image = choice.image
    driver = probed.facts.nvidia.driver
    return [
        f"{planned.spec.name}: {image.image} has CUDA {image.cuda}, which is newer than driver {driver}. It is made to "
        f"use the host's driver, and some kernels may not run. To be sure, build {choice.name} from source with "
        f"`runtime: systemd`, or upgrade to {cuda.required_upgrade(image.cuda, probed.facts)}."
    ]


def memlock(planned: PlannedService, probed: ProbedHost) -> list[str]:
    if not (planned.locks_memory and _limits_locked_memory(planned.spec.launch.runtime, probed.facts)):
        return []
    return [
        f"{planned.spec.name} asks for mlock, and this host limits locked memory, so its model can be swapped out. "
        "Raise the memlock limit and reboot, or remove mlock."
    ]


def _limits_locked_memory(runtime: RuntimeName, facts: Facts) -> bool:
    if runtime == "compose":
        return facts.docker.installed and not facts.docker.memlock
    if runtime == "systemd" and facts.uid and not facts.memlock_raised:  # provisioning is about to raise it
        return False
    return facts.memlock_mib is not None and facts.memlock_mib < facts.total_mib // 2
