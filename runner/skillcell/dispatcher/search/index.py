"""The index of one catalog, which blends lexical and semantic relevance."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.lexical import Floats, Lexicon, Mask, grown
from skillcell.dispatcher.search.model import normalised

Embed = Callable[[str], Floats]
Method = Literal["lexical", "hybrid"]

# Relevance is the cosine of the two embeddings, plus this much for the best lexical match and less for the others.
_LEXICAL_WEIGHT = 0.15
# A description counts as this many example queries.
_DESCRIPTION_WEIGHT = 2
# Below this confidence a skill does not fit. Unrelated sentences have a cosine of up to about 0.2.
_MIN_CONFIDENCE = {"hybrid": 0.2, "lexical": 0.1}


@dataclass(frozen=True, slots=True)
class Hit:
    """How well one skill matches a query, before any preference is applied."""

    card: Card
    relevance: float
    lexical: float
    semantic: float | None
    # Unlike relevance, it does not depend on how well the others did.
    confidence: float
    fits: bool


def vector_of(card: Card, embed: Embed) -> Floats:
    """A skill's embedding. Its heading is also embedded alone, so that long parameters do not outweigh it."""
    described = embed(card.heading)
    if inputs := card.inputs:
        described = normalised(described + embed(f"{card.heading} {inputs}"))
    return normalised(sum(map(embed, card.queries), described * np.float32(_DESCRIPTION_WEIGHT)))


def _indexed(card: Card) -> tuple[object, ...]:
    """The fields whose change means that a card must be indexed again."""
    return card.name, card.purpose, card.parameters, card.queries


class SearchIndex:
    """The terms and embeddings of a catalog's cards. It is not thread-safe, so its owner does the locking."""

    def __init__(self) -> None:
        # A name keeps its slot for good, so a mask stays valid as the index grows.
        self.slots: dict[str, int] = {}
        self.cards: list[Card] = []
        # The slots that wait for a vector.
        self.pending: set[int] = set()
        self._lexicon = Lexicon()
        self._vectors: Floats | None = None

    @classmethod
    def of(cls, cards: Iterable[Card], embed: Embed | None) -> "SearchIndex":
        index = cls()
        for card in cards:
            index.put(card, embed)
        return index

    def put(self, card: Card, embed: Embed | None = None) -> int:
        """Adds or replaces a card, and returns its slot. Without `embed`, its vector is left for `learn`."""
        slot = self.slots.setdefault(card.name, len(self.cards))
        is_new = slot == len(self.cards)
        if is_new or _indexed(self.cards[slot]) != _indexed(card):
            self._lexicon.put(slot, card)
            self.pending.add(slot)
        if is_new:
            self.cards.append(card)
        else:
            self.cards[slot] = card
        if embed and slot in self.pending:
            self.learn(card, vector_of(card, embed))
        return slot

    def learn(self, card: Card, vector: Floats) -> None:
        """Takes a card's vector, unless the card was replaced while that was computed."""
        slot = self.slots[card.name]
        if _indexed(self.cards[slot]) == _indexed(card):
            known = np.zeros((0, len(vector)), np.float32) if self._vectors is None else self._vectors
            self._vectors = grown(known, len(self.cards))
            self._vectors[slot] = vector
            self.pending.discard(slot)

    def waiting(self, visible: Mask) -> list[int]:
        return [slot for slot in self.pending if slot < len(visible) and visible[slot]]

    def search(
        self, query: str, vector: Floats | None, count: int, visible: Mask | None = None
    ) -> tuple[list[Hit], Method]:
        """The best `count` hits among the visible slots, the most relevant first.

        Scores with and without a vector are not comparable. So if any visible skill still lacks one, the whole search
        is lexical.
        """
        visible = np.ones(len(self.cards), np.bool_) if visible is None else visible
        slots = np.flatnonzero(visible)
        if not len(slots):
            return [], "lexical"
        scores, matched = self._lexicon.scores(query, visible)
        relevance = lexical = scores / (scores.max() or 1)
        confidence, semantic = matched, None
        if vector is not None and self._vectors is not None and not self.waiting(visible):
            # This avoids the `@` operator, whose BLAS threads would spin on the cores that calls need.
            semantic = np.einsum("ij,j->i", self._vectors[: slots[-1] + 1], vector)
            semantic = np.pad(semantic, (0, len(visible) - len(semantic)))
            relevance = np.maximum(semantic + _LEXICAL_WEIGHT * lexical, 0)
            confidence = semantic + _LEXICAL_WEIGHT * matched
        method: Method = "lexical" if semantic is None else "hybrid"
        # A query that is exactly a skill's name puts that skill first.
        named = self.slots.get(query.strip())
        if named is not None and named < len(visible) and visible[named]:
            relevance = relevance.copy()
            relevance[named] = max(1.1 * relevance[slots].max(), 1)
            confidence[named] = 1
        hits = [
            Hit(
                self.cards[slot],
                float(relevance[slot]),
                float(lexical[slot]),
                None if semantic is None else float(semantic[slot]),
                float(confidence[slot]),
                bool(confidence[slot] >= _MIN_CONFIDENCE[method]),
            )
            for slot in slots[np.argsort(-relevance[slots], kind="stable")[:count]]
        ]
        return sorted(hits, key=lambda hit: (-hit.relevance, hit.card.name)), method
