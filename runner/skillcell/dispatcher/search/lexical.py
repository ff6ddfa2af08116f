"""BM25F. Its statistics are taken at search time, over only the skills that the caller can see."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.terms import terms

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

# Name, purpose, parameters and example queries.
_WEIGHTS = np.array([2, 1, 0.5, 1], np.float32)
_K1, _B = 1.2, 0.75


def grown(array: Floats, rows: int) -> Floats:
    """With room for `rows`. It doubles, so that adding one at a time stays cheap."""
    if rows <= len(array):
        return array
    return np.concatenate([array, np.zeros((max(rows, len(array)), *array.shape[1:]), np.float32)])


class Lexicon:
    def __init__(self) -> None:
        # By term and slot, its count in each field as a byte. The garbage collector does not walk these.
        self._postings: dict[str, dict[int, bytes]] = {}
        self._arrays: dict[str, tuple[NDArray[np.intp], Floats]] = {}
        self._terms: dict[int, tuple[str, ...]] = {}
        self._lengths = np.zeros((0, len(_WEIGHTS)), np.float32)

    def put(self, slot: int, card: Card) -> None:
        self.remove(slot)
        fields = [Counter(terms(text)) for text in (card.name, card.purpose, card.inputs, "\n".join(card.queries))]
        self._lengths = grown(self._lengths, slot + 1)
        self._lengths[slot] = [field.total() for field in fields]
        self._terms[slot] = tuple({term for field in fields for term in field})
        for term in self._terms[slot]:
            self._postings.setdefault(term, {})[slot] = bytes([min(field.get(term, 0), 255) for field in fields])
            self._arrays.pop(term, None)

    def remove(self, slot: int) -> None:
        for term in self._terms.pop(slot, ()):
            del self._postings[term][slot]
            self._arrays.pop(term, None)
            if not self._postings[term]:
                del self._postings[term]

    def _posting(self, term: str) -> tuple[NDArray[np.intp], Floats]:
        if term not in self._arrays:
            posting = self._postings[term]
            counts = np.frombuffer(b"".join(posting.values()), np.uint8).reshape(len(posting), -1)
            self._arrays[term] = np.fromiter(posting, np.intp, len(posting)), counts.astype(np.float32)
        return self._arrays[term]

    def scores(self, query: str, visible: Mask) -> tuple[Floats, Floats]:
        """Each slot's score, and the share of the query that it matches, by the rarity of the terms."""
        scores, matched = np.zeros((2, len(visible)), np.float32)
        lengths, count = self._lengths[: len(visible)], int(visible.sum())
        seen = lengths[visible]
        usual = np.maximum(seen.sum(0) / np.maximum(np.count_nonzero(seen, 0), 1), 1).astype(np.float32)
        scale, whole = _WEIGHTS / (1 - _B + _B * lengths / usual), 0.0
        for term in sorted(set(terms(query))):
            found = 0
            if term in self._postings:
                slots, counts = self._posting(term)
                found = int(np.count_nonzero(visible[slots]))
            rarity = math.log(1 + (count - max(found, 1) + 0.5) / (max(found, 1) + 0.5))
            whole += rarity
            if found:
                frequency = np.einsum("ij,ij->i", counts, scale.take(slots, 0))
                scores[slots] += rarity * frequency / (frequency + _K1)
                matched[slots] += rarity
        return scores * visible, matched / (whole or 1)
