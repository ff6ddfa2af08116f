"""Runs requests against a catalog, and says how often the right skill comes first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from skillcell import limits
from skillcell.dispatcher.search import ranking
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.cases import Case
from skillcell.dispatcher.search.index import Index
from skillcell.dispatcher.search.model import Model
from skillcell.dispatcher.search.terms import terms


@dataclass(frozen=True)
class Outcome:
    case: Case
    shown: list[str]
    verdict: ranking.Verdict
    confidence: float

    def hit(self, within: int) -> bool:
        return any(name in self.case.expected for name in self.shown[:within])

    @property
    def right(self) -> bool:
        return self.hit(1) if self.case.expected else self.verdict == "none"

    def summary(self) -> dict[str, Any]:
        return {"query": self.case.query, "expected": list(self.case.expected), "got": next(iter(self.shown), None)}


def own_cases(cards: Sequence[Card]) -> list[Case]:
    return [Case(query=query, expected=(card.name,)) for card in cards for query in card.queries if query]


def _key(query: str) -> str:
    """The same for two spellings of one request."""
    return " ".join(terms(query)) or query.casefold().strip()


class Evaluator:
    def __init__(self, model: Model | None) -> None:
        self._model, self._embed = model, cache(model.embed) if model else None

    def run(self, cards: Sequence[Card], cases: Sequence[Case]) -> list[Outcome]:
        """While a request is scored, it is taken out of every skill that has it as an example."""
        index, outcomes = Index.of(cards, self._embed), []
        holders: dict[str, list[Card]] = {}
        for card in cards:
            for key in set(map(_key, card.queries)):
                holders.setdefault(key, []).append(card)
        for case in cases:
            key = _key(case.query)
            for card in holders.get(key, ()):
                others = tuple(query for query in card.queries if _key(query) != key)
                index.put(card.model_copy(update={"queries": others}), self._embed)
            outcomes.append(self._score(index, case))
            for card in holders.get(key, ()):
                index.put(card, self._embed)
        return outcomes

    def _score(self, index: Index, case: Case) -> Outcome:
        query = case.query[: limits.QUERY_CHARS]
        vector = self._embed(query) if self._embed and self._model and self._model.reads(query) else None
        ranked = ranking.rank(index.search(query, vector, ranking.POOL)[0], {})
        shown = [one.card.name for one in ranked[: limits.RECALLED_SKILLS] if one.score > 0]
        return Outcome(case, shown, ranking.judge(ranked)[0], ranked[0].hit.confidence if ranked else 0)


def _share(flags: Sequence[bool]) -> float | None:
    return round(sum(flags) / len(flags), 4) if flags else None


def rates(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    real = [one for one in outcomes if one.case.expected]
    return {
        "queries": len(real),
        "hit_at_1": _share([one.hit(1) for one in real]),
        "hit_at_10": _share([one.hit(10) for one in real]),
        "ambiguous": _share([one.verdict == "ambiguous" for one in real]),
        "kept": _share([one.verdict != "none" for one in real]),
        "no_skill_queries": len(outcomes) - len(real),
        "rejected": _share([one.right for one in outcomes if not one.case.expected]),
    }


def confusions(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    """Which skill came first in the place of which, the most frequent first."""
    wrong = [
        (one.case.expected[0], one.shown[0] if one.shown else None, one.case.query)
        for one in outcomes
        if one.case.expected and not one.right
    ]
    examples = {(expected, got): query for expected, got, query in reversed(wrong)}
    return [
        {"expected": expected, "got": got, "count": count, "example": examples[expected, got]}
        for (expected, got), count in Counter(one[:2] for one in wrong).most_common()
    ]


def changes(before: Sequence[Outcome], after: Sequence[Outcome]) -> dict[str, Any]:
    pairs = list(zip(before, after, strict=True))
    return {
        "before": rates(before),
        "broken": [new.summary() for old, new in pairs if old.right and not new.right],
        "fixed": [new.summary() for old, new in pairs if new.right and not old.right],
    }
