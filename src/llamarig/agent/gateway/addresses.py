"""Hosts' names as IP addresses. HAProxy would look each up once, or ask DNS alone and miss /etc/hosts and mDNS."""

import ipaddress
import socket
from collections.abc import Iterable

from llamarig.common import tcp
from llamarig.protocol.gateway import Registry, Replica


def ip_of(address: str, registry: Registry) -> str | None:
    return registry.resolved.get(address) if is_name(address) else address.strip("[]")


def is_name(address: str) -> bool:
    try:
        ipaddress.ip_address(address.strip("[]"))
    except ValueError:
        return True
    return False


def resolve(replicas: Iterable[Replica], known: dict[str, str]) -> dict[str, str]:
    """Of a name's addresses: one where a replica listens, or else the known one, or else the first."""
    ports: dict[str, set[int]] = {}
    for replica in replicas:
        if is_name(replica.address):
            ports.setdefault(replica.address, set()).add(replica.port)
    found = {}
    for name in ports:
        ips = sorted(_look_up(name), key=lambda ip: (ip != known.get(name), ":" in ip))  # servers bind IPv4 by default
        listening = (ip for ip in ips if any(tcp.accepts(f"{ip}:{port}") for port in ports[name]))
        if ips:
            found[name] = next(listening, ips[0]) if len(ips) > 1 else ips[0]
    return found


def _look_up(name: str) -> list[str]:
    try:
        answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    ips = dict.fromkeys(str(address[0]) for *_, address in answers)
    return [ip for ip in ips if not (":" in ip and ipaddress.ip_address(ip).is_link_local)]  # HAProxy takes no zone
