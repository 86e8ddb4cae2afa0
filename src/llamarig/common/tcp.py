"""Whether a TCP port can be reached from here."""

import socket


def accepts(peer: str) -> bool:
    address, _, port = peer.rpartition(":")
    try:
        socket.create_connection((address.strip("[]"), int(port)), timeout=3).close()
    except OSError:
        return False
    return True
