"""The certificates with which the proxy stands in for a host that a secret is bound to.

The authority lives only in this process, and only its own cells trust it.
"""

import datetime
import ipaddress
import ssl
import tempfile
from functools import lru_cache
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from skillcell.contract import SkillcellError
from skillcell.contract.hosts import Destination
from skillcell.core.crypto import keys

_NAME = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Skillcell egress proxy")])


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=2)
    until = since + datetime.timedelta(days=3650)
    builder = x509.CertificateBuilder(_NAME, subject, key.public_key(), x509.random_serial_number(), since, until)
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


class CertificateAuthority:
    """Issues the proxy's certificates, and holds the TLS settings by which real hosts are verified."""

    def __init__(self, extra: Path | None) -> None:
        """`extra` is a PEM file with the authorities of internal hosts."""
        try:
            trusted = "\n".join(
                path.read_text("ascii", "ignore") for path in filter(None, (Path(certifi.where()), extra))
            )
            self.upstream = ssl.create_default_context(cadata=trusted)
        except (OSError, ValueError) as error:
            message = f"The certificates in {extra} cannot be read: {error}."
            raise SkillcellError("invalid_request", message, "SKILLCELL_EGRESS_CA_FILE names a PEM file.") from error
        self.upstream.set_alpn_protocols(["http/1.1"])
        self._key = keys.private_key(keys.generate())
        # Only key_cert_sign and crl_sign.
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        builder = _builder(_NAME, self._key).add_extension(x509.BasicConstraints(True, 0), critical=True)
        authority = builder.add_extension(signs, critical=True).sign(self._key, hashes.SHA256())
        # What a cell trusts: the real authorities, and this one.
        self.bundle = f"{trusted}\n{authority.public_bytes(serialization.Encoding.PEM).decode()}"
        self.server_context = lru_cache(1024)(self._server_context)

    def _server_context(self, destination: Destination) -> ssl.SSLContext:
        host = destination.host
        pem = keys.generate()
        name = x509.IPAddress(ipaddress.ip_address(host)) if destination.is_address else x509.DNSName(host)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "Skillcell")])
        certificate = (
            _builder(subject, keys.private_key(pem))
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        # `ssl` loads a key only from a file.
        with tempfile.NamedTemporaryFile() as file:
            file.write(pem.encode() + certificate.public_bytes(serialization.Encoding.PEM))
            file.flush()
            context.load_cert_chain(file.name)
        return context
