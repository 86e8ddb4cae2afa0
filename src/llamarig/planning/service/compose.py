"""Renders a service as a Compose file."""

import json
import string
from typing import Any

import yaml

from llamarig.common.errors import InputError
from llamarig.planning.engine.selection import Choice, is_newer_than_driver
from llamarig.planning.probed import ProbedHost
from llamarig.protocol.facts import Facts
from llamarig.protocol.names import NOBODY, UVM_NODE
from llamarig.protocol.spec import STOP_GRACE_SECONDS, Kind, Launch, Spec

# NVIDIA's Container Toolkit prefers the driver libraries that it finds here to the host's older ones. Only data-centre
# cards can use them; others fail with error 804. Its own switch for that is host-wide, so an empty folder hides them.
FORWARD_COMPATIBILITY = "/usr/local/cuda/compat"
DEVICES = {"rocm": ["/dev/kfd", "/dev/dri"], "vulkan": ["/dev/dri"]}


def render(spec: Spec, choice: Choice, mounts: dict[str, bool], probed: ProbedHost) -> str:
    """Returns the text of the Compose file. `mounts` says of each path whether the server writes to it."""
    facts = probed.facts
    launch = spec.launch
    volumes = [volume(path, writes) for path, writes in mounts.items()]
    if choice.gpus and is_newer_than_driver(choice.image, facts):
        volumes.append({"type": "tmpfs", "target": FORWARD_COMPATIBILITY})
    scheme = "https" if spec.tls else "http"
    health = f"{scheme}://localhost:{spec.port}{spec.prefix}{spec.health.path}"
    values = {
        "container": probed.names.service(spec.name),
        "image": launch.image,
        "command": launch.argv[1:],
        "environment": {"HOME": "/tmp", **launch.env, **passed_through(launch)},
        "user": _user(facts),
        "groups": [str(group) for group in facts.gpu_groups] if choice.backend in DEVICES else [],
        "security_options": _security_options(facts),
        "shm_size": "64m" if spec.kind is Kind.MODEL else "8g",
        "stop_grace": f"{STOP_GRACE_SECONDS}s",
        "ports": ports(spec),
        "volumes": volumes,
        "devices": _nvidia_nodes(choice, facts) or DEVICES.get(choice.backend, []),
        "ulimits": {"memlock": -1} if facts.docker.memlock else {},
        "gpus": _gpu_requests(choice, facts),
        "health_check": ["CMD", "curl", "--fail", "--silent", "--insecure", health],
        "start_period": "30m",
    }
    try:
        return string.Template(probed.compose_template).substitute({key: _yaml(value) for key, value in values.items()})
    except (KeyError, ValueError) as error:
        raise InputError(
            f"compose/compose.yml has an unknown placeholder: {error}.", "Write a $ of your own as $$."
        ) from None


def _gpu_requests(choice: Choice, facts: Facts) -> list[dict[str, object]]:
    """Returns Compose's requests for GPUs. CDI is used only without the hook, as a CDI file outlives its driver."""
    indexes = [str(gpu.index) for gpu in choice.gpus]
    if not indexes:
        return []
    if facts.docker.nvidia or not facts.docker.cdi:
        return [{"driver": "nvidia", "device_ids": indexes, "capabilities": ["gpu"]}]
    # Under WSL, `all` is the only device.
    names = ["all"] if len(indexes) == len(facts.nvidia.gpus) else indexes
    return [{"driver": "cdi", "device_ids": [f"nvidia.com/gpu={name}" for name in names], "capabilities": ["gpu"]}]


def _nvidia_nodes(choice: Choice, facts: Facts) -> list[str]:
    """Returns NVIDIA's device nodes. Unless they are listed, a reload of systemd forbids what the hook allowed."""
    nodes = facts.docker.nvidia_nodes
    if not (choice.gpus and facts.docker.nvidia and len(nodes) == len(facts.nvidia.gpus)):
        return []
    return ["/dev/nvidiactl", UVM_NODE, f"{UVM_NODE}-tools", *(nodes[gpu.index] for gpu in choice.gpus)]


def _security_options(facts: Facts) -> list[str]:
    """Returns security_opt. SELinux labels are off: they would block the mounts, and we don't relabel user files."""
    options = ["no-new-privileges:true"]
    if facts.docker.selinux:
        options.append("label=disable")
    return options


def _user(facts: Facts) -> str:
    """Returns the container's uid:gid. Under rootless Docker only its root is our user, and can read the key."""
    if facts.docker.kind == "rootless":
        return "0:0"
    return f"{facts.uid or NOBODY}:{facts.gid or NOBODY}"


def volume(path: str, writes: bool) -> dict[str, object]:
    return {"type": "bind", "source": path, "target": path, "read_only": not writes}


def ports(spec: Spec) -> list[dict[str, object]]:
    return [{"host_ip": spec.bind, "published": str(spec.port), "target": spec.port}]


def passed_through(launch: Launch) -> dict[str, None]:
    """Returns the secret variables without values, which makes Compose take them from its own environment."""
    return dict.fromkeys(filter(None, (*launch.secret_env, launch.key_env)))


def escaped(value: Any) -> Any:
    """Returns the value with each $ doubled, since a $ begins a variable in a Compose file."""
    return yaml.safe_load(_yaml(value))


def _yaml(value: Any) -> str:
    """Returns the value as JSON that Compose can read. JSON's own escapes beyond U+FFFF are not valid in YAML."""
    text = json.dumps(value, ensure_ascii=False).replace("$", "$$")
    return "".join(char if " " <= char <= "~" else f"\\U{ord(char):08x}" for char in text)
