"""The gateway's side of TLS."""

import ssl
import tempfile


def server_context(pem: str) -> ssl.SSLContext:
    """Returns a context for that certificate and key. Raises OSError where OpenSSL refuses them."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryFile("w", dir="/dev/shm") as file:  # OpenSSL reads only files, and a disk may be full
        file.write(pem)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context
