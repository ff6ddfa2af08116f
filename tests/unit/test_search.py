import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.contract import SkillcellError
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.search import decisions, evaluation, overlap, ranking
from skillcell.dispatcher.search import model as models
from skillcell.dispatcher.search.cards import Card
from skillcell.dispatcher.search.cases import Case, read_cards, read_cases
from skillcell.dispatcher.search.index import Hit, SearchIndex
from skillcell.dispatcher.search.service import SearchService
from skillcell.dispatcher.search.terms import terms
from skillcell.publish import source
from tests.support.ledger import policy
from tests.support.stack import write_skill

SHOP = [
    Card(name="order-tracking", description="Look up where a parcel is.", when_not_to_use="Refunds, or zebras."),
    Card(name="refund", description="Pay a customer's money back."),
    Card(name="forecast", description="Tell the weather in a city.", parameters={"properties": {"zipCode": {}}}),
    Card(name="tianqi", description="查询城市的天气预报。"),
    Card(name="kuaidi", description="查询快递包裹的物流状态。"),
]
words = st.lists(st.sampled_from(["parcel", "refund", "city", "tax", "天气", "快递", "the"]), max_size=5).map(" ".join)
cards = st.builds(Card, name=st.sampled_from("abcdef"), description=words, queries=st.lists(words, max_size=2))


@pytest.fixture(scope="module")
def model():
    return models.load(None)


def search(catalog, query, model=None):
    vector = model.embed(query) if model and model.reads(query) else None
    return ranking.rank(SearchIndex.of(catalog, model and model.embed).search(query, vector, 50)[0], {})


def names(ranked):
    return [one.card.name for one in ranked]


def ranked(*entries, usage=None):
    hits = [Hit(Card(name=n, description=n, **more), r, r, None, r, r >= 0.2) for n, r, more in entries]
    return ranking.rank(hits, usage or {})


def test_terms():
    assert terms("Please getHTTPStatus of the cafés") == ["get", "http", "status", "cafe"]
    assert terms("查天气\uff21\uff30\uff29") == ["查", "天", "气", "查天", "天气", "api"]
    assert terms("मौसम 날씨") == ["मौसम", "날", "씨", "날씨"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("my parcels", "order-tracking"),
        ("zip code", "forecast"),
        ("明天天气怎么样", "tianqi"),
        ("我的快递呢", "kuaidi"),
    ],
)
def test_both_methods_find_it(model, query, expected):
    assert [names(search(SHOP, query, one))[0] for one in (None, model)] == [expected] * 2


def test_the_model_finds_what_shares_no_word(model):
    assert ranking.judge(search(SHOP, "will it rain tomorrow"))[0] == "none"
    assert names(search(SHOP, "will it rain tomorrow", model))[0] == "forecast"
    assert ranking.judge(search(SHOP, "prove Fermat's last theorem", model))[0] == "none"


def test_the_model_stays_out_of_scripts_that_it_does_not_know(model):
    texts = ("Où est mon café?", "查询 API 的天气", "где посылка", "123")
    assert [model.reads(text) for text in texts] == [True, False, False, False]


def test_when_not_to_use_attracts_nothing(model):
    bare = [card.model_copy(update={"when_not_to_use": ""}) for card in SHOP]
    scores = [[(one.card.name, one.score) for one in search(catalog, "zebras", model)] for catalog in (SHOP, bare)]
    assert scores[0] == scores[1]


def test_a_folder_without_a_model_is_explained(tmp_path):
    with pytest.raises(SkillcellError, match="cannot be loaded"):
        models.load(str(tmp_path))


@given(st.lists(cards, min_size=1, max_size=12), st.sets(st.sampled_from("abcdef")), words)
def test_history_and_hidden_skills_leave_no_mark_on_scores(history, hidden, query):
    index = SearchIndex()
    for card in history:
        index.put(card)
        index.search(query, None, 9)
    visible = np.array([card.name not in hidden for card in index.cards])
    fresh = SearchIndex.of({card.name: card for card in history if card.name not in hidden}.values(), None)
    assert index.search(query, None, 9, visible) == fresh.search(query, None, 9)


@given(st.text())
def test_any_text_can_be_searched(text):
    assert len(search([*SHOP, Card(name="x", description=text)], text)) == 6


def test_a_late_vector_of_a_replaced_card_is_dropped(model):
    index = SearchIndex.of(SHOP[:1], None)
    index.put(SHOP[0].model_copy(update={"description": "Other words."}))
    index.learn(SHOP[0], model.embed("parcel"))
    assert index.search("parcel", model.embed("parcel"), 1)[1] == "lexical"


@pytest.mark.parametrize(
    ("a", "b", "usage", "verdict"),
    [
        ({}, {"priority": 5}, {}, "match"),
        ({}, {"weight": 1.02}, {}, "match"),
        ({"yields_to": ["b"]}, {}, {}, "match"),
        ({}, {}, {"b": (5000, 1)}, "ambiguous"),
        ({}, {}, {"a": (9, 9000), "b": (9, 1)}, "ambiguous"),
    ],
)
def test_preferences_settle_a_near_tie_and_no_more(a, b, usage, verdict):
    near = ranked(("a", 0.8, a), ("b", 0.799, b), usage=usage)
    assert (names(near), ranking.judge(near)[0]) == (["b", "a"], verdict)
    assert names(ranked(("a", 0.8, a), ("b", 0.5, b), usage=usage)) == ["a", "b"]


