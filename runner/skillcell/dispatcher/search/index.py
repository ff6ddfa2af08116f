"""One catalog's index, which blends lexical and semantic relevance. Its owner does the locking."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.lexical import Floats, Lexicon, Mask, grown
from skillcell.dispatcher.search.model import unit

Embed = Callable[[str], Floats]
Method = Literal["lexical", "hybrid"]

# What the best lexical match adds to a cosine.
_LEXICAL = 0.15
# A description counts as this many example queries.
_DESCRIPTION = 2
# Below this confidence a skill does not fit. Unrelated sentences have a cosine of up to about 0.2.
_FITS = {"hybrid": 0.2, "lexical": 0.1}


@dataclass(frozen=True, slots=True)
class Hit:
    card: Card
    relevance: float
    lexical: float
    semantic: float | None
    # Unlike relevance, it does not depend on how well the others did.
    confidence: float
    fits: bool


def vector_of(card: Card, embed: Embed) -> Floats:
    """Its heading is read alone too, so that long parameters do not drown it."""
    described = embed(card.heading)
    if inputs := card.inputs:
        described = unit(described + embed(f"{card.heading} {inputs}"))
    return unit(sum(map(embed, card.queries), described * np.float32(_DESCRIPTION)))


def _indexed(card: Card) -> tuple[object, ...]:
    return card.name, card.purpose, card.parameters, card.queries


class Index:
    def __init__(self) -> None:
        # A name keeps its slot for good, so a mask stays valid as the index grows.
        self.slots: dict[str, int] = {}
        self.cards: list[Card] = []
        # The slots that wait for a vector.
        self.pending: set[int] = set()
        self._lexicon = Lexicon()
        self._vectors: Floats | None = None

    @classmethod
    def of(cls, cards: Iterable[Card], embed: Embed | None) -> "Index":
        index = cls()
        for card in cards:
            index.put(card, embed)
        return index

    def put(self, card: Card, embed: Embed | None = None) -> int:
        slot = self.slots.setdefault(card.name, len(self.cards))
        if slot == len(self.cards) or _indexed(self.cards[slot]) != _indexed(card):
            self._lexicon.put(slot, card)
            self.pending.add(slot)
        self.cards[slot : slot + 1] = [card]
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
        """The most relevant first. Scores are comparable only if every skill has a vector, or none is used."""
        visible = np.ones(len(self.cards), np.bool_) if visible is None else visible
        slots = np.flatnonzero(visible)
        if not len(slots):
            return [], "lexical"
        scores, matched = self._lexicon.scores(query, visible)
        relevance = lexical = scores / (scores.max() or 1)
        confidence, semantic = matched, None
        if vector is not None and self._vectors is not None and not self.waiting(visible):
            # Not `@`, whose BLAS threads would spin on the cores that calls need.
            semantic = np.einsum("ij,j->i", self._vectors[: slots[-1] + 1], vector)
            semantic = np.pad(semantic, (0, len(visible) - len(semantic)))
            relevance = np.maximum(semantic + _LEXICAL * lexical, 0)
            confidence = semantic + _LEXICAL * matched
        method: Method = "lexical" if semantic is None else "hybrid"
        named = self.slots.get(query.strip(), len(visible))
        if named < len(visible) and visible[named]:
            relevance = relevance.copy()
            relevance[named], confidence[named] = max(1.1 * relevance[slots].max(), 1), 1
        hits = [
            Hit(
                self.cards[slot],
                float(relevance[slot]),
                float(lexical[slot]),
                None if semantic is None else float(semantic[slot]),
                float(confidence[slot]),
                bool(confidence[slot] >= _FITS[method]),
            )
            for slot in slots[np.argsort(-relevance[slots], kind="stable")[:count]]
        ]
        return sorted(hits, key=lambda hit: (-hit.relevance, hit.card.name)), method
