"""One tenant's current releases, their index, and what each agent may see of them. It follows the catalog."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from skillcell.core.catalog import rights
from skillcell.core.catalog.entries import Release
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.index import SearchIndex, vector_of
from skillcell.dispatcher.search.lexical import Mask
from skillcell.dispatcher.search.model import EmbeddingModel

_VIEWS = 1024


@dataclass
class View:
    """What one agent may call."""

    # When a grant runs out.
    until: float
    # How many of the shelf's changes it has taken in.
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
    """Hold `lock` for everything but `embed`."""

    def __init__(self, catalog: Catalog, tenant: str, now: Callable[[], float]) -> None:
        self.lock = threading.Lock()
        self.index = SearchIndex()
        self.releases: dict[str, Release] = {}
        self._catalog, self._tenant, self._now = catalog, tenant, now
        self._policy, self._keys = catalog.policy(tenant), catalog.key_changes
        self._read = 0
        self._changed: list[int] = []
        self._views: dict[str, View] = {}

    @property
    def behind(self) -> bool:
        return self._read < len(self._catalog.changed.get(self._tenant, ()))

    def catch_up(self, deadline: float = math.inf) -> None:
        policy, keys = self._catalog.policy(self._tenant), self._catalog.key_changes
        if policy is not self._policy or keys != self._keys:
            weighed = {
                name for one in (policy, self._policy) for owner in one.domains.values() for name in owner.weights
            }
            self._policy, self._keys, self._views = policy, keys, {}
            for name in weighed & self.releases.keys():
                self._put(self.releases[name])
        while self.behind and time.monotonic() < deadline:
            name = self._catalog.changed[self._tenant][self._read]
            skill = self._catalog.skills[self._tenant][name]
            # With no current release, a sandbox agent or a pinned one may still get one.
            others = (one for one in skill.newest_first() if one.stage not in ("staged", "disabled", "revoked"))
            if (release := skill.current or next(others, None)) is None:
                self.releases.pop(name, None)
            elif release is not self.releases.get(name):
                self._put(release)
            if name in self.index.slots:
                self._changed.append(self.index.slots[name])
            self._read += 1

    def _put(self, release: Release) -> None:
        manifest, card = release.manifest, Card.of(release.manifest)
        if (owner := self._policy.domains.get(manifest.domain)) and manifest.name in owner.weights:
            card = card.model_copy(update={"weight": owner.weights[manifest.name]})
        self.releases[manifest.name] = release
        self._changed.append(self.index.put(card))

    def current(self) -> Mask:
        return np.array([card.name in self.releases for card in self.index.cards], np.bool_)

    def view(self, agent: str) -> View:
        now, view = self._now(), self._views.pop(agent, None)
        if view is None or now >= view.until:
            grants = (grant for owner in self._policy.domains.values() for grant in owner.grants if grant.to == agent)
            ends = (grant.expires_at.timestamp() for grant in grants if grant.expires_at)
            view = View(min((end for end in ends if end > now), default=math.inf))
        self._views[agent] = view
        if len(self._views) > _VIEWS:
            del self._views[next(iter(self._views))]
        if view.seen < len(self._changed):
            view.mask = np.pad(view.mask, (0, len(self.index.cards) - len(view.mask)))
            for slot in set(self._changed[view.seen :]):
                skill = self._catalog.skills[self._tenant][self.index.cards[slot].name]
                view.slots.pop(slot, None)
                if found := rights.default_release(self._catalog, self._policy, agent, skill, now):
                    view.slots[slot] = found[0]
                view.mask[slot] = slot in view.slots
            view.seen, view.domains = len(self._changed), Counter(one.manifest.domain for one in view.slots.values())
        return view

    def embed(self, model: EmbeddingModel, slot: int) -> None:
        card = self.index.cards[slot]
        vector = vector_of(card, model.embed)
        with self.lock:
            self.index.learn(card, vector)
