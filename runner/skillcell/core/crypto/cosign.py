"""Image signatures as cosign makes them. We write its simple signing format, and also read cosign 3's bundles."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from skillcell.core.crypto import keys

PAYLOAD_TYPE = "application/vnd.dev.cosign.simplesigning.v1+json"
ANNOTATION = "dev.cosignproject.cosign/signature"
BUNDLE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
_TYPE = "cosign container image signature"
_STATEMENT_TYPE = "application/vnd.in-toto+json"
_PREDICATE = "https://sigstore.dev/cosign/sign/v1"
# DSSE signs this, then the statement's length, a space and the statement.
_DSSE = f"DSSEv1 {len(_STATEMENT_TYPE)} {_STATEMENT_TYPE} ".encode()


@dataclass(frozen=True)
class Signature:
    """One signature that the registry holds for an image. It has not been checked yet."""

    # Exactly the bytes that were signed.
    payload: bytes
    value: bytes


def tag(digest: str) -> str:
    return digest.replace(":", "-") + ".sig"


def sign(private_pem: str, image: str, digest: str) -> Signature:
    critical = {"identity": {"docker-reference": image}, "image": {"docker-manifest-digest": digest}, "type": _TYPE}
    payload = to_json({"critical": critical, "optional": None})
    return Signature(payload, keys.sign(private_pem, payload))


def unbundle(bundle: bytes) -> Signature | None:
    """The signature in a Sigstore bundle, or None if it does not hold exactly one."""
    try:
        envelope = from_json(bundle)["dsseEnvelope"]
        statement = base64.b64decode(envelope["payload"])
        (only,) = envelope["signatures"]
        return Signature(b"%b%d %b" % (_DSSE, len(statement), statement), base64.b64decode(only["sig"]))
    except (ValueError, KeyError, TypeError):
        return None


def signer(digest: str, signatures: Sequence[Signature], trusted: Mapping[str, str]) -> str | None:
    """The id of the last key in `trusted` that signed `digest`, so that a successor takes over from an older key."""
    for key_id, pem in reversed(list(trusted.items())):
        for signature in signatures:
            # The signature is checked first, so that no untrusted statement is parsed.
            if keys.signed_by(pem, signature.payload, signature.value) and _covers(signature.payload, digest):
                return key_id
    return None


def _covers(payload: bytes, digest: str) -> bool:
    try:
        if payload.startswith(_DSSE):
            statement = from_json(payload.removeprefix(_DSSE).partition(b" ")[2])
            subjects = [f"sha256:{subject['digest']['sha256']}" for subject in statement["subject"]]
            # An attestation, such as a scan's report, says something of an image without approving it.
            return statement["predicateType"] == _PREDICATE and digest in subjects
        critical = from_json(payload)["critical"]
        return bool(critical["type"] == _TYPE and critical["image"]["docker-manifest-digest"] == digest)
    except (ValueError, KeyError, TypeError):
        return False
