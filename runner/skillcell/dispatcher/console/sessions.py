"""Sessions in Redis. Each stands for a token, and opens only to its cookie and its CSRF value together."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core.catalog.entries import Token
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events import stream
from skillcell.core.events.types import ConsoleSessionChanged
from skillcell.core.redis_store import keys as redis_keys
from skillcell.dispatcher.services import Services

LIFE_S = 8 * 3600
# So that one token cannot fill Redis.
PER_TOKEN = 20


class ConsoleSession(BaseModel):
    format: Literal[1] = 1
    # Names it in the audit log.
    id: str
    token_hash: str
    csrf_hash: str
    # Encrypted, because whoever writes to Redis can lift a key's expiry.
    until: float


@dataclass(frozen=True)
class Keys:
    """What the browser holds."""

    cookie: str
    csrf: str


def _hash(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def _name(cookie: str) -> str:
    return redis_keys.SESSION_PREFIX + _hash(cookie)


class Sessions:
    def __init__(self, parts: Services) -> None:
        self._parts = parts
        # Not the data key: a worker holds that, and could make itself the operator's session.
        root = parts.settings.root_key.get_secret_value().encode()
        self._cipher = Cipher(hmac.digest(root, b"skillcell console sessions", "sha256").hex())

    def start(self, token: Token, hashed: str) -> Keys:
        keys = Keys(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
        until = self._parts.health.now() + LIFE_S
        session = ConsoleSession(id=new_id(), token_hash=hashed, csrf_hash=_hash(keys.csrf), until=until)
        name, held = _name(keys.cookie), redis_keys.TOKEN_SESSIONS_PREFIX + token.id
        with self._parts.redis.pipeline() as together:
            together.rpush(held, name)
            together.expire(held, LIFE_S)
            together.set(name, self._cipher.encrypt(session.model_dump_json().encode(), name), ex=LIFE_S)
            stream.write(together, self._event("console.signed_in", token, session))
            count = together.execute()[0]
        if count > PER_TOKEN:
            oldest: Any = self._parts.redis.lpop(held)
            if oldest and oldest.startswith(redis_keys.SESSION_PREFIX.encode()):
                self._parts.redis.delete(oldest)
        return keys

    def find(self, keys: Keys) -> ConsoleSession:
        name = _name(keys.cookie)
        encrypted: Any = self._parts.redis.get(name)
        try:
            session = ConsoleSession.model_validate_json(self._cipher.decrypt(encrypted, name))
        except ForgedError:
            session = None
        if session is None or session.until <= self._parts.health.now():
            raise SkillcellError("unauthenticated", "The session has ended.", "Sign in again.")
        if not hmac.compare_digest(session.csrf_hash, _hash(keys.csrf)):
            message = "The request lacks its session's CSRF header (rule csrf)."
            raise SkillcellError("forbidden", message, "Sign in again.", rule="csrf")
        return session

    def end(self, keys: Keys) -> None:
        session, name = self.find(keys), _name(keys.cookie)
        with self._parts.redis.pipeline() as together:
            together.delete(name)
            # A removed tenant has no tokens, and no log to write to.
            if token := self._parts.ledger.catalog.tokens.get(session.token_hash):
                together.lrem(redis_keys.TOKEN_SESSIONS_PREFIX + token.id, 1, name)
                stream.write(together, self._event("console.signed_out", token, session))
            together.execute()

    def _event(
        self, type: Literal["console.signed_in", "console.signed_out"], token: Token, session: ConsoleSession
    ) -> bytes:
        changed = ConsoleSessionChanged(type=type, session=session.id)
        return stream.encrypt(self._parts.cipher, token.tenant or SYSTEM, changed, actor=token.actor, token_id=token.id)
