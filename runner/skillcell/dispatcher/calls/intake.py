"""What surrounds the decision on any call or plan: deciding again on a newer catalog, and auditing a refusal."""

from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, Literal, TypeVar

import redis
import structlog
from pydantic_core import to_json

from skillcell.contract import CallRequest, Envelope, SkillcellError
from skillcell.contract.envelope import Request
from skillcell.contract.errors import Error
from skillcell.contract.names import SYSTEM, new_id
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import RefusedTokenError
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import CallRefused, Subject
from skillcell.core.ledger.ledger import NOT_CURRENT, Ledger
from skillcell.core.queue.job import Job
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store.connection import unavailable
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.identity import Caller, Credentials, caller_of
from skillcell.dispatcher.traffic.refusals import RefusalCounts
from skillcell.dispatcher.work.own_thread import LedgerSync

log = structlog.get_logger()

RequestType = TypeVar("RequestType", bound=Request)
Result = TypeVar("Result")

# A plan sends a step again, under the same id, if it is refused with one of these.
_DEFERS_A_STEP = ("rate_limited", "unavailable")


class StaleCatalogError(Exception):
    """The ledger has grown since a decision was made, so nothing was written and it must be made again."""


class Submission(Generic[RequestType]):
    """A call or a plan on its way in, with what is known of it so far. A refusal is audited with that much."""

    def __init__(
        self,
        credentials: Credentials,
        parse: Callable[[], RequestType],
        refused_as: Literal["call.refused", "plan.refused"],
        call_id: str | None = None,
        plan: Job | None = None,
    ) -> None:
        self.credentials, self.parse, self.refused_as = credentials, parse, refused_as
        self.call_id = call_id or new_id()
        # The plan that it is a step of.
        self.plan = plan
        # Where the ledger stood when it was authenticated.
        self.cursor = NOT_CURRENT
        self.token: Token | None = None
        self.caller: Caller | None = None
        self.request: RequestType | None = None
        # Whether a newer catalog could change its refusal.
        self.may_be_stale = True
        # For each piece of slow work, the inputs that it last had, and its result or refusal.
        self._outcomes: dict[Hashable, tuple[object, Any]] = {}

    async def once(self, key: Hashable, inputs: object, work: Callable[[], Awaitable[Result]]) -> Result:
        """The outcome of `work`, kept for as long as `inputs` stay equal. With `key`, they are all that it depends on.

        Any tenant's change to the ledger makes a decision start again. If its slow parts were repeated too, a steady
        flow of changes would keep it from ever ending.
        """
        if key not in self._outcomes or self._outcomes[key][0] != inputs:
            try:
                self._outcomes[key] = inputs, await work()
            except SkillcellError as refusal:
                self._outcomes[key] = inputs, refusal.error
        outcome: Result | Error = self._outcomes[key][1]
        if isinstance(outcome, Error):
            raise SkillcellError.of(outcome)
        return outcome

    def parse_request(self) -> RequestType:
        if self.request is None:
            self.request = self.parse()
        return self.request

    @property
    def skill(self) -> str | None:
        return self.request.skill if isinstance(self.request, CallRequest) else None


class Intake:
    """Runs the decision on a submission until it has been made on the current catalog."""

    def __init__(
        self, ledger: Ledger, ledger_sync: LedgerSync, cipher: Cipher, submitter: Submitter, refusals: RefusalCounts
    ) -> None:
        self._ledger, self._ledger_sync = ledger, ledger_sync
        self._cipher, self._submitter, self._refusals = cipher, submitter, refusals

    def authenticate(self, submission: Submission[RequestType]) -> Caller:
        """Uses the catalog in memory. The write that ends the decision checks that this was still current."""
        submission.cursor = self._ledger.cursor
        submission.token = submission.caller = None
        catalog, credentials = self._ledger.catalog, submission.credentials
        submission.token = catalog.authenticate(credentials.hashed)
        submission.caller = caller_of(catalog, submission.token, credentials.acting_as)
        return submission.caller

    async def answer(
        self, submission: Submission[RequestType], decide: Callable[[Submission[RequestType]], Awaitable[Reply]]
    ) -> Reply:
        """The reply of `decide`, or its refusal as an envelope."""
        try:
            while True:
                try:
                    return await self._decide_and_audit(submission, decide)
                except StaleCatalogError:
                    await self._ledger_sync()
        except redis.RedisError as error:
            return _refusal(submission, unavailable(error))
        except SkillcellError as error:
            # The ledger itself could not be read, so there is no sound state on which to audit this.
            return _refusal(submission, error)

    async def refuse(
        self, refused_as: Literal["call.refused", "plan.refused"], token: Token | None, error: SkillcellError
    ) -> Reply:
        """For a request whose body was not read: its token failed on the current ledger, or it is past a bound."""

        def parse() -> CallRequest:
            raise error

        async def decide(submission: Submission[CallRequest]) -> Reply:
            submission.cursor = self._ledger.cursor
            raise error

        unread = Submission(Credentials(None), parse, refused_as)
        unread.token, unread.may_be_stale = token, False
        return await self.answer(unread, decide)

    async def _decide_and_audit(
        self, submission: Submission[RequestType], decide: Callable[[Submission[RequestType]], Awaitable[Reply]]
    ) -> Reply:
        try:
            return await decide(submission)
        except SkillcellError as error:
            reply = _refusal(submission, error)
            await self._audit_refusal(submission, error, reply)
            return reply

    async def _audit_refusal(self, submission: Submission[RequestType], error: SkillcellError, reply: Reply) -> None:
        """A refusal can be stale too: the ledger may have just granted what was refused."""
        token = error.token if isinstance(error, RefusedTokenError) else submission.token
        caller, request, plan = submission.caller, submission.request, submission.plan
        if caller:
            tenant = caller.tenant
        elif token and token.tenant:
            tenant = token.tenant
        else:
            tenant = SYSTEM
        deferred = plan is not None and error.error.code in _DEFERS_A_STEP
        details = CallRefused(
            type="call.deferred" if deferred else submission.refused_as, outcome=error.error.code, rule=error.error.rule
        )
        subject = Subject(
            call_id=submission.call_id,
            plan_id=plan.call_id if plan else None,
            actor=token.actor if token else None,
            agent=caller.agent if caller else None,
            skill=submission.skill,
            trace_id=request.trace if request else None,
        )
        event = None
        # A step is refused for good only once, and its plan's history needs that event.
        if (plan and not deferred) or self._refusals.may_log(tenant, token, details):
            # The answer to a request that could not be parsed quotes it, and no schema says what in it is sensitive.
            event = stream.encrypt(self._cipher, tenant, details, reply.body if request else b"", **subject)
        if (event or submission.may_be_stale) and not await self._submitter.audit_if_current(submission.cursor, event):
            raise StaleCatalogError
        if event:
            log.info("call refused", tenant=tenant, outcome=details.outcome, rule=details.rule, **subject)
        else:
            self._refusals.count(tenant, token, details)


def _refusal(submission: Submission[RequestType], error: SkillcellError) -> Reply:
    envelope = Envelope(
        call_id=submission.call_id,
        skill=submission.skill,
        status="error",
        result_summary=error.error.message,
        error=error.error,
    )
    return Reply(to_json(envelope), error.status, error.error.retry_after_s)
