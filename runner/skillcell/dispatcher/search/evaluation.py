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
from skillcell.dispatcher.search.index import SearchIndex
from skillcell.dispatcher.search.model import EmbeddingModel
from skillcell.dispatcher.search.terms import terms


@dataclass(frozen=True)
class QueryResult:
    """What search gave for one test query."""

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
    """The example queries of the skills, as test cases."""
    return [Case(query=query, expected=(card.name,)) for card in cards for query in card.queries if query]


def _key(query: str) -> str:
    """Normalises a query, so that two spellings of one request are equal."""
    return " ".join(terms(query)) or query.casefold().strip()


class Evaluator:
    """Runs test queries against catalogs. It caches embeddings, so that comparing two similar catalogs is cheap."""

    def __init__(self, model: EmbeddingModel | None) -> None:
        self._model = model
        self._embed = cache(model.embed) if model else None

    def run(self, cards: Sequence[Card], cases: Sequence[Case]) -> list[QueryResult]:
        """While a request is scored, it is taken out of every skill that has it as an example."""
        index = SearchIndex.of(cards, self._embed)
        results = []
        owners: dict[str, list[Card]] = {}
        for card in cards:
            for key in set(map(_key, card.queries)):
                owners.setdefault(key, []).append(card)
        for case in cases:
            key = _key(case.query)
            for card in owners.get(key, ()):
                others = tuple(query for query in card.queries if _key(query) != key)
                index.put(card.model_copy(update={"queries": others}), self._embed)
            results.append(self._score(index, case))
            for card in owners.get(key, ()):
                index.put(card, self._embed)
        return results

    def _score(self, index: SearchIndex, case: Case) -> QueryResult:
        query = case.query[: limits.QUERY_CHARS]
        vector = self._embed(query) if self._embed and self._model and self._model.reads(query) else None
        hits, _ = index.search(query, vector, ranking.POOL)
        ranked = ranking.rank(hits, {})
        shown = [one.card.name for one in ranked[: limits.RECALLED_SKILLS] if one.score > 0]
        return QueryResult(case, shown, ranking.judge(ranked)[0], ranked[0].hit.confidence if ranked else 0)


def _share(flags: Sequence[bool]) -> float | None:
    return round(sum(flags) / len(flags), 4) if flags else None


def rates(results: Sequence[QueryResult]) -> dict[str, Any]:
    """`kept` is the share of answerable queries that found a fit, and `rejected` of the others that found none."""
    answerable = [one for one in results if one.case.expected]
    return {
        "queries": len(answerable),
        "hit_at_1": _share([one.hit(1) for one in answerable]),
        "hit_at_10": _share([one.hit(10) for one in answerable]),
        "ambiguous": _share([one.verdict == "ambiguous" for one in answerable]),
        "kept": _share([one.verdict != "none" for one in answerable]),
        "no_skill_queries": len(results) - len(answerable),
        "rejected": _share([one.right for one in results if not one.case.expected]),
    }


def confusions(results: Sequence[QueryResult]) -> list[dict[str, Any]]:
    """The pairs of an expected skill and the wrong one that came first, the most frequent pair first."""
    wrong = [
        (one.case.expected[0], one.shown[0] if one.shown else None, one.case.query)
        for one in results
        if one.case.expected and not one.right
    ]
    examples = {(expected, got): query for expected, got, query in reversed(wrong)}
    return [
        {"expected": expected, "got": got, "count": count, "example": examples[expected, got]}
        for (expected, got), count in Counter(one[:2] for one in wrong).most_common()
    ]


def changes(before: Sequence[QueryResult], after: Sequence[QueryResult]) -> dict[str, Any]:
    pairs = list(zip(before, after, strict=True))
    return {
        "before": rates(before),
        "broken": [new.summary() for old, new in pairs if old.right and not new.right],
        "fixed": [new.summary() for old, new in pairs if new.right and not old.right],
    }
