"""Runs a candidate image for its publisher, before it is released."""

from skillcell import limits
from skillcell.contract import CallRequest
from skillcell.contract.manifest import Example
from skillcell.contract.names import new_id
from skillcell.core.catalog.entries import Release, Token
from skillcell.core.catalog.verification import VerifiedRelease
from skillcell.core.events.types import CallAccepted
from skillcell.core.ledger.ledger import Ledger
from skillcell.dispatcher.calls.admission import Admission
from skillcell.dispatcher.calls.authorizer import ArgumentSchema, Permit
from skillcell.dispatcher.calls.intake import StaleCatalogError
from skillcell.dispatcher.calls.results import Reply
from skillcell.dispatcher.calls.tickets import Validator
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.work.own_thread import LedgerSync


class CandidateRunner:
    """Queues a candidate's calls under an agent with no name, so that no real agent shares its cells or files."""

    def __init__(self, ledger: Ledger, sync: LedgerSync, validator: Validator, admission: Admission) -> None:
        self._ledger, self._sync, self._validator, self._admission = ledger, sync, validator, admission

    async def run(self, publisher: Token, candidate: VerifiedRelease, case: Example | None) -> Reply:
        """With no `case`, the cell describes the skill's pydantic models instead of calling it."""
        caller, manifest = Caller(candidate.ref.tenant, "", publisher.actor), candidate.manifest
        if case is None:
            manifest = manifest.model_copy(update={"parameters": {}})
        release = Release(manifest=manifest, digest=candidate.ref.digest, signer=candidate.signer)
        permit = Permit(release, "role", ArgumentSchema(manifest))
        given = case.model_dump(include={"args", "context", "files"}) if case else {}
        request = CallRequest(skill=manifest.name, wait_s=limits.WAIT_S, **given)
        ticket = await self._validator.ticket_for(new_id(), caller, permit, request)
        ticket.job.trial = "run" if case else "describe"
        accepted = CallAccepted(signer=candidate.signer)
        while True:
            try:
                return await self._admission.admit(self._ledger.cursor, ticket, accepted, request.wait_s)
            except StaleCatalogError:
                await self._sync()
