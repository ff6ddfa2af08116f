"""Orders hits by relevance and preferences, and judges whether one skill fits, several do, or none does."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from skillcell.contract.errors import shorten
from skillcell.contract.listing import Clarification
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.index import Hit

Verdict = Literal["match", "ambiguous", "none"]
# For each skill, the number of its successful calls and their mean time in milliseconds.
Usage = Mapping[str, tuple[int, float]]

# How many of the most relevant skills preferences can reorder.
POOL = 50
# The largest share by which each preference moves a score. They are small, so that a clearly better fit still wins.
_PRIORITY, _USAGE, _COST = 0.05, 0.01, 0.005
# A skill with at least this share of the best score is tied with the best.
_TIE_SHARE = 0.97
# `yields_to` applies only if the other skill has at least this share of the yielding skill's relevance.
_YIELD_SHARE = 0.8
# Multiplies a score to give one that sorts directly below it.
_JUST_BELOW = 0.999
# The most skills that a clarifying question offers.
_OPTIONS = 3


@dataclass(slots=True)
class Ranked:
    """A hit, with its score after preferences."""

    hit: Hit
    score: float

    @property
    def card(self) -> Card:
        return self.hit.card


def _preference_factor(card: Card, usage: Usage) -> float:
    successes, mean_ms = usage.get(card.name, (0, 0))
    # Both grow logarithmically from 0, and reach 1 at 10,000 calls and at 10 seconds a call.
    used, cost = (min(math.log10(1 + amount) / 4, 1) for amount in (successes, mean_ms))
    return card.weight * (1 + _PRIORITY * card.priority / 10 + _USAGE * used - _COST * cost)


def yields(one: Card, other: Card) -> bool:
    """Whether `one` gives way to `other`. If each names the other, neither does."""
    return other.name in one.yields_to and one.name not in other.yields_to


def rank(hits: Sequence[Hit], usage: Usage) -> list[Ranked]:
    """`hits` come most relevant first. Nothing lifts a skill that does not fit over one that does."""
    pool = [Ranked(hit, hit.relevance * _preference_factor(hit.card, usage)) for hit in hits[:POOL]]
    ceiling = min((one.score for one in pool if one.hit.fits), default=math.inf)
    for one in pool:
        if not one.hit.fits:
            one.score = min(one.score, ceiling * _JUST_BELOW)
    named = {one.card.name: one for one in pool if one.hit.fits}
    pairs = [
        (one, other)
        for one in pool
        for other in filter(None, map(named.get, one.card.yields_to))
        if yields(one.card, other.card) and other.hit.relevance >= _YIELD_SHARE * one.hit.relevance
    ]
    # If A yields to B and B to C, lowering B must lower A again. The passes are limited, since a cycle never settles.
    for _ in range(min(len(pairs), POOL)):
        for one, other in pairs:
            one.score = min(one.score, other.score * _JUST_BELOW)
    pool.sort(key=lambda one: -one.score)
    return pool + [Ranked(hit, min(hit.relevance, pool[-1].score)) for hit in hits[POOL:]]


def judge(ranked: Sequence[Ranked]) -> tuple[Verdict, Clarification | None]:
    if not ranked or not ranked[0].hit.fits:
        return "none", None
    best = ranked[0]
    # A weight, a priority or `yields_to` is somebody's decision, so it settles a tie. Usage and cost do not.
    close = [
        one.card
        for one in ranked[:_OPTIONS]
        if one.hit.fits
        and one.score >= _TIE_SHARE * best.score
        and one.card.weight >= best.card.weight
        and one.card.priority >= best.card.priority
        and not any(yields(one.card, other.card) for other in ranked[:_OPTIONS])
    ]
    if len(close) < 2:
        return "match", None
    choices = " or ".join(f"{card.name} ({shorten(' '.join(card.description.split()), 120)})" for card in close)
    return "ambiguous", Clarification(question=f"Which do you mean: {choices}?", options=[card.name for card in close])


def browsing_order(card: Card, usage: Usage) -> tuple[float, int, int, str]:
    """The sort key with no query. Usage counts in powers of ten, so that pages and cached prompts seldom change."""
    return -card.weight, -card.priority, -int(math.log10(usage.get(card.name, (1, 0))[0])), card.name
