"""Warns when a new skill's description would draw requests away from the skills that are most like it."""

from collections.abc import Sequence

import numpy as np

from skillcell.contract.errors import quote, shorten
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.index import Embed, SearchIndex
from skillcell.dispatcher.search.lexical import Mask
from skillcell.dispatcher.search.model import EmbeddingModel
from skillcell.dispatcher.search.terms import terms

NEIGHBOURS = 8
# How many of each neighbour's example queries are tried, and how many warnings are given at most.
_QUERIES = 10
_WARNINGS = 3
# Two purposes overlap if they share this much of their terms, or have this cosine.
_SHARED_TERMS, _ALIKE_COSINE = 0.7, 0.9


def _with_queries(card: Card, queries: Sequence[str]) -> Card:
    return card.model_copy(update={"queries": tuple(queries)})


def warnings(new: Card, neighbours: Sequence[Card], model: EmbeddingModel | None, embed: Embed | None) -> list[str]:
    """Tries each neighbour's example queries against the new description.

    Skills are indexed without their examples, so that descriptions compete. Before a query counts as taken, its owner
    gets its other examples back.
    """
    index = SearchIndex.of((_with_queries(card, ()) for card in (*neighbours, new)), embed)
    all_but_new = np.arange(len(index.cards)) != index.slots[new.name]

    def takes(query: str, owner: Card) -> bool:
        vector = embed(query) if embed and model and model.reads(query) else None

        def first(visible: Mask | None = None) -> str | None:
            hits, _ = index.search(query, vector, 1, visible)
            return hits[0].card.name if hits[0].fits else None

        # Most queries stop at this cheap test, which spares indexing the owner again.
        if first() != new.name:
            return False
        index.put(_with_queries(owner, [other for other in owner.queries[:_QUERIES] if other != query]), embed)
        taken = first() == new.name and first(all_but_new) == owner.name
        index.put(_with_queries(owner, ()), embed)
        return taken

    def overlaps(other: Card) -> bool:
        mine, theirs = set(terms(new.purpose)), set(terms(other.purpose))
        if mine and len(mine & theirs) >= _SHARED_TERMS * len(mine | theirs):
            return True
        if not (embed and model and model.reads(new.purpose) and model.reads(other.purpose)):
            return False
        return float((embed(new.purpose) * embed(other.purpose)).sum()) >= _ALIKE_COSINE

    taking, alike = [], []
    for other in neighbours:
        if other.name in new.yields_to or new.name in other.yields_to:
            continue
        fix = f"Say what sets it apart, or add `yields_to: [{other.name}]`."
        if taken := [query for query in other.queries[:_QUERIES] if takes(query, other)]:
            example = quote(shorten(taken[0], 100))
            taking.append(f"Its description takes {len(taken)} of the queries of {other.name}, as {example}. {fix}")
        elif overlaps(other):
            alike.append(f"Its description overlaps that of {other.name}. {fix}")
    return (taking + alike)[:_WARNINGS]
