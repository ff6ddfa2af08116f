"""Lists and searches what a caller may call, and records each search. All of it runs off the event loop."""

import heapq
import threading
import time
from collections.abc import Callable
from functools import partial

import structlog
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.errors import did_you_mean, quote
from skillcell.contract.listing import Listing
from skillcell.contract.manifest import Manifest
from skillcell.contract.names import new_id
from skillcell.core.catalog.state import Catalog
from skillcell.core.events.stream import EventWriter
from skillcell.core.events.types import Searched, Subject
from skillcell.dispatcher.audit import usage
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.dispatcher.identity import Caller
from skillcell.dispatcher.search import model as models
from skillcell.dispatcher.search import overlap, ranking
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.decisions import Shown
from skillcell.dispatcher.search.index import Embed
from skillcell.dispatcher.search.lexical import Floats, Mask
from skillcell.dispatcher.search.tenant_index import TenantIndex, View

# How long one turn of background indexing may take. A pause follows each turn, so calls keep most of the core.
_TURN_S = 0.1
_USAGE_EVERY_S = 5

log = structlog.get_logger()


class SearchService:
    """Answers the searches of all tenants, and keeps their indexes up to date in the background."""

    def __init__(
        self,
        catalog: Catalog,
        events: EventWriter,
        audit: AuditLog,
        now: Callable[[], float],
        model_name: str | None,
    ) -> None:
        self._catalog, self._events, self._audit, self._now = catalog, events, audit, now
        self._model_name = model_name
        self._loading = threading.Lock()
        self._model: models.EmbeddingModel | None = None
        self._load_attempted = False
        self._indexes: dict[str, TenantIndex] = {}
        # For each tenant, the time at which its usage may be read again, and the usage as last read.
        self._usage: dict[str, tuple[float, ranking.Usage]] = {}
        # The tenants that have searched since their usage was last read.
        self._wants_usage: set[str] = set()
        self._turn = 0

    @property
    def model(self) -> models.EmbeddingModel | None:
        """It is loaded on first use. If that fails, search stays lexical until the dispatcher restarts."""
        with self._loading:
            if not self._load_attempted:
                reason = "SKILLCELL_SEARCH_MODEL is none."
                try:
                    self._model = models.load(self._model_name)
                except SkillcellError as error:
                    reason = f"{error.error.message} {error.error.hint}"
                self._load_attempted = True
                if self._model:
                    log.info("search uses an embedding model", model=self._model.name)
                else:
                    log.warning("search is lexical only", reason=reason)
            return self._model

    def _tenant_index(self, tenant: str) -> TenantIndex:
        if existing := self._indexes.get(tenant):
            return existing
        # If two threads get here at once, `setdefault` gives both the same index.
        return self._indexes.setdefault(tenant, TenantIndex(self._catalog, tenant, self._now))

    def _needs_indexing(self, tenant_index: TenantIndex) -> bool:
        return tenant_index.behind or bool(self._model and tenant_index.index.pending)

    def has_work(self) -> bool:
        """Whether `keep_up` has anything to do. It takes no lock, so the event loop may call it."""
        if not self._load_attempted or self._wants_usage:
            return True
        indexes = dict(self._indexes)
        new_tenants = self._catalog.changed.keys() - indexes.keys()
        removed_tenants = indexes.keys() - self._catalog.policies.keys()
        return bool(new_tenants or removed_tenants) or any(map(self._needs_indexing, indexes.values()))

    def keep_up(self) -> None:
        """Does one turn of background work. The tenant that goes first rotates, so a large one starves no other."""
        model = self.model
        deadline = time.monotonic() + _TURN_S
        for tenant in self._indexes.keys() - self._catalog.policies.keys():
            del self._indexes[tenant]
        indexes = map(self._tenant_index, list(self._catalog.changed))
        busy = list(filter(self._needs_indexing, indexes))
        self._turn = (self._turn + 1) % max(len(busy), 1)
        for tenant_index in busy[self._turn :] + busy[: self._turn]:
            # A tenant whose own searches keep its index locked is passed over, so that the others do not wait.
            if not tenant_index.lock.acquire(timeout=_TURN_S):
                continue
            try:
                tenant_index.catch_up(deadline)
                pending = list(tenant_index.index.pending)
            finally:
                tenant_index.lock.release()
            while model and pending and time.monotonic() < deadline:
                tenant_index.embed(model, pending.pop())
        self._refresh_usage()

    def _refresh_usage(self) -> None:
        for tenant in list(self._wants_usage):
            due, _ = self._usage.get(tenant, (0, {}))
            if time.monotonic() >= due:
                self._wants_usage.discard(tenant)
                self._usage[tenant] = time.monotonic() + _USAGE_EVERY_S, usage.used(self._audit.engine, tenant)

    def _usage_of(self, tenant: str) -> ranking.Usage:
        """The usage as last read in the background, so that search works even while the audit database is down."""
        self._wants_usage.add(tenant)
        return self._usage.get(tenant, (0, {}))[1]

    def find(
        self,
        caller: Caller,
        query: str | None = None,
        *,
        limit: int | None = None,
        domain: str | None = None,
        offset: int = 0,
        trace_id: str | None = None,
    ) -> Listing:
        """Searches, or with no query lists a page. It blocks, and the caller must have just synced the ledger."""
        tenant_index = self._tenant_index(caller.tenant)
        domain = domain or None
        if query := (query or "").strip()[: limits.QUERY_CHARS]:
            return self._search(tenant_index, caller, query, limit, domain, offset, trace_id or new_id())
        with tenant_index.lock:
            view = _view(tenant_index, caller.agent, domain)
            slots = (slot for slot, release in view.slots.items() if domain in (None, release.manifest.domain))
            cards = (tenant_index.index.cards[slot] for slot in slots)
            order = partial(ranking.browsing_order, usage=self._usage_of(caller.tenant))
            page = heapq.nsmallest(offset + (limit or limits.PAGE_SKILLS), cards, order)[offset:]
            skills = [view.slots[tenant_index.index.slots[card.name]].info() for card in page]
            return Listing(skills=skills, total=len(view.slots), domains=dict(sorted(view.domains.items())))

    def _vector(self, tenant_index: TenantIndex, text: str, visible: Callable[[], Mask]) -> Floats | None:
        """The vector of a query, or None if the search must be lexical.

        Every visible skill needs a vector too. If a few lack one they are embedded now, but many would take too long.
        """
        model = self.model
        if model is None or not model.reads(text):
            return None
        with tenant_index.lock:
            waiting = tenant_index.index.waiting(visible())
        if len(waiting) > limits.LISTED_SKILLS:
            return None
        with tenant_index.model_lock:
            for slot in waiting:
                if slot in tenant_index.index.pending:
                    tenant_index.embed(model, slot)
            return model.embed(text)

    def _search(
        self,
        tenant_index: TenantIndex,
        caller: Caller,
        query: str,
        limit: int | None,
        domain: str | None,
        offset: int,
        trace_id: str,
    ) -> Listing:
        vector = self._vector(tenant_index, query, lambda: _view(tenant_index, caller.agent, domain).within(domain))
        with tenant_index.lock:
            view = _view(tenant_index, caller.agent, domain)
            # A small catalog is shown whole, even the skills that do not match at all.
            small = (view.domains[domain] if domain else len(view.slots)) <= limits.LISTED_SKILLS
            end = offset + (limit or (limits.LISTED_SKILLS if small else limits.RECALLED_SKILLS))
            hits, method = tenant_index.index.search(query, vector, max(end, ranking.POOL), view.within(domain))
            ranked = ranking.rank([hit for hit in hits if small or hit.relevance > 0], self._usage_of(caller.tenant))
            page = [(one, view.slots[tenant_index.index.slots[one.card.name]]) for one in ranked[offset:end]]
            total, domains = len(view.slots), dict(sorted(view.domains.items()))
        verdict, clarify = ranking.judge(ranked)
        shown = [_shown(one, release.manifest) for one, release in page]
        searched = Searched(method=method, verdict=verdict, offset=offset or None, candidates=shown)
        subject = Subject(actor=caller.actor, agent=caller.agent, trace_id=trace_id, domain=domain)
        self._events.record(caller.tenant, searched, to_json({"query": query}), **subject)
        return Listing(
            skills=[release.info().model_copy(update={"score": round(one.score, 4)}) for one, release in page],
            total=total,
            domains=domains,
            verdict=verdict,
            clarify=clarify,
            trace_id=trace_id,
            method=method,
        )

    def cards(self, tenant: str) -> list[Card]:
        tenant_index = self._tenant_index(tenant)
        with tenant_index.lock:
            tenant_index.catch_up()
            return [card for card in tenant_index.index.cards if card.name in tenant_index.releases]

    def overlaps(self, manifest: Manifest) -> list[str]:
        """Warnings about the skills with which a new release's description would compete."""
        tenant_index = self._tenant_index(manifest.tenant)
        new = Card.of(manifest)
        model = self.model

        def current() -> Mask:
            tenant_index.catch_up()
            return tenant_index.current()

        vector = self._vector(tenant_index, new.heading, current)
        with tenant_index.lock:
            hits, _ = tenant_index.index.search(new.heading, vector, overlap.NEIGHBOURS + 1, current())
        neighbours = [hit.card for hit in hits if hit.card.name != new.name and hit.fits]
        embed: Embed | None = partial(tenant_index.cached_embed, model) if model else None
        return overlap.warnings(new, neighbours, model, embed) if neighbours else []


def _view(tenant_index: TenantIndex, agent: str, domain: str | None) -> View:
    tenant_index.catch_up()
    view = tenant_index.view(agent)
    if domain and domain not in view.domains:
        hint = did_you_mean(domain, view.domains) or f"Your domains: {', '.join(sorted(view.domains)[:20]) or 'none'}."
        raise SkillcellError("not_found", f"You may call no skill in a domain {quote(domain)}.", hint)
    return view


def _shown(one: ranking.Ranked, manifest: Manifest) -> dict[str, object]:
    hit = one.hit
    return Shown(
        name=manifest.name,
        version=manifest.version,
        wording=hit.card.wording,
        score=round(one.score, 4),
        relevance=round(hit.relevance, 4),
        lexical=round(hit.lexical, 4),
        semantic=None if hit.semantic is None else round(hit.semantic, 4),
    ).model_dump(exclude_none=True)
