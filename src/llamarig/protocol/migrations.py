"""Opens what earlier releases stored. No other module knows how their files, names or digests differ from today's.

Release 0.1.0 wrote format 1 of every file. `Store` hands the parsed JSON of such a file to the function of its name.
"""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llamarig.common import wire
from llamarig.protocol import access
from llamarig.protocol.access import Access, Key, Keyring, sha256
from llamarig.protocol.names import GATEWAY, GATEWAY_FOLDER
from llamarig.protocol.spec import WORKER_PREFIX, Kind, Spec

if TYPE_CHECKING:  # the lock file is read before the login, which should not wait for these
    from llamarig.protocol.state import Record, State

Json = dict[str, Any]

# The stored files.

ONE_ACTIVATION_SECONDS = 1


def state(stored: Json) -> Json:
    """Converts a host's state. Its format number stays until the watchdog that can read only that one is replaced."""
    for record in (*stored["services"].values(), *stored.get("restored", {}).values()):
        _convert_record(record)
    for spec in (stored.get("trial") or {}).get("candidates", []):
        _convert_spec(spec)
    if stored["services"] and "latest" not in stored:
        stored["latest"] = _latest_change(stored["services"])
    return stored


def lock(stored: Json) -> Json:
    """Converts llamarig.lock."""
    for host in stored.get("seen", {}).values():
        host.pop("follows_ansible", None)
    return stored


def registry(stored: Json) -> Json:
    """Converts the gateway's registry."""
    for replicas in stored["hosts"].values():
        for replica in replicas:
            replica.setdefault("llama", replica.get("slots") is not None)  # only a llama-server has slots
    people = _as_json(_take_people(stored))
    return stored | {"format": 2, "people": people}


def backup(stored: Json) -> Json:
    """Converts a backup. It does not say when an API key was added, but that was in use at the latest activation."""
    for host in stored["backups"].values():
        records = host.get("services", {}).values()
        for record in records:
            _convert_record(record)
        at = max((record.get("activated", 0) for record in records), default=0)
        hashes = enumerate(map(sha256, host.get("api_keys", [])))
        api_keys = Keyring({f"{access.UNRECORDED}:{at}:{line}": Key(hashed, at) for line, hashed in hashes})
        host["access"] = _as_json(Access(_take_people(host), api_keys))
    return stored | {"format": 2}


def _convert_record(record: Json) -> None:
    for generation in record["generations"]:
        _convert_spec(generation["spec"])


def _convert_spec(spec: Json) -> None:
    spec.pop("edition", None)
    if spec.pop("llama", True):
        kind = Kind.MODEL
    elif spec["name"] == GATEWAY:
        kind = Kind.GATEWAY
    else:
        kind = Kind.RPC_WORKER if spec["name"].startswith(WORKER_PREFIX) else Kind.OTHER_IMAGE
    spec.setdefault("kind", kind.value)


def _latest_change(records: Json) -> Json:
    """Works out the latest change from the generations, which one activation gave the same time."""
    current = {name: record["generations"][-1] for name, record in records.items()}
    newest = current[max(current, key=lambda name: (name != GATEWAY, current[name]["at"]))]
    replaced = [name for name in current if newest["at"] - current[name]["at"] < ONE_ACTIVATION_SECONDS]
    return {"reason": newest["reason"], "replaced": replaced}


def _take_people(stored: Json) -> Keyring:
    """Removes a gateway's keys, and returns them. Revocations had no time, and the page's keys no last day."""
    keys = wire.decode(dict[str, Key], stored.pop("keys", {}))
    for name, key in keys.items():
        if name.endswith(access.PAGE_SUFFIX) and key.limits.admin and not key.limits.last_day:
            limits = dataclasses.replace(key.limits, last_day=access.last_day_of_a_page_key(key.added))
            keys[name] = dataclasses.replace(key, limits=limits)
    return Keyring(keys, {}, dict.fromkeys(stored.pop("revoked", []), Keyring(keys).next_time()))


def _as_json(record: object) -> Any:
    return json.loads(wire.dumps(record))


# Digests of the inventory. They are shorter than today's, and only a controller has what they were made from.

