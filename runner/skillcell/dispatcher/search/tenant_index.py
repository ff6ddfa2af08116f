"""One tenant's current releases, their index, and what each agent may see of them. It follows the catalog."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from skillcell.core.catalog import rights
from skillcell.core.catalog.change_log import ChangeLog
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.index import SearchIndex, vector_of
from skillcell.dispatcher.search.lexical import Mask
from skillcell.dispatcher.search.model import EmbeddingModel

# How many agents' views are kept. The one that was used longest ago goes first.
_VIEWS = 1024
_EMBEDDED_TEXTS = 1024


@dataclass
class View:
    """What one agent may call."""

    # When the first of the agent's grants expires, and the view must be built again.
    until: float
    # The number of the index's last change that it has taken in.
    seen: int = 0
    # For each slot that the agent may call, the release that it would get.
    slots: dict[int, Release] = field(default_factory=dict)
    domains: Counter[str] = field(default_factory=Counter)
    mask: Mask = field(default_factory=lambda: np.zeros(0, np.bool_))

    def within(self, domain: str | None) -> Mask:
        if domain is None:
            return self.mask
        mask = np.zeros_like(self.mask)
        mask[[slot for slot, release in self.slots.items() if release.manifest.domain == domain]] = True
        return mask


class TenantIndex:
    """The search index of one tenant, in which each skill has a slot. Hold `lock` for everything but `embed`."""

    def __init__(self, catalog: Catalog, tenant: str, now: Callable[[], float]) -> None:
        self.lock = threading.Lock()
        # Held while a request runs the model, which takes a whole core. Take it before `lock`, never after.
        self.model_lock = threading.Lock()
        self.index = SearchIndex()
        self.releases: dict[str, Release] = {}
        self._catalog, self._tenant, self._now = catalog, tenant, now
        self._policy = catalog.policy(tenant)
        self._key_changes = catalog.key_changes
        # The keys that may sign this tenant's releases: its own, and those of the tenants that it installed from.
        self._keys = {tenant: catalog.known_keys(tenant)}
        # The number of the catalog's last change that is noted, and the skills that are noted but not indexed yet.
        self._noted = 0
        self._pending: deque[str] = deque()
        self._changed_slots: ChangeLog[int] = ChangeLog()
        self._views: dict[str, View] = {}
        # Skills that are published together have the same neighbours, so overlap checks embed the same texts. No other
        # tenant can push them out of this cache, or tell by timing what is in it.
        self.cached_embed = lru_cache(_EMBEDDED_TEXTS)(lambda model, text: model.embed(text))

    @property
    def behind(self) -> bool:
        log = self._catalog.changed.get(self._tenant)
        return bool(self._pending) or (log is not None and log.latest > self._noted)

    def catch_up(self, deadline: float = math.inf) -> None:
        self._follow_policy()
        while self.behind and time.monotonic() < deadline:
            if not self._pending:
                log = self._catalog.changed[self._tenant]
                latest = log.latest
                self._pending.extend(log.since(self._noted))
                self._noted = latest
            self._index_skill(self._pending[0])
            self._pending.popleft()

    def _follow_policy(self) -> None:
        """A new policy or key may change any agent's rights, and a new policy the weights of skills."""
        old, new = self._policy, self._catalog.policy(self._tenant)
        keys_changed = self._follow_keys()
        if new is old and not keys_changed:
            return
        self._policy = new
        self._views = {}
        weighted = {name for policy in (old, new) for domain in policy.domains.values() for name in domain.weights}
        for name in weighted & self.releases.keys():
            self._put(self.releases[name])

    def _follow_keys(self) -> bool:
        """Whether a key that concerns this tenant has changed. Another tenant's must not cost it its views."""
        if self._key_changes == self._catalog.key_changes:
            return False
        self._key_changes = self._catalog.key_changes
        old, self._keys = self._keys, {owner: self._catalog.known_keys(owner) for owner in self._keys}
        return self._keys != old

    def _index_skill(self, name: str) -> None:
        skill = self._catalog.skills[self._tenant][name]
        # All the releases of one name come from one tenant.
        if (origin := skill.newest.origin) and origin not in self._keys:
            self._keys[origin] = self._catalog.known_keys(origin)
        # With no current release, a sandbox agent or a pinned one may still get one.
        others = (one for one in skill.newest_first() if one.stage not in ("staged", "disabled", "revoked"))
        release = skill.current or next(others, None)
        if release is None:
            self.releases.pop(name, None)
        elif release is not self.releases.get(name):
            self._put(release)
        if name in self.index.slots:
            self._changed_slots.add(self.index.slots[name])

    def _put(self, release: Release) -> None:
        manifest, card = release.manifest, Card.of(release.manifest)
        if (owner := self._policy.domains.get(manifest.domain)) and manifest.name in owner.weights:
            card = card.model_copy(update={"weight": owner.weights[manifest.name]})
        self.releases[manifest.name] = release
        self._changed_slots.add(self.index.put(card))

    def current(self) -> Mask:
        return np.array([card.name in self.releases for card in self.index.cards], np.bool_)

    def view(self, agent: str) -> View:
        now = self._now()
        view = self._views.pop(agent, None)
        if view is None or now >= view.until:
            grants = (grant for owner in self._policy.domains.values() for grant in owner.grants if grant.to == agent)
            ends = (grant.expires_at.timestamp() for grant in grants if grant.expires_at)
            view = View(min((end for end in ends if end > now), default=math.inf))
        self._views[agent] = view
        if len(self._views) > _VIEWS:
            del self._views[next(iter(self._views))]
        if view.seen < self._changed_slots.latest:
            view.mask = np.pad(view.mask, (0, len(self.index.cards) - len(view.mask)))
            for slot in self._changed_slots.since(view.seen):
                skill = self._catalog.skills[self._tenant][self.index.cards[slot].name]
                view.slots.pop(slot, None)
                if found := rights.default_release(self._catalog, self._policy, agent, skill, now):
                    view.slots[slot] = found[0]
                view.mask[slot] = slot in view.slots
            view.seen = self._changed_slots.latest
            view.domains = Counter(one.manifest.domain for one in view.slots.values())
        return view

    def embed(self, model: EmbeddingModel, slot: int) -> None:
        card = self.index.cards[slot]
        vector = vector_of(card, model.embed)
        with self.lock:
            self.index.learn(card, vector)
