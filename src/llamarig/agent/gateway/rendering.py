"""HAProxy's configuration and Lua code, from the registry. HAProxy reads them when it starts or reloads."""

import hashlib
import pkgutil
import string
from collections.abc import Sequence

from llamarig.agent.gateway import addresses, backends, quoting, refusals
from llamarig.agent.gateway.paths import PATHS
from llamarig.common import wire
from llamarig.protocol.gateway import FOLDER, LUA_MODULES, MAX_HEADER_KIB, PAGE_FILES, Registry, Replica, Settings

# HAProxy's own errors, with the refusal whose words they take.
OWN_ERRORS = {400: "bad_request", 408: "timeout", 500: "down", 502: "server_died", 503: "down", 504: "down"}
# For each of `max_connections`: one with a key and two without at the door, and then the hops of those let in.
DOOR_CONNECTIONS = 3
ALL_CONNECTIONS = 7
BUFFER = 128 << 10
CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def files(registry: Registry, settings: Settings, former_sockets: Sequence[str] = ()) -> dict[str, str]:
    """`former_sockets` are those that a worker of the first release sends its queued requests to."""
    sections = [
        backends.section(host, replica, addresses.ip_of(replica.address, registry), registry.hosts[host])
        for host, replica in registry.enrolled()
    ]
    return {
        "haproxy.cfg": _front(registry, settings, former_sockets) + "".join(sections),
        "lab.lua": f"-- Written by llamarig.\nreturn {quoting.lua(_lab(registry, settings))}\n",
        "tokens.map": "".join(f"{sha256(token)} {reporter(host)}\n" for host, token in registry.tokens.items()),
        **{name: _resource(f"haproxy/{name}") for name in LUA_MODULES},
        **{name: _resource(f"ui/{name}") for name in PAGE_FILES},
    }


def sha256(secret: str) -> str:
    """As HAProxy spells it."""
    return hashlib.sha256(secret.encode()).hexdigest().upper()


def names(registry: Registry) -> dict[str, str]:
    """Each name that a request may give, with its model. A model's own name outranks another's alias."""
    replicas = [replica for _, replica in registry.enrolled()]
    aliases = {alias: replica.name for replica in replicas for alias in replica.aliases}
    return aliases | {replica.name: replica.name for replica in replicas}


def _front(registry: Registry, settings: Settings, former_sockets: Sequence[str]) -> str:
    known = refusals.table(settings)
    errors = [f"    http-error {_reply(status, known[name])}" for status, name in OWN_ERRORS.items()]
    before_lua = ("headers_too_large", "not_found", "invalid_key", "no_page")
    tls = f" ssl crt {FOLDER}/tls.pem alpn http/1.1" if settings.tls_files else ""
    sockets = ("gateway-wait.sock", *former_sockets)
    return string.Template(_resource("haproxy/haproxy.cfg")).substitute(
        folder=FOLDER,
        bind=f"{settings.bind}:{settings.port}{tls}",
        max_header=MAX_HEADER_KIB << 10,
        max_connections=settings.max_connections,
        door_connections=DOOR_CONNECTIONS * settings.max_connections,
        all_connections=ALL_CONNECTIONS * settings.max_connections,
        inspector=sha256(registry.inspector),
        errors="\n".join(errors),
        has_headers=r"{ req.payload(0,0) -m reg '\n\r?\n' }",
        buffer=BUFFER,
        desk="\n".join(f"    bind unix@run/{name} mode 600" for name in sockets),
        page_is_late=_reply(504, known["no_page"]),
        page_files="\n".join(map(_page_file, PAGE_FILES)),
        paths=" ".join(PATHS),
        **{name: _reply(known[name].status, known[name]) for name in before_lua},
    )


def _page_file(name: str) -> str:
    """HAProxy has them in memory, so no request without a key reaches Python."""
    kind = quoting.word(f"{CONTENT_TYPES[name.rpartition('.')[2]]}; charset=utf-8")
    path = "/ui/" if name == "index.html" else f"/ui/{name}"
    return f"    http-request return status 200 content-type {kind} file {FOLDER}/{name} if {{ path {path} }}"


def _reply(status: int, refusal: refusals.Refusal) -> str:
    retry = f" hdr retry-after {refusal.retry_after}" if refusal.retry_after else ""
    return f"status {status} content-type application/json string {quoting.word(refusal.body)}{retry}"


def _lab(registry: Registry, settings: Settings) -> dict[str, object]:
    known = names(registry)
    described = {replica.id_on(host): _described(host, replica, registry) for host, replica in registry.enrolled()}
    models = {
        _route(model): {
            "name": model,
            "route": _route(model),
            "replicas": [each for each in described.values() if each["name"] == model],
        }
        for model in sorted(set(known.values()))
    }
    return {
        "folder": FOLDER,
        "buffer": BUFFER,
        "wait": settings.wait,
        "default_model": settings.default_model,
        "max_body": settings.max_body_mib << 20,
        "body_memory": settings.body_memory_mib << 20,
        "max_connections": settings.max_connections,
        "max_waiting": settings.max_waiting,
        "listed": sorted(known),
        "names": {name: _route(model) for name, model in known.items()},
        "routes": models,
        "replicas": described,
        "hosts": {reporter(host): host for host in registry.tokens},
        "paths": PATHS,
        "refusals": refusals.table(settings),
    }


def _described(host: str, replica: Replica, registry: Registry) -> dict[str, object]:
    return {
        "id": replica.id_on(host),
        "host": host,
        "name": replica.name,
        "port": replica.port,
        "prefix": replica.prefix,
        "authorization": backends.authorization(replica),
        "number": int(wire.digest(host, length=7), 16),  # for the table of who uses which, which holds only numbers
        "reports": host in registry.tokens,
    }


def _route(model: str) -> str:
    return f"model-{wire.digest(model)}"


def reporter(host: str) -> str:
    """What HAProxy calls the host whose token a request has."""
    return f"host-{wire.digest(host)}"


def _resource(path: str) -> str:
    return (pkgutil.get_data(__package__, path) or b"").decode()
