"""From relevance to an order and a verdict: preferences, near ties, and whether anything fits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from skillcell.contract.errors import shorten
from skillcell.contract.listing import Clarification
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.index import Hit

Verdict = Literal["match", "ambiguous", "none"]
# By skill: successful calls, and their mean time in ms.
Usage = Mapping[str, tuple[int, float]]

# How many of the most relevant skills preferences can reorder.
POOL = 50
# The most that each moves a score, so that none of them beats a clearly better fit.
_PRIORITY, _USAGE, _COST = 0.05, 0.01, 0.005
# Within this share of the best score, two skills are too close to call; within that one, a skill yields.
_TIE, _YIELD = 0.97, 0.8
_OPTIONS = 3


@dataclass(slots=True)
class Ranked:
    hit: Hit
    score: float

    @property
    def card(self) -> Card:
        return self.hit.card


def _factor(card: Card, usage: Usage) -> float:
    successes, mean_ms = usage.get(card.name, (0, 0))
    # They are full at 10,000 calls, and at 10 seconds a call.
    used, cost = (min(math.log10(1 + amount) / 4, 1) for amount in (successes, mean_ms))
    return card.weight * (1 + _PRIORITY * card.priority / 10 + _USAGE * used - _COST * cost)


def yields(one: Card, other: Card) -> bool:
    return other.name in one.yields_to and one.name not in other.yields_to


def rank(hits: Sequence[Hit], usage: Usage) -> list[Ranked]:
    """`hits` come most relevant first. Nothing lifts a skill that does not fit over one that does."""
    pool = [Ranked(hit, hit.relevance * _factor(hit.card, usage)) for hit in hits[:POOL]]
    ceiling = min((one.score for one in pool if one.hit.fits), default=math.inf)
    for one in pool:
        if not one.hit.fits:
            one.score = min(one.score, ceiling * 0.999)
    named = {one.card.name: one for one in pool if one.hit.fits}
    pairs = [
        (one, other)
        for one in pool
        for other in filter(None, map(named.get, one.card.yields_to))
        if yields(one.card, other.card) and other.hit.relevance >= _YIELD * one.hit.relevance
    ]
    # Repeated, so that a chain settles. A ring never would.
    for _ in range(min(len(pairs), POOL)):
        for one, other in pairs:
            one.score = min(one.score, other.score * 0.999)
    pool.sort(key=lambda one: -one.score)
    return pool + [Ranked(hit, min(hit.relevance, pool[-1].score)) for hit in hits[POOL:]]


def judge(ranked: Sequence[Ranked]) -> tuple[Verdict, Clarification | None]:
    if not ranked or not ranked[0].hit.fits:
        return "none", None
    best = ranked[0]
    # What an admin or an author stated settles a tie. Usage and cost only order it.
    close = [
        one.card
        for one in ranked[:_OPTIONS]
        if one.hit.fits
        and one.score >= _TIE * best.score
        and one.card.weight >= best.card.weight
        and one.card.priority >= best.card.priority
        and not any(yields(one.card, other.card) for other in ranked[:_OPTIONS])
    ]
    if len(close) < 2:
        return "match", None
    choices = " or ".join(f"{card.name} ({shorten(' '.join(card.description.split()), 120)})" for card in close)
    return "ambiguous", Clarification(question=f"Which do you mean: {choices}?", options=[card.name for card in close])


def browsing_order(card: Card, usage: Usage) -> tuple[float, int, int, str]:
    """Usage counts in powers of ten, so that pages and a model's cached prompt seldom change."""
    return -card.weight, -card.priority, -int(math.log10(usage.get(card.name, (1, 0))[0])), card.name
