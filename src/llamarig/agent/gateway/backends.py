"""One backend for each replica: its health check, and the way back to the desk for a request that cannot connect."""

from llamarig.agent.gateway.quoting import literal, word
from llamarig.protocol.gateway import Replica

BACKEND = """
backend {id}
    option httpchk
{checks}
    tcp-request inspect-delay 2h
    tcp-request content lua.send_request
    server replica {endpoint} check inter 400ms rise 1 fall 1 observe layer4 error-limit 1 on-error mark-down{options}
    server again unix@run/gateway-wait.sock backup
"""


def section(host: str, replica: Replica, ip: str | None, neighbours: list[Replica]) -> str:
    """`ip` is None for a name that has not been resolved. `neighbours` are the host's replicas."""
    options = " ssl verify none" if replica.tls else ""
    if not ip:
        options += " disabled"
    return BACKEND.format(
        id=replica.id_on(host),
        checks="\n".join(f"    http-check {step}" for step in _check_steps(replica, neighbours)),
        endpoint=word(f"{ip or '0.0.0.0'}:{replica.port}"),
        options=options,
    )


def _check_steps(replica: Replica, neighbours: list[Replica]) -> list[str]:
    """That it is ready, takes the key, and is the right model. A llama-server neither logs these nor wakes for them."""
    if replica.llama:
        identity = [f"expect string {_as_listed(replica.name)}"]
        return [*_get(replica, "/props"), "expect status 200", *_get(replica, "/v1/models"), *identity]
    rivals = sorted({other.name for other in neighbours if other.port == replica.port} - {replica.name})
    identity = [f"expect ! string {_as_listed(name)}" for name in rivals]
    ready = [*_get(replica, replica.health), "expect status 200-399"]
    return [*ready, *_get(replica, "/v1/models"), "expect ! status 401", *identity]


def _get(replica: Replica, path: str) -> list[str]:
    headers = f"hdr host localhost hdr authorization {literal(authorization(replica))}"
    return ["connect default", f"send meth GET uri {word(replica.prefix + path)} ver HTTP/1.1 {headers}"]


def authorization(replica: Replica) -> str:
    return f"Bearer {replica.key or 'none'}"


def _as_listed(name: str) -> str:
    return word(f'"{name}"')
