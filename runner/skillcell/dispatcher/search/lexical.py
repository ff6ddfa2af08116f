"""Lexical search by BM25F. Its statistics are taken at search time, over only the skills that the caller can see."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.terms import terms

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

# The weights of a card's fields: its name, purpose, parameters and example queries.
_WEIGHTS = np.array([2, 1, 0.5, 1], np.float32)
# BM25's usual constants: how soon repeats of a term stop counting, and how much a long field is discounted.
_K1, _B = 1.2, 0.75


def grown(array: Floats, rows: int) -> Floats:
    """The array with room for at least `rows`. It doubles in size, so that adding one row at a time stays cheap."""
    if rows <= len(array):
        return array
    return np.concatenate([array, np.zeros((max(rows, len(array)), *array.shape[1:]), np.float32)])


class Lexicon:
    """An inverted index, from each term to the slots whose cards have it."""

    def __init__(self) -> None:
        # For each term and slot, the term's count in each field. They are bytes, which the garbage collector skips.
        self._postings: dict[str, dict[int, bytes]] = {}
        # The same postings as arrays, made when a term is first searched for.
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
        """Each slot's score, and the share of the query's terms that it matches, where a rare term counts for more."""
        scores, matched = np.zeros((2, len(visible)), np.float32)
        skills = int(visible.sum())
        lengths = self._lengths[: len(visible)]
        seen = lengths[visible]
        # A field's average length is taken over the skills that have that field.
        average = np.maximum(seen.sum(0) / np.maximum(np.count_nonzero(seen, 0), 1), 1).astype(np.float32)
        field_weights = _WEIGHTS / (1 - _B + _B * lengths / average)
        total_idf = 0.0
        for term in sorted(set(terms(query))):
            found = 0
            if term in self._postings:
                slots, counts = self._posting(term)
                found = int(np.count_nonzero(visible[slots]))
            # The inverse document frequency. A term that no skill has counts as much as one that a single skill has.
            idf = math.log(1 + (skills - max(found, 1) + 0.5) / (max(found, 1) + 0.5))
            total_idf += idf
            if found:
                frequency = np.einsum("ij,ij->i", counts, field_weights.take(slots, 0))
                scores[slots] += idf * frequency / (frequency + _K1)
                matched[slots] += idf
        return np.where(visible, scores, np.float32(0)), matched / (total_idf or 1)
