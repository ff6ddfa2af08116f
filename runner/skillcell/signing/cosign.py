"""Image signatures in cosign's simple-signing format."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from skillcell.signing import keys

PAYLOAD_TYPE = "application/vnd.dev.cosign.simplesigning.v1+json"
ANNOTATION = "dev.cosignproject.cosign/signature"
_TYPE = "cosign container image signature"


@dataclass(frozen=True)
class Signature:
    payload: bytes
    value: bytes


def tag(digest: str) -> str:
    return digest.replace(":", "-") + ".sig"


def sign(private_pem: str, image: str, digest: str) -> Signature:
    critical = {"identity": {"docker-reference": image}, "image": {"docker-manifest-digest": digest}, "type": _TYPE}
    payload = to_json({"critical": critical, "optional": None})
    return Signature(payload, keys.sign(private_pem, payload))


def signer(digest: str, signatures: Iterable[Signature], trusted: Mapping[str, str]) -> str | None:
    """The id of a trusted key that signed `digest`."""
    for signature in signatures:
        for key_id, pem in trusted.items():
            # Nothing is parsed before its signature holds.
            if keys.signed_by(pem, signature.payload, signature.value) and _covers(signature.payload, digest):
                return key_id
    return None


def _covers(payload: bytes, digest: str) -> bool:
    try:
        critical = from_json(payload)["critical"]
        return bool(critical["type"] == _TYPE and critical["image"]["docker-manifest-digest"] == digest)
    except (ValueError, KeyError, TypeError):
        return False
