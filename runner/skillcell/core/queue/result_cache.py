"""The cached results of skills that have `cache_ttl_s`, as they are stored in Redis."""

from contextlib import suppress

from skillcell import limits
from skillcell.contract import Envelope
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.queue.job import SkillJob


def value_to_store(cipher: Cipher, job: SkillJob, envelope: Envelope, body: bytes, now_ms: int) -> bytes | None:
    """None if this result may not be cached. `body` is the envelope as JSON."""
    if not job.cache or envelope.status != "success" or envelope.files or len(body) > limits.CACHED_BYTES:
        return None
    # The expiry is encrypted with the value, so Redis cannot extend it.
    return cipher.encrypt(b"%d\n%b" % (now_ms + job.cache_ms, body), job.cache)


def envelope_from(cipher: Cipher, job: SkillJob, stored: bytes | None, now_ms: float) -> Envelope | None:
    """This call's envelope, made from an earlier call's. None if nothing valid is stored."""
    with suppress(ForgedError):
        expires_ms, _, body = cipher.decrypt(stored, job.cache).partition(b"\n")
        if int(expires_ms) > now_ms:
            first = Envelope.model_validate_json(body)
            # `envelope` adds this call's own warnings, so only the first call's others are passed on.
            warnings = [warning for warning in first.warnings if warning not in job.warnings]
            kept = {"data": first.data, "next_steps": first.next_steps, "warnings": warnings}
            return job.envelope("success", first.result_summary, cached=True, **kept)
    return None
