"""Whether a new description gets in the way of the skills nearest to it."""

from collections.abc import Sequence

import numpy as np

from skillcell.contract.errors import quote, shorten
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.index import Embed, Index
from skillcell.dispatcher.search.lexical import Mask
from skillcell.dispatcher.search.model import Model
from skillcell.dispatcher.search.terms import terms

NEIGHBOURS = 8
# Of each neighbour's queries; and the most warnings.
_QUERIES, _SHOWN = 10, 3
# Two purposes overlap if they share this much of their terms, or have this cosine.
_SHARED, _ALIKE = 0.7, 0.9


def _with(card: Card, queries: Sequence[str]) -> Card:
    return card.model_copy(update={"queries": tuple(queries)})


def warnings(new: Card, neighbours: Sequence[Card], model: Model | None, embed: Embed | None) -> list[str]:
    """The new description competes with no examples of its own, and a query's owner with its other examples."""
    index = Index.of((_with(card, ()) for card in (*neighbours, new)), embed)
    without = np.arange(len(index.cards)) != index.slots[new.name]

    def takes(query: str, owner: Card) -> bool:
        vector = embed(query) if embed and model and model.reads(query) else None

        def first(visible: Mask | None = None) -> str | None:
            best = index.search(query, vector, 1, visible)[0][0]
            return best.card.name if best.fits else None

        # Most queries end here, with nothing indexed again.
        if first() != new.name:
            return False
        index.put(_with(owner, [other for other in owner.queries[:_QUERIES] if other != query]), embed)
        taken = first() == new.name and first(without) == owner.name
        index.put(_with(owner, ()), embed)
        return taken

    def overlaps(other: Card) -> bool:
        mine, theirs = set(terms(new.purpose)), set(terms(other.purpose))
        if mine and len(mine & theirs) >= _SHARED * len(mine | theirs):
            return True
        if not (embed and model and model.reads(new.purpose) and model.reads(other.purpose)):
            return False
        return float((embed(new.purpose) * embed(other.purpose)).sum()) >= _ALIKE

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
    return (taking + alike)[:_SHOWN]
