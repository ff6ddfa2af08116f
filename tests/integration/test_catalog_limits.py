"""One tenant's share of the catalog and of the ledger."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import redis

from skillcell import limits
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.catalog import entries
from skillcell.core.catalog.entries import Change
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events.types import PolicyApplied
from skillcell.core.redis_store.replication import Replication
from skillcell.dispatcher.admin.limited_writer import ChangePace, ChangeRate, LimitedWriter
from skillcell.dispatcher.admin.writer import Mutation
from tests.support.ledger import Installation, policy, release, token


@pytest.fixture
def site(stack, tmp_path):
    """In another database of the stack's Redis. `change` acts as an admin of the tenant of its change."""
    login = {"password": stack.settings["redis_password"], "db": 9, "protocol": 2}
    with redis.Redis("127.0.0.1", stack.ports["redis"], **login) as connection:
        site = Installation(connection, tmp_path)
        # The acting token is stored outside both tenants, so that it counts towards the limits of neither.
        site.operator = site.service().change(policy(), policy("other"), token("ada", None))
        root, replication = site.root.private_bytes_raw().hex(), Replication(connection, site.settings("writer"))
        writer = LimitedWriter(site.operator, Cipher(site.data_key), root, replication)
        site.change = lambda one: writer.commit(
            token("ada", one.tenant).value, lambda _: [Mutation(one.tenant, PolicyApplied(), [one])]
        )
        yield site
        connection.flushdb()


def key(name, tenant="shop"):
    return Change("key", tenant, name, entries.PublisherKey(id=name, pem=""))


def secret(name, tenant="shop"):
    record = entries.Secret(domain="orders", name=name, hosts=(), set_at=datetime.now(UTC), sealed="")
    return Change("secret", tenant, name, record)


def offer(name, tenant="shop"):
    return Change("offer", tenant, name, entries.Offer(publisher=tenant, name=name, version="1.0.0", to="everyone"))


def stage(to):
    return Change("stage", "shop", "pay", entries.StageChange(version="1.0.0", stage=to))


@pytest.mark.parametrize(
    ("limit", "record"),
    [("LIVE_TOKENS", token), ("KEPT_TOKENS", token), ("PUBLISHER_KEYS", key), ("SECRETS", secret), ("OFFERS", offer)],
)
def test_each_kind_of_record_has_a_limit_for_each_tenant(site, monkeypatch, limit, record):
    monkeypatch.setattr(limits, limit, 2)
    site.change(record("a"))
    site.change(record("b"))
    with pytest.raises(SkillcellError, match=r"has 2 .*may have 2 \(rule catalog-size"):
        site.change(record("c"))
    site.change(record("d", "other"))


def test_history_above_the_size_opens_and_can_shrink_but_not_grow(site):
    site.operator.change(policy(quotas={"catalog_mb": 0.001}), release("a"), release("b"), secret("s"), token("t"))
    assert site.service().sync().record_bytes["shop"] > 0.001 * limits.MB
    with pytest.raises(SkillcellError, match=r"raise quotas\.catalog_mb"):
        site.change(release("c"))
    site.change(token("t", revoked=True))
    site.change(Change("secret", "shop", "s", None))
    assert (site.operator.catalog.tokens["t"].revoked, site.operator.catalog.secrets["shop"]) == (True, {})


def test_the_count_of_bytes_follows_what_is_held_and_not_how_it_came_about():
    busy, fresh = Catalog(), Catalog()
    gone = Change("secret", "shop", "s", None)
    for change in (
        policy(agents={"a": {}}),
        policy(),
        secret("s"),
        gone,
        token("t", days=-9),
        release("a"),
        release("a"),
    ):
        busy.apply(change)
    busy.drop_tokens(datetime.now(UTC))
    for change in (policy(), release("a")):
        fresh.apply(change)
    assert busy.record_bytes["shop"] == fresh.record_bytes["shop"] > 0


def test_past_the_rate_a_tenant_can_only_take_away_and_others_go_on(site, monkeypatch):
    monkeypatch.setattr(limits, "CHANGED_BYTES_PER_S", 1)
    monkeypatch.setattr(limits, "CHANGED_BYTES_BURST", 1000)
    site.change(release("pay"))
    site.change(stage("disabled"))
    for refused in (token("a"), stage("rolled_back"), stage("production")):
        with pytest.raises(SkillcellError, match="rule tenant-changes") as refusal:
            site.change(refused)
        assert (refusal.value.status, refusal.value.error.retry_after_s > 1000) == (429, True)
    site.change(stage("revoked"))
    site.change(token("b", "other"))


def test_a_tenant_pauses_between_its_changes_and_another_does_not_wait_for_it(monkeypatch):
    pace, now, pauses = ChangePace(), [100], []
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=pauses.append)
    monkeypatch.setattr("skillcell.dispatcher.admin.limited_writer.time", clock)
    with pace.turn("shop"), pace.turn("other"):
        now[0] += 0.01
    with pace.turn("shop"):
        assert pauses == [0, 0, pytest.approx(0.03)]


def test_the_rate_drains():
    now = [0]
    rate = ChangeRate(lambda: now[0])
    rate.charge("shop", limits.CHANGED_BYTES_BURST + 9 * limits.CHANGED_BYTES_PER_S)
    with pytest.raises(SkillcellError, match="again in 10 s"):
        rate.check("shop")
    now[0] = 10
    rate.check("shop")


@pytest.mark.parametrize(
    ("what", "part"),
    [
        ("agents", {"agents": {f"a{n}": {} for n in range(limits.POLICY_AGENTS + 1)}}),
        ("domains", {"domains": {f"d{n}": {} for n in range(limits.POLICY_DOMAINS + 1)}}),
        ("grants", {"domains": {"d": {"grants": [{"to": "a", "skills": []}] * (limits.POLICY_GRANTS + 1)}}}),
        ("conditions", {"domains": {"d": {"conditions": [{"skills": ["s"], "then": "deny"}] * 1001}}}),
        ("bytes", {"domains": {"d": {"grants": [{"to": "a", "skills": ["s" * 60] * 20_000}]}}}),
    ],
)
def test_an_admins_policy_has_a_size(tenant, what, part):
    admin = Connection(tenant.stack.url, tenant.token("ada", "admin")["token"])
    with pytest.raises(SkillcellError, match=f"{what}.*and may have .*rule catalog-size"):
        admin.request("POST", "/v1/admin/policies", [{"tenant": tenant.name, "agents": {"a": {}}} | part])


def test_the_dispatcher_holds_an_admin_to_the_tenants_size(tenant):
    admin = Connection(tenant.stack.url, tenant.token("ada", "admin")["token"])
    tenant.apply(quotas={"catalog_mb": 0.001})
    with pytest.raises(SkillcellError, match="rule catalog-size"):
        admin.request("POST", "/v1/admin/tokens", {"role": "agent", "name": "bot"})
