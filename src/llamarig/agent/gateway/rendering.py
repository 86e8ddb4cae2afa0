"""HAProxy's files, from the registry.

Each replica has a section of its own behind the model's, since HAProxy sets headers before it picks a
server, and each host has its own key.
"""

import json
import pkgutil
import string

from llamarig.common import wire
from llamarig.protocol.gateway import FOLDER, Key, Registry, Replica, Settings

ROUTES = "chat/completions completions embeddings rerank responses messages messages/count_tokens"
DOWN = "The model is not answering. Try again shortly."

MODEL = """
backend {route}
    balance leastconn
    stick-table type string len 128 size 10k expire 1h peers reloads
    stick on req.hdr(x-rig-person)
    option redispatch
    option http-server-close
{servers}
    server waiting-room unix@run/gateway-wait.sock backup non-stick
"""
SERVER = "    server {id} unix@run/{id}.sock track {id}/replica maxconn {slots} maxqueue 1"
# A request that cannot connect goes round again, by the waiting room. HAProxy's `retry-on` would cover more,
# but copies the whole of tune.bufsize for each request, which took 58 ms.
REPLICA = """
listen {id}
    bind unix@run/{id}.sock
    retries 1
    option redispatch 1
    option http-server-close
    option httpchk GET {health}
    http-request set-path {path}
    http-request set-header authorization {authorization}
    server replica {address} check inter 400ms fastinter 100ms downinter 250ms rise 4 fall 2 {options}
    server waiting-room unix@run/gateway-wait.sock backup
"""
OPTIONS = "observe layer4 error-limit 1 on-error mark-down init-addr libc,none"


def replica_id(host: str, name: str) -> str:
    return f"replica-{wire.digest(host, name)}"


def files(registry: Registry, settings: Settings) -> dict[str, str]:
    running = _running_replicas(registry)
    routes = {name: f"model-{wire.digest(name)}" if replicas else "stopped" for name, replicas in running.items()}
    served = [name for name, replicas in running.items() if replicas]
    sections = [_model(routes[name], running[name]) for name in served]
    listed = [{"id": name, "object": "model", "created": 0, "owned_by": "llamarig"} for name in sorted(served)]
    return {
        "haproxy.cfg": _front(settings) + "".join(sections),
        "gateway.lua": _resource("gateway.lua"),
        "models.map": "".join(f"{name} {route}\n" for name, route in routes.items()),
        "keys.map": key_map(registry.keys),
        "models.json": json.dumps({"object": "list", "data": listed}),
    }


def key_map(keys: dict[str, Key]) -> str:
    return "".join(f"{key.sha256.upper()} {person}\n" for person, key in keys.items())


def _running_replicas(registry: Registry) -> dict[str, dict[str, Replica]]:
    """By model, and then by ID. A model that is stopped everywhere is there, with none."""
    running: dict[str, dict[str, Replica]] = {}
    for host, replicas in registry.hosts.items():
        for replica in replicas:
            of_model = running.setdefault(replica.name, {})
            if not replica.stopped:
                of_model[replica_id(host, replica.name)] = replica
    return running


def _front(settings: Settings) -> str:
    down = _error(DOWN, "model_unavailable", "server_error")
    own_errors = {  # those that HAProxy raises by itself
        400: _error("The request is malformed.", "bad_request"),
        408: _error("The request came too slowly.", "timeout"),
        **dict.fromkeys((500, 502, 503, 504), down),
    }
    tls = f" ssl crt {FOLDER}/tls.pem alpn http/1.1" if settings.tls_files else ""
    return string.Template(_resource("haproxy.cfg")).substitute(
        folder=FOLDER,
        bind=f"{settings.bind}:{settings.port}{tls}",
        max_body=settings.max_body_mib << 20,
        buffer=(settings.max_body_mib + 1) << 20,
        wait=f"{settings.wait:.0f}",
        routes=" ".join(f"/v1/{route}" for route in ROUTES.split()),
        errors="\n".join(f"    http-error status {status} {error}" for status, error in own_errors.items()),
        no_route=_error("The gateway passes only the API routes under /v1.", "not_found"),
        bad_key=_error("The API key is missing, wrong or revoked.", "invalid_api_key", "authentication_error"),
        bad_method=_error("This route takes POST.", "method_not_allowed"),
        too_large=_error(f"The request is larger than {settings.max_body_mib} MiB.", "request_too_large"),
        no_model=_error("The request must be a JSON object with a model.", "missing_model"),
        unknown_model=_error("There is no such model; /v1/models lists them.", "model_not_found"),
        stopped=_error("The model is stopped.", "model_unavailable", "server_error"),
        down=down,
    )


def _model(route: str, replicas: dict[str, Replica]) -> str:
    servers = "\n".join(SERVER.format(id=name, slots=each.slots or 0) for name, each in replicas.items())
    sections = [_replica(name, replica) for name, replica in replicas.items()]
    return MODEL.format(route=route, servers=servers) + "".join(sections)


def _replica(name: str, replica: Replica) -> str:
    return REPLICA.format(
        id=name,
        health=_word(replica.prefix + replica.health),
        path=_word(replica.prefix.replace("%", "%%") + "%[req.hdr(x-rig-path)]"),
        authorization=_word(f"Bearer {replica.key or 'none'}".replace("%", "%%")),
        address=_word(f"{replica.address.strip('[]')}:{replica.port}"),
        options=f"{OPTIONS} ssl verify none" if replica.tls else OPTIONS,
    )


def _error(message: str, code: str, kind: str = "invalid_request_error") -> str:
    body = json.dumps({"error": {"message": message, "type": kind, "code": code}})
    return f"content-type application/json string {_word(body)}"


def _word(text: str) -> str:
    """Nothing is special within single quotes, but a line must not end there."""
    escaped = "".join(f"'\\x{ord(char):02x}'" if char in "'\n\r" else char for char in text)
    return f"'{escaped}'"


def _resource(name: str) -> str:
    return (pkgutil.get_data(__package__, name) or b"").decode()