def test_no_weight_lifts_what_does_not_fit():
    assert names(ranked(("a", 0.3, {"weight": 0.1}), ("b", 0.1, {"weight": 10}))) == ["a", "b"]


def test_yielding_follows_a_chain_and_survives_a_ring():
    chain = ("a", 0.8, {"yields_to": ["b"]}), ("b", 0.79, {"yields_to": ["c"]})
    assert names(ranked(*chain, ("c", 0.78, {}))) == ["c", "b", "a"]
    assert len(ranked(*chain, ("c", 0.78, {"yields_to": ["a"]}))) == 3


def test_a_query_is_never_scored_against_itself(model):
    catalog = [SHOP[0], SHOP[1].model_copy(update={"queries": ("Parcel, xyzzy!", "plugh one", "plugh two")})]
    cases = [*evaluation.own_cases(catalog), Case(query="parcel xyzzy", expected="refund")]
    for one in (None, model):
        outcomes = evaluation.Evaluator(one).run(catalog, cases)
        assert [outcome.right for outcome in outcomes] == [False, True, True, False]
    assert [(one["got"], one["count"]) for one in evaluation.confusions(outcomes)] == [("order-tracking", 2)]


def test_overlap(model):
    owner = SHOP[1].model_copy(update={"queries": ("money back for broken goods",)})
    thief = Card(name="broken-goods", description="Money back for broken goods.")
    for one in (None, model):
        said = [
            overlap.warnings(new, [owner, SHOP[0]], one, one and one.embed)
            for new in (thief, SHOP[0].model_copy(update={"name": "twin"}), SHOP[2])
        ]
        assert "takes 1 of the queries of refund" in said[0][0]
        assert "overlaps that of order-tracking" in said[1][0]
        assert said[2] == []
    assert overlap.warnings(thief.model_copy(update={"yields_to": ("refund",)}), [owner], None, None) == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_query_files(tmp_path, encoding):
    lines = ["# a note", "a -> b -> one, two", "", "天气 → three", "hello ->", '{"query": "q", "expected": "four"}']
    (tmp_path / "q").write_text("\r\n".join(lines), encoding)
    found = [(case.query, case.expected) for case in read_cases(tmp_path / "q")]
    assert found == [("a -> b", ("one", "two")), ("天气", ("three",)), ("hello", ()), ("q", ("four",))]


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_cases, "a -> b\nno arrow"),
        (read_cases, 'a -> b\n{"query": "q"}'),
        (read_cards, "\n".join(json.dumps({"name": "a", "description": one}) for one in "xy")),
    ],
)
def test_a_bad_line_is_named(tmp_path, read, text):
    (tmp_path / "f").write_text(text)
    with pytest.raises(SkillcellError, match="line 2"):
        read(tmp_path / "f")


@pytest.mark.parametrize("read", [read_cases, read_cards])
def test_a_utf16_file_is_refused_with_its_cause(tmp_path, read):
    (tmp_path / "f").write_text("a -> b", "utf-16")
    with pytest.raises(SkillcellError, match=r"is not UTF-8 text.*Save it as UTF-8"):
        read(tmp_path / "f")


def test_foreign_skills_may_use_the_keys_in_their_own_way(tmp_path):
    odd = {"priority": "high", "queries": {"sql": "select 1"}, "yields_to": [{"a": 1}]}
    skill = source.load(write_skill(tmp_path, "foreign", **odd))
    assert (skill.settings.priority, skill.settings.queries, len(skill.warnings)) == (0, (), 3)
    with pytest.raises(SkillcellError, match="priority"):
        source.load(write_skill(tmp_path, "ours", "def run(args): pass", priority="high"))


@pytest.mark.parametrize(
    ("called", "expected", "cause"),
    [
        ("a", "a", "right"),
        ("a", "z", "recall"),
        ("a", "b", "preference"),
        ("a", "c", "ranking"),
        ("c", "a", "choice"),
        ("z", None, "choice"),
        (None, None, "not_called"),
    ],
)
def test_a_trace_names_the_cause(called, expected, cause):
    common = {"version": "1.0.0", "wording": "w", "score": 1, "lexical": 1}
    shown = [{"name": name, "relevance": fit, **common} for name, fit in zip("abc", (0.5, 0.6, 0.1), strict=True)]
    events = [{"type": "search", "time": "t", "agent": "bot", "method": "lexical", "candidates": shown}]
    events += [{"type": "call.finished", "time": "t", "agent": "other", "call_id": "0", "skill": "c"}]
    events += [{"type": "call.finished", "agent": "bot", "call_id": "1", "skill": called}] * bool(called)
    assert [decisions.diagnose(step, expected).cause for step in decisions.steps(events)] == [cause, "no_search"]


def test_a_query_is_embedded_under_a_lock_of_its_own_tenant_only(monkeypatch):
    catalog = Catalog()
    catalog.apply(policy("shop"))
    catalog.apply(policy("other"))
    service = SearchService(catalog, None, None, lambda: 0, None)
    shop, other = map(service._tenant_index, ("shop", "other"))
    model = SimpleNamespace(reads=bool, embed=lambda _: (shop.model_lock.locked(), other.model_lock.locked()))
    monkeypatch.setattr(SearchService, "model", model)
    assert service._vector(shop, "parcel", shop.current) == (True, False)
