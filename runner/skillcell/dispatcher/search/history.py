"""Reads past searches, and the calls that followed them, back from the audit log."""

from itertools import islice

from pydantic import BaseModel

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import quote
from skillcell.contract.names import ID
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.dispatcher.audit import traces
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.search import decisions
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.cases import Case


class Explained(decisions.TraceStep):
    """A search and the calls after it, with the reason why the agent called what it did."""

    finding: decisions.ChoiceDiagnosis


class Trace(BaseModel):
    """The searches and calls that share a trace id, oldest first."""

    trace_id: str
    steps: list[Explained]


class SearchHistory:
    """Explains one trace, or turns recent traces into an evaluation set."""

    def __init__(self, log: AuditLog, appender: Appender, cipher: Cipher, catalog: Catalog) -> None:
        self._log = log
        self._appender = appender
        self._cipher = cipher
        self._catalog = catalog

    def trace(self, tenant: str, trace_id: str, expected: str | None, with_queries: bool) -> Trace:
        """`expected` is the skill that would have been right, if the reviewer knows it."""
        self._appender.flush(tenant)
        steps = []
        if ID.match(trace_id):
            cipher = self._cipher if with_queries else None
            steps = decisions.steps(traces.read(self._log.engine, cipher, tenant, trace_id))
        if not steps:
            hint = "A search returns its `trace_id`, and `skillcell audit list --json` shows it."
            raise SkillcellError("not_found", f"Tenant {tenant} has no trace {quote(trace_id)}.", hint)
        for step in steps:
            for candidate in step.candidates:
                if release := self._catalog.release(tenant, candidate.name, candidate.version):
                    candidate.description = Card.of(release.manifest).purpose
        explained = [Explained(**dict(step), finding=decisions.diagnose(step, expected)) for step in steps]
        return Trace(trace_id=trace_id, steps=explained)

    def cases(self, tenant: str) -> list[Case]:
        """The newest first, without repeats."""
        self._appender.flush(tenant)
        recent = traces.recent(self._log.engine, self._cipher, tenant)
        distinct = dict.fromkeys(case for events in recent for case in decisions.cases(decisions.steps(events)))
        return list(islice(distinct, limits.TRACED_CASES))