DIGEST_LENGTH = 12
SERVICE_KEYS = "name port args env files gpus backend runtime command key_env allow share rpc lent_to"
ENGINE_KEYS = "git ref cmake cuda image archive conda path"
MODEL_KEYS = "path repo revision quant file"
HEALTH = {"path": "/health", "interval": 5, "hang_after": 60, "stuck_after": 1800, "load_timeout": 1800, "drain": 60}
UNUSED_KEYS = {
    "engines": {},
    "where": "",
    "health": HEALTH | {"check_every": 600, "check_idle_after": 1800, "probation": 3600},
    "gate": {"kind": "chat", "prompt": "", "expect": "", "timeout": 300, "max_slowdown": 0.15, "drafts": "no"},
}


def has_old_digests(host_state: "State") -> bool:
    """Returns whether a service runs, or is held, by a digest that `old_entry_digest` made."""
    records = host_state.services.values()
    return any(DIGEST_LENGTH in (len(record.current.spec.inputs), len(record.held_inputs)) for record in records)


def old_entry_digest(service: Any) -> str:
    """Returns the digest that format 1 has for that `Service` of the inventory."""

    def values(record: object, keys: str) -> Json:
        return {key: getattr(record, key) for key in keys.split()}

    engines = [engine.model_dump(include=set(ENGINE_KEYS.split())) for engine in service.engines.values()]
    entry = values(service, SERVICE_KEYS) | ({"keep_cache": True} if service.keep_cache else {})
    models = {part: values(model, MODEL_KEYS) for part, model in service.models.items()}
    return wire.digest(engines, UNUSED_KEYS | entry | {"models": models})


def replace_digests(host_state: "State", new_by_old: Mapping[str, str]) -> bool:
    """Gives each generation and each hold today's digest for the same entry. Returns whether any changed."""
    has_changed = False
    for record in (host_state.restored | host_state.services).values():
        if record.held_inputs in new_by_old:
            record.held_inputs, has_changed = new_by_old[record.held_inputs], True
        for generation in record.generations:
            if new := new_by_old.get(generation.spec.inputs):
                generation.spec, has_changed = dataclasses.replace(generation.spec, inputs=new), True
    return has_changed


def has_comparable_source(record: "Record") -> bool:
    """Returns whether today's digest of the inventory can be compared with the one that it was deployed from."""
    return record.source is not None and len(record.source.digest) != DIGEST_LENGTH


# The names of builds, which are kept so that no upgrade builds again.

BUILD_OPTIONS = {
    "CMAKE_BUILD_TYPE": "Release",
    "BUILD_SHARED_LIBS": "OFF",
    "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
    "GGML_NATIVE": "ON",
    "GGML_CCACHE": "OFF",
    "LLAMA_BUILD_TESTS": "OFF",
    "LLAMA_CURL": "OFF",
}


def old_build_digest_inputs(options: Mapping[str, str | None], needs_tls: bool) -> Iterator[list[str]]:
    """Yields the CMake lines by which a build with those options may be named. Not all of them could serve TLS."""
    for has_tls in ("ON",) if needs_tls else ("OFF", "ON"):
        line = {**BUILD_OPTIONS, "LLAMA_OPENSSL": has_tls, **options}
        yield ["-G", "Ninja", *(f"-D{name}={value}" for name, value in line.items() if value is not None)]


# The gateway, which was HAProxy. The modules named `haproxy` keep that working until it is replaced.

HAPROXY_SPOOLS = "usage-*.spool"  # in the gateway's folder
HAPROXY_FILES = r"""(
    haproxy\.cfg | (keys|models|replicas|tokens)\.map | models\.json | tls\.pem | index\.html | icon\.svg | page\.css
    | (clock|demand|desk|door|gateway|inspection|keys|lab|memory|messages|meter|models|naming|queue)\.lua
    | (replicas|replies|reports|shares|slots|spool|tokens|usage)\.lua
    | (page|api|dom|words|chat|connect|hosts|models|requests|timeline|usage)\.js
    | (gateway(-lab|-page|-peer|-wait)?|replica-[0-9a-f]{12})\.sock(\.\w+)* | gateway\.pending
)"""


def is_haproxy(gateway: Spec | None) -> bool:
    return bool(gateway and gateway.engine == "HAProxy")


def haproxy_files(root: Path) -> list[Path]:
    """Returns what was written for HAProxy under that rig_root, but for its spools."""
    candidates = [*root.glob(f"{GATEWAY_FOLDER}/*"), *root.glob("run/*.sock*"), *root.glob("run/*.pending")]
    return [path for path in candidates if re.fullmatch(HAPROXY_FILES, path.name, re.VERBOSE)]
