"""Makes a folder of credentials, for `coplay credentials`, and reads one for a server.

The functions import `cryptography` themselves, so that a server without TLS starts sooner.
"""

import datetime
import ipaddress
import os
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from coplay.errors import InvalidArgumentError, PreconditionError
from coplay.transport.credentials import (
    ANY_ADDRESS,
    AUTHORITY,
    CERTIFICATE,
    KEY,
    TOKEN,
    Credentials,
    read_pem,
)

_DAYS = 3650


@dataclass(frozen=True)
class ServerCredentials:
    """Holds the operator's token, the server's TLS key and certificates, and their folder.

    An open server has none of them. A private server has only the token.
    """

    token: str = field(default="", repr=False)
    key_and_chain: tuple[bytes, bytes] | None = field(default=None, repr=False)
    folder: Path | None = None

    @classmethod
    def read(cls, folder: Path) -> "ServerCredentials":
        """Reads a folder of credentials, and checks that its key belongs to its certificate."""
        from cryptography import x509
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        token = Credentials.read(folder).token
        key = read_pem(folder / KEY)
        chain = read_pem(folder / CERTIFICATE)
        try:
            public = load_pem_private_key(key, None).public_key()
            fits = x509.load_pem_x509_certificates(chain)[0].public_key() == public
        except (ValueError, TypeError):
            fits = False
        if not fits:
            raise InvalidArgumentError(
                f"{folder / KEY} should be the key of {CERTIFICATE}, in PEM form, with no password"
            )
        return cls(token, (key, chain), folder)


def make_folder(folder: Path) -> None:
    """Writes a new key, its certificate and the operator's token."""
    key, certificate = _self_signed()
    contents = {KEY: key, CERTIFICATE: certificate, TOKEN: f"{new_token()}\n".encode()}
    existing = [folder / name for name in contents if (folder / name).exists()]
    if existing:
        raise PreconditionError(f"{existing[0]} exists already: choose another folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, data in contents.items():
        write_secret(folder / name, data)


def write_secret(path: Path, data: bytes) -> None:
    """Replaces a file in one step, with one that only its owner may read."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def new_token() -> str:
    return secrets.token_hex(32)


def trusted_file(folder: Path) -> Path | None:
    """Returns the file by which a client trusts the server, unless a public authority vouches."""
    from cryptography import x509

    if (folder / AUTHORITY).is_file():
        return folder / AUTHORITY
    last = x509.load_pem_x509_certificates(read_pem(folder / CERTIFICATE))[-1]
    return folder / CERTIFICATE if last.issuer == last.subject else None


def _self_signed() -> tuple[bytes, bytes]:
    """Returns a new private key, and a certificate that it signed, both in PEM form."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string(f"CN={ANY_ADDRESS}")
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    hosts = [x509.DNSName(ANY_ADDRESS), x509.DNSName("localhost"), loopback]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=_DAYS))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret, certificate.public_bytes(pem)
