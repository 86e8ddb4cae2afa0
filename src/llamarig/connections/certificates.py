"""Makes the certificate by which hosts know their gateway. A host's standard library cannot make one."""

import datetime

from llamarig.protocol.gateway import PRIVATE_NAME, Identity


def new_identity() -> Identity:
    """Creates a self-signed certificate and its key. Hosts pin its hash, so neither dates nor clocks matter."""
    from cryptography import x509  # imported here, since most tasks start no gateway
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, PRIVATE_NAME)])
    validity = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 12, 31)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *validity)
    certificate = builder.sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity((certificate.public_bytes(pem) + secret).decode(), certificate.fingerprint(hashes.SHA256()).hex())
