"""Console sessions, kept in Redis."""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import redis
from pydantic import BaseModel

from skillcell.contract import SkillcellError
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher, ForgedError
from skillcell.core.events import stream
from skillcell.core.events.types import ConsoleSessionChanged
from skillcell.core.redis_store import keys
from skillcell.dispatcher.traffic.event_budget import BudgetedEvents

LIFE_S = 8 * 3600
# A token keeps only this many sessions, the newest, so that it cannot fill Redis.
PER_TOKEN = 20
_REMEMBERED = 10_000


class ConsoleSession(BaseModel):
    """What Redis holds of a session, encrypted."""

    format: Literal[1] = 1
    # Names the session in the audit log.
    id: str
    token_hash: str
    csrf_hash: str
    # The expiry is encrypted with the session, so someone who can write to Redis cannot extend it.
    until: float


@dataclass(frozen=True)
class SessionSecrets:
    """The two values that the browser holds. A request must present both."""

    cookie: str
    csrf: str


def session_ended() -> SkillcellError:
    return SkillcellError("unauthenticated", "The session has ended.", "Sign in again.")


def _hash(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()


def _session_key(cookie: str) -> str:
    return keys.SESSION_PREFIX + _hash(cookie)


class Sessions:
    """Starts, finds and ends sessions. Any dispatcher can serve a session that another one started."""

    def __init__(
        self,
        connection: redis.Redis,
        event_cipher: Cipher,
        events: BudgetedEvents,
        root_key: str,
        catalog: Catalog,
        now: Callable[[], float],
    ) -> None:
        self._redis = connection
        self._event_cipher = event_cipher
        self._events = events
        # Sessions have a key of their own, because a worker holds the data key and could forge a session with it.
        self._session_cipher = Cipher(hmac.digest(root_key.encode(), b"skillcell console sessions", "sha256").hex())
        self._catalog = catalog
        self._now = now
        # The token hash of each session that was seen lately, by the session's key.
        self._seen: dict[str, str] = {}

    def remembered_token(self, cookie: str) -> Token | None:
        """It does not block, and proves nothing: the session may have ended since it was seen."""
        token = self._catalog.tokens.get(self._seen.get(_session_key(cookie), ""))
        return token if token and token.live else None

    def _remember(self, key: str, session: ConsoleSession) -> None:
        if len(self._seen) >= _REMEMBERED:
            self._seen = {}
        self._seen[key] = session.token_hash

    def start(self, token: Token, token_hash: str) -> SessionSecrets:
        self._events.check(token.tenant or SYSTEM, token.actor)
        issued = SessionSecrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32))
        until = self._now() + LIFE_S
        session = ConsoleSession(id=new_id(), token_hash=token_hash, csrf_hash=_hash(issued.csrf), until=until)
        key = _session_key(issued.cookie)
        token_sessions = keys.TOKEN_SESSIONS_PREFIX + token.id
        with self._redis.pipeline() as transaction:
            transaction.rpush(token_sessions, key)
            transaction.expire(token_sessions, LIFE_S)
            transaction.set(key, self._session_cipher.encrypt(session.model_dump_json().encode(), key), ex=LIFE_S)
            stream.write(transaction, self._event("console.signed_in", token, session))
            count = transaction.execute()[0]
        if count > PER_TOKEN:
            oldest: Any = self._redis.lpop(token_sessions)
            # The list is not authenticated, so it must not be able to name any other key for deletion.
            if oldest and oldest.startswith(keys.SESSION_PREFIX.encode()):
                self._redis.delete(oldest)
        self._remember(key, session)
        return issued

    def find(self, presented: SessionSecrets) -> ConsoleSession:
        key = _session_key(presented.cookie)
        encrypted: Any = self._redis.get(key)
        try:
            session = ConsoleSession.model_validate_json(self._session_cipher.decrypt(encrypted, key))
        except ForgedError:
            session = None
        if session is None or session.until <= self._now():
            raise session_ended()
        if not hmac.compare_digest(session.csrf_hash, _hash(presented.csrf)):
            message = "The request lacks its session's CSRF header (rule csrf)."
            raise SkillcellError("forbidden", message, "Sign in again.", rule="csrf")
        self._remember(key, session)
        return session

    def end(self, presented: SessionSecrets) -> None:
        session = self.find(presented)
        key = _session_key(presented.cookie)
        with self._redis.pipeline() as transaction:
            transaction.delete(key)
            # The token is gone if its tenant was removed, and then there is no log to write to.
            if token := self._catalog.tokens.get(session.token_hash):
                transaction.lrem(keys.TOKEN_SESSIONS_PREFIX + token.id, 1, key)
                stream.write(transaction, self._event("console.signed_out", token, session))
            transaction.execute()

    def _event(
        self, type: Literal["console.signed_in", "console.signed_out"], token: Token, session: ConsoleSession
    ) -> bytes:
        changed = ConsoleSessionChanged(type=type, session=session.id)
        tenant = token.tenant or SYSTEM
        event = stream.encrypt(self._event_cipher, tenant, changed, actor=token.actor, token_id=token.id)
        self._events.charge(tenant, token.actor, event)
        return event
