"""The digest of what the inventory says about a service.

Hosts store it, and holds and updates depend on it, so an unchanged entry must give the same digest in every release.
A key that a later release adds may count only where the user has set it.
"""

from typing import TYPE_CHECKING

from llamarig.common import wire

if TYPE_CHECKING:
    from llamarig.config.services import Service

SERVICE_KEYS = (
    "name",
    "port",
    "args",
    "env",
    "files",
    "gpus",
    "backend",
    "runtime",
    "command",
    "key_env",
    "allow",
    "share",
    "rpc",
    "lent_to",
)
ENGINE_KEYS = {"git", "ref", "cmake", "cuda", "image", "archive", "conda", "path"}
MODEL_KEYS = ("path", "repo", "revision", "quant", "file")

# The first release hashed these too, always with the same values.
CONSTANTS = {
    "engines": {},
    "where": "",
    "health": {
        "path": "/health",
        "interval": 5,
        "hang_after": 60,
        "stuck_after": 1800,
        "load_timeout": 1800,
        "drain": 60,
        "check_every": 600,
        "check_idle_after": 1800,
        "probation": 3600,
    },
    "gate": {"kind": "chat", "prompt": "", "expect": "", "timeout": 300, "max_slowdown": 0.15, "drafts": "no"},
}


def digest(service: "Service") -> str:
    engines = [engine.model_dump(include=ENGINE_KEYS) for engine in service.engines.values()]
    models = {part: {key: getattr(ref, key) for key in MODEL_KEYS} for part, ref in service.models.items()}
    said = {key: getattr(service, key) for key in SERVICE_KEYS}
    if service.keep_cache:
        said["keep_cache"] = True
    return wire.digest(engines, {**CONSTANTS, **said, "models": models})
