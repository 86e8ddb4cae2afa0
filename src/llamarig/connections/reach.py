"""Whether a service can be reached from the controller."""

import socket


def is_open(address: str, port: int) -> bool:
    try:
        socket.create_connection((address.strip("[]"), port), timeout=3).close()
    except OSError:
        return False
    return True
