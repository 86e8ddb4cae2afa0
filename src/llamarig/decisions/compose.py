"""A service as a Compose file."""

import json
import string
from typing import Any

from llamarig.decisions.engines import Choice
from llamarig.decisions.situation import Situation
from llamarig.errors import InputError
from llamarig.host.records.spec import STOP_GRACE_SECONDS, Spec
from llamarig.host.rig import NOBODY

DEVICES = {"rocm": ["/dev/kfd", "/dev/dri"], "vulkan": ["/dev/dri"]}


def render(spec: Spec, choice: Choice, mounts: list[str], situation: Situation) -> str:
    facts, launch = situation.facts, spec.launch
    passed_through = dict.fromkeys(filter(None, (*launch.secret_env, launch.key_env)))
    health = f"http{'s' * spec.tls}://localhost:{spec.port}{spec.prefix}{spec.health.path}"
    indexes = [str(gpu.index) for gpu in choice.gpus]
    values = {
        "container": situation.names.service(spec.name),
        "image": launch.image,
        "command": launch.argv[1:],
        "environment": {"HOME": "/tmp", **launch.env, **passed_through},
        "user": f"{facts.uid or NOBODY}:{facts.gid or NOBODY}",
        "groups": [str(group) for group in facts.gpu_groups if choice.backend in DEVICES],
        "shm_size": "64m" if spec.llama else "8g",
        "stop_grace": f"{STOP_GRACE_SECONDS}s",
        "ports": [{"host_ip": spec.bind, "published": str(spec.port), "target": spec.port}],
        "volumes": [{"type": "bind", "source": path, "target": path, "read_only": True} for path in mounts],
        "devices": DEVICES.get(choice.backend, []),
        "ulimits": {"memlock": -1} if facts.docker.memlock else {},
        "gpus": [{"driver": "nvidia", "device_ids": indexes, "capabilities": ["gpu"]}] if indexes else [],
        "health_check": ["CMD", "curl", "--fail", "--silent", "--insecure", health],
        "start_period": "30m",
    }
    try:
        return string.Template(situation.compose_template).substitute(
            {key: _yaml(value) for key, value in values.items()}
        )
    except (KeyError, ValueError) as error:
        raise InputError(
            f"compose/compose.yml has an unknown placeholder: {error}.", "Write a $ of your own as $$."
        ) from None


def _yaml(value: Any) -> str:
    """JSON is YAML, but for characters beyond U+FFFF, which it writes as two."""
    text = json.dumps(value, ensure_ascii=False).replace("$", "$$")
    return "".join(char if " " <= char <= "~" else f"\\U{ord(char):08x}" for char in text)
