"""Carries out an admin's request to erase payloads."""

from functools import partial

import redis

from skillcell.contract import SkillcellError
from skillcell.contract.audit import Filter
from skillcell.core.catalog.entries import Token
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import AuditErased
from skillcell.core.files.large_values import LargeValues
from skillcell.core.redis_store import keys
from skillcell.dispatcher.audit import erasure
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog


class PayloadEraser:
    """Erases arguments and results wherever they are: beside the audit log, in Redis and in the object store."""

    def __init__(
        self, log: AuditLog, appender: Appender, events: EventWriter, connection: redis.Redis, values: LargeValues
    ) -> None:
        self._log = log
        self._appender = appender
        self._events = events
        self._redis = connection
        self._values = values

    def erase(self, by: Token, tenant: str, wanted: Filter) -> int:
        """Returns how many payloads were erased. The request is in the log before the first of them goes."""
        criteria = {name: value for name, value in wanted if value}
        if not criteria:
            hint = "Give a call, agent or time."
            raise SkillcellError("invalid_request", "The request names nothing to erase.", hint)
        self._events.record(tenant, AuditErased(filter=criteria), actor=by.actor)
        self._appender.flush(tenant)
        return erasure.erase(self._log, tenant, wanted, partial(self._delete_records, tenant))

    def _delete_records(self, tenant: str, call_ids: list[str]) -> None:
        if call_ids:
            self._redis.delete(*map(keys.call, call_ids))
            self._values.erase(tenant, set(call_ids))
