"""Publisher keys: P-256, as cosign uses."""

import hashlib
from functools import lru_cache

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from skillcell.contract import SkillcellError

_ECDSA = ec.ECDSA(hashes.SHA256())
_SPKI = serialization.PublicFormat.SubjectPublicKeyInfo
_HINT = "`skillcell key create` makes a pair: sign with its .pem, and trust its .pub."


def generate() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


def private_key(pem: str) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
        raise SkillcellError("invalid_request", "The signing key is not an unencrypted P-256 private key.", _HINT)
    return key


@lru_cache(1024)
def public_key(pem: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp256r1":
        raise SkillcellError("invalid_request", "The key is not a P-256 public key in PEM.", _HINT)
    return key


def to_pem(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, _SPKI).decode()


def public_half(private_pem: str) -> str:
    return to_pem(private_key(private_pem).public_key())


def key_id(public_pem: str) -> str:
    return hashlib.sha256(public_key(public_pem).public_bytes(serialization.Encoding.DER, _SPKI)).hexdigest()[:32]


def sign(private_pem: str, data: bytes) -> bytes:
    return private_key(private_pem).sign(data, _ECDSA)


def signed_by(public_pem: str, data: bytes, signature: bytes) -> bool:
    try:
        public_key(public_pem).verify(signature, data, _ECDSA)
    except InvalidSignature:
        return False
    return True
