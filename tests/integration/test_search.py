import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.dispatcher.audit import usage
from skillcell.dispatcher.audit.database import open_database
from tests.support.stack import until

PARCEL = {"description": "Look up where a parcel is.", "queries": ["where is my parcel", "track the lost package"]}


def names(listing):
    return [skill.name for skill in listing.skills]


@pytest.fixture(scope="module")
def shop(stack):
    tenant = stack.tenant("search-shop")
    tenant.publish("tracking", **PARCEL)
    tenant.publish("forecast", description="Tell the weather in a city.")
    tenant.publish("balance", description="Show an account's balance.", domain="finance")
    return tenant


def test_a_caller_finds_only_its_own_and_nobody_else_moves_its_scores(shop, tenant):
    before = shop.client().search("will it rain on my parcel")
    assert (sorted(names(before)), before.total, before.domains) == (["forecast", "tracking"], 2, {"orders": 2})
    assert before.method == "hybrid"
    tenant.publish("rain", description="Rain on a parcel.")
    shop.publish("insurance", description="Rain on a parcel.", domain="finance")
    assert shop.client().search("will it rain on my parcel").skills == before.skills
    assert shop.client().search("prove Fermat's last theorem").verdict == "none"
    with pytest.raises(SkillcellError, match="no skill in a domain"):
        shop.client().search("balance", domain="finance")


def test_search_follows_releases_and_policy(stack, tenant):
    search = tenant.client().search
    assert (search("parcel").verdict, search().total) == ("none", 0)
    for name in ("parcel-a", "parcel-b"):
        tenant.publish(name, description="查询快递包裹的物流状态。")
    tied = search("查询快递")
    assert (tied.verdict, tied.clarify.options, tied.method) == ("ambiguous", ["parcel-a", "parcel-b"], "lexical")
    tenant.publish("parcel-b", description="查询快递包裹的物流状态。", version="1.1.0", priority=9)
    assert (names(search("查询快递")), search("查询快递").verdict) == (["parcel-b", "parcel-a"], "match")
    tenant.apply(domains={"orders": {"weights": {"parcel-a": 2}}, "finance": {}})
    assert names(search("查询快递")) == names(search()) == ["parcel-a", "parcel-b"]
    stack.admin("POST", "releases/parcel-a/1.0.0/revoke", tenant=tenant.name)
    assert names(search("查询快递")) == ["parcel-b"]

    grant = {"to": "clerk", "skills": ["parcel-b"], "expires_at": datetime.now(UTC) + timedelta(hours=1)}
    tenant.apply(domains={"orders": {"grants": [grant]}, "finance": {}})
    assert names(tenant.client("clerk").search("快递")) == ["parcel-b"]
    grant["expires_at"] = datetime.now(UTC) + timedelta(seconds=1)
    tenant.apply(domains={"orders": {"grants": [grant]}, "finance": {}})
    until(lambda: not tenant.client("clerk").search("快递").skills)


def test_a_large_catalog_is_recalled_or_browsed(tenant):
    tenant.apply(agents={"bot": {"domains": ["orders", "finance"]}})
    for number in range(21):
        tenant.publish(f"report-{number:02}", domain="finance" if number < 12 else "orders")
    search = tenant.client().search
    until(lambda: search("report").method == "hybrid")
    assert (len(names(search("report"))), len(names(search("report", domain="finance")))) == (10, 12)
    assert names(search("report", offset=3, limit=4)) == names(search("report"))[3:7]
    assert names(search("report-07"))[0] == "report-07"
    page = search(domain="orders", offset=7)
    assert (names(page), page.domains, page.trace_id) == (
        ["report-19", "report-20"],
        {"finance": 12, "orders": 9},
        None,
    )


def test_a_trace_runs_from_the_request_to_the_outcome(stack, shop, tmp_path):
    trace_id = shop.client().search("where is Ada's parcel").trace_id
    assert shop.client().search("and the weather", trace_id=trace_id).trace_id == trace_id
    call = shop.call("tracking", trace_id=trace_id)
    asked, again = stack.admin("GET", f"audit/traces/{trace_id}", tenant=shop.name)["steps"]
    assert (asked["query"], asked["candidates"][0]["description"]) == ("where is Ada's parcel", PARCEL["description"])
    assert again["calls"] == [{"call_id": call.call_id, "skill": "tracking", "version": "1.0.0", "outcome": "success"}]
    assert "choice: The agent passed over forecast" in stack.cli("trace", trace_id, "--tenant", shop.name).stdout
    assert "Ada" not in json.dumps(shop.events())
    with Connection(stack.url, shop.token("eve", "auditor")["token"]) as auditor:
        assert auditor.request("GET", f"/v1/admin/audit/traces/{trace_id}")["steps"][0]["query"] is None
    engine = open_database(None, stack.home.dispatcher)
    assert usage.used(engine, shop.name)["tracking"][0] == 1
    engine.dispose()

    report = stack.json("eval", "--traces", "--tenant", shop.name, "--save", tmp_path / "set", "--model", "none")
    assert json.loads((tmp_path / "set").read_text()) == {"query": "and the weather", "expected": ["tracking"]}
    assert (report["hit_at_1"], report["confusions"][0]["got"]) == (0, "forecast")

    with closing(sqlite3.connect(stack.home.dispatcher / "audit.db", timeout=30)) as database, database:
        database.execute("DELETE FROM payloads WHERE tenant = ?", [shop.name])
    erased = stack.admin("GET", f"audit/traces/{trace_id}", tenant=shop.name)["steps"][0]
    assert erased == asked | {"query": None}
    assert stack.json("audit", "verify", "--tenant", shop.name)["ok"]


def test_a_description_that_takes_queries_is_caught_before_and_at_publishing(stack, tenant):
    tenant.publish("tracking", **PARCEL)
    thief = {"description": "Track a lost package."}
    report = stack.json("eval", tenant.write("lost", **thief), "--published", "--tenant", tenant.name)
    assert report["changes"]["broken"] == [{"query": "track the lost package", "expected": ["tracking"], "got": "lost"}]
    assert "takes 1 of the queries of tracking" in tenant.release("lost", **thief).warnings[0]
    assert tenant.release("forecast", description="Tell the weather in a city.").warnings == []


def test_eval_needs_no_stack(stack, tmp_path):
    (tmp_path / "tools.jsonl").write_text(json.dumps({"name": "Parcel.find", **PARCEL}))
    (tmp_path / "queries.txt").write_text("my parcel -> Parcel.find\nzebras -> Parcel.find\nsing ->\n")
    options = "--catalog", tmp_path / "tools.jsonl", "--queries", tmp_path / "queries.txt", "--min-hit-at-1", 0.6
    done = stack.cli("eval", *options, "--json", check=False, SKILLCELL_HOME=str(tmp_path), HF_HOME=str(tmp_path))
    report = json.loads(done.stdout)
    assert (done.returncode, report["hit_at_1"], report["hit_at_10"], report["rejected"]) == (1, 0.5, 0.5, 1)
    assert "lexical only" in done.stderr
