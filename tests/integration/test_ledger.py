"""Snapshots and compaction, on a real Redis."""

import hashlib
import itertools
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.contract.admin import Base
from skillcell.contract.names import SYSTEM
from skillcell.core.catalog import entries
from skillcell.core.catalog.entries import Change
from skillcell.core.catalog.state import Catalog
from skillcell.core.crypto import keys as publisher_keys
from skillcell.core.ledger import snapshots
from skillcell.core.ledger.ledger import NOT_CURRENT
from skillcell.core.ledger.store import LedgerStore
from skillcell.core.redis_store import keys
from skillcell.dispatcher.admin import access
from skillcell.dispatcher.search.tenant_index import TenantIndex
from tests.support.ledger import DIGEST, Installation, policy, release, restore, save, stored_bytes, token

ROLLED_BACK = "older or other trust data"
DAMAGED = "damaged or forged"
_databases = itertools.cycle(range(10, 16))


@pytest.fixture
def site(stack, tmp_path):
    """In another database of the stack's Redis, which the stack's own services do not read."""
    login = {"password": stack.settings["redis_password"], "db": next(_databases), "protocol": 2}
    with redis.Redis("127.0.0.1", stack.ports["redis"], **login) as connection:
        yield Installation(connection, tmp_path)
        connection.flushdb()


@pytest.fixture
def compacts_often(monkeypatch):
    monkeypatch.setattr(limits, "LEDGER_TAIL_BYTES", 4 * limits.KB)


def content(catalog):
    """All of a catalog's records. Order counts within a tenant: it decides between two keys, for example."""

    def ordered(value):
        if isinstance(value, dict):
            return [(name, ordered(item)) for name, item in value.items()]
        return (ordered(value.releases), value.promoted) if hasattr(value, "releases") else value

    derived = ("changed", "key_changes", "_trusted")
    tables = {name: table for name, table in vars(catalog).items() if name not in derived}
    return {name: {key: ordered(one) for key, one in table.items() if one} for name, table in tables.items()}


def forgeries(site):
    return [event for event in site.events() if event["type"] == "security.forged_trust"]


def test_the_ledger_stays_small_however_many_changes_are_made(site, compacts_often):
    writer = site.service().change(*(policy(payload_retention_days=days) for days in range(1, 101)))
    assert stored_bytes(site.redis).count(b'"table":"policy"') <= 5
    started = site.service()
    assert started.sync().policies["shop"].payload_retention_days == 100
    assert started.version == writer.version == 100


def test_a_large_snapshot_is_not_written_again_for_a_few_changes(site, compacts_often):
    writer = site.service().change(policy(agents={f"agent-{number}": {} for number in range(2000)}), token("first"))
    header = site.redis.hget(keys.LEDGER_SNAPSHOT, "header")
    writer.change(*(token(f"t{number}") for number in range(20)))
    assert header
    assert site.redis.hget(keys.LEDGER_SNAPSHOT, "header") == header


def test_the_position_rises_with_each_change_and_never_repeats(site, compacts_often):
    writer, store, positions = site.service(), LedgerStore(site.redis), []
    for number in range(20):
        writer.change(token(f"t{number}"))
        positions.append(store.read(0).position)
        assert writer.cursor.startswith(f"{positions[-1]}-")
    assert site.redis.exists(keys.LEDGER_SNAPSHOT)
    assert positions == list(range(1, 21))


def test_a_revocation_is_seen_when_the_list_is_as_long_as_before(site):
    writer = site.service().change(token("a"))
    reader = site.service()
    reader.sync()
    writer.writer.compact()
    writer.change(token("a", revoked=True))
    assert reader.sync().tokens["a"].revoked


def test_no_offset_makes_a_service_that_has_read_nothing_look_current(site):
    site.service("worker").change(token("a")).writer.compact()
    site.redis.hset(keys.LEDGER_SNAPSHOT, "offset", -1)
    assert "a" in site.service("worker").sync().tokens


def test_a_current_service_follows_a_compaction_without_loading_the_snapshot(site, monkeypatch):
    writer = site.service().change(token("a"))
    reader = site.service()
    reader.sync()
    monkeypatch.delattr(snapshots, "load")
    writer.writer.compact()
    writer.change(token("b"))
    assert list(reader.sync().tokens) == ["a", "b"]


def test_a_service_that_is_behind_never_shows_a_partial_catalog(site):
    writer = site.service().change(policy(), *(token(f"t{number}") for number in range(30)), release("last"))
    reader, done = site.service(), threading.Event()
    catalog = reader.sync()

    def watch():
        seen = set()
        while not done.is_set():
            version = reader.version
            seen.add((len(catalog.tokens), bool(catalog.skill("shop", "last")), "shop" in catalog.policies))
            # The data is never older than the version that caches are keyed on.
            assert (catalog.policies["shop"].payload_retention_days or 0) >= version - 32
        return seen

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            for days in range(1, 11):
                writer.change(policy(payload_retention_days=days)).writer.compact()
                assert reader.sync() is catalog
        finally:
            done.set()
    assert watching.result() == {(30, True, True)}
    assert catalog.policies["shop"].payload_retention_days == 10


def test_a_search_index_follows_a_catalog_that_is_replaced(site):
    writer = site.service().change(policy(), release("kept"), release("withdrawn"))
    reader = site.service()
    index = TenantIndex(reader.sync(), "shop", time.time)
    index.catch_up()
    noted = reader.catalog.changed["shop"].latest
    revocation = Change("stage", "shop", "withdrawn", entries.StageChange(version="1.0.0", stage="revoked"))
    writer.change(revocation, release("new")).writer.compact()
    assert reader.sync().changed["shop"].since(noted) == ["withdrawn", "new"]
    index.catch_up()
    assert list(index.releases) == ["kept", "new"]
    assert not index.behind


@pytest.mark.parametrize("floor", range(1, 10))
def test_a_floor_anywhere_in_compacted_history_is_found(site, floor):
    writer = site.service()
    for version in range(1, 10):
        writer.change(token(f"t{version}"))
        if version == floor:
            site.service("worker").sync()
        # The last one is made twice, which leaves a chunk with no heads.
        for _ in range((3, 4, 8, 8).count(version)):
            writer.writer.compact()
    assert len(site.service("worker").sync().tokens) == 9


@pytest.mark.parametrize("further", [0, 1, 5])
def test_a_fork_is_refused_after_it_is_compacted(site, further):
    site.service().change(token("a"))
    before = save(site.redis)
    running = site.service("worker").change(token("a", revoked=True))
    restore(site.redis, before)
    forker = site.service()
    for number in range(further + 1):
        forker.change(token(f"t{number}")).writer.compact()
    forker.change(token("one-more"))
    for service in (running, site.service("worker")):
        with pytest.raises(SkillcellError, match=ROLLED_BACK):
            service.sync()
    assert running.catalog.tokens["a"].revoked


def test_altered_heads_cannot_hide_a_fork(site):
    site.service().change(token("a"))
    before = save(site.redis)
    site.service("worker").change(token("a", revoked=True))
    floor = json.loads((site.settings("worker").state / "ledger-floor.json").read_text())
    restore(site.redis, before)
    site.service().change(token("b"), token("c")).writer.compact()
    ((name, chunk),) = site.redis.hgetall(keys.LEDGER_HEADS).items()
    site.redis.hset(keys.LEDGER_HEADS, name, chunk[:64] + bytes.fromhex(floor["head"]) + chunk[96:])
    with pytest.raises(SkillcellError, match=ROLLED_BACK):
        site.service("worker").sync()


def test_no_mixture_of_old_and_new_parts_brings_back_a_revoked_token(site):
    writer, running = site.service(), site.service("running")
    parts = {"header": set(), "body": set(), "tail": set()}
    steps = [token("a"), None, token("b"), token("a", revoked=True), None, token("c")]
    for step in steps:
        writer.change(step) if step else writer.writer.compact()
        if site.redis.exists(keys.LEDGER_SNAPSHOT):
            parts["header"].add(site.redis.hget(keys.LEDGER_SNAPSHOT, "header"))
            parts["body"].add(site.redis.hget(keys.LEDGER_SNAPSHOT, "body"))
            parts["tail"].add(tuple(site.redis.lrange(keys.LEDGER_TAIL, 0, -1)))
        if step is steps[3]:
            running.sync()
            floor = (site.settings("running").state / "ledger-floor.json").read_text()
    accepted = 0
    tails = {first + second for first in parts["tail"] for second in parts["tail"]}
    for number, (header, body, tail) in enumerate(itertools.product(parts["header"], parts["body"], sorted(tails))):
        site.redis.hset(keys.LEDGER_SNAPSHOT, mapping={"header": header, "body": body, "offset": 100 * number})
        site.redis.delete(keys.LEDGER_TAIL)
        for item in tail:
            site.redis.rpush(keys.LEDGER_TAIL, item)
        (site.settings("running").state / "ledger-floor.json").write_text(floor)
        for service in (site.service("running"), running):
            with suppress(SkillcellError):
                assert service.sync().tokens["a"].revoked
                accepted += 1
    assert 0 < accepted < 2 * number


def test_an_old_snapshot_or_the_list_before_it_is_refused(site):
    writer = site.service("worker").change(token("a"))
    uncompacted = save(site.redis)
    writer.writer.compact()
    old = save(site.redis)
    writer.change(token("a", revoked=True)).writer.compact()
    new = save(site.redis)
    for saved in (uncompacted, old):
        restore(site.redis, saved)
        for service in (writer, site.service("worker")):
            with pytest.raises(SkillcellError, match=ROLLED_BACK):
                service.sync()
    restore(site.redis, new)
    assert writer.sync().tokens["a"].revoked


@pytest.mark.parametrize(
    ("part", "alter"),
    [
        ("body", lambda body: body.replace(b'"revoked":true', b'"revoked":false')),
        ("body", lambda body: body.splitlines(keepends=True)[0]),
        ("body", lambda body: b""),
        ("header", lambda header: header.replace(b'"version":3', b'"version":4')),
        ("header", lambda header: b""),
    ],
)
def test_a_forged_or_truncated_snapshot_is_refused_and_reported_once(site, part, alter):
    writer, reader = site.service().change(token("first")), site.service()
    reader.sync()
    writer.change(token("a"), token("a", revoked=True)).writer.compact()
    real = site.redis.hget(keys.LEDGER_SNAPSHOT, part)
    site.redis.hset(keys.LEDGER_SNAPSHOT, part, alter(real))
    for _ in range(3):
        with pytest.raises(SkillcellError, match=DAMAGED):
            reader.sync()
    assert (list(reader.catalog.tokens), reader.cursor, len(forgeries(site))) == (["first"], NOT_CURRENT, 1)
    site.redis.hset(keys.LEDGER_SNAPSHOT, part, real)
    assert reader.sync().tokens["a"].revoked


def test_forged_items_are_passed_over_reported_once_and_compacted_away(site):
    service = site.service().change(token("a"))
    service.writer.compact()
    header = site.redis.hget(keys.LEDGER_SNAPSHOT, "header")
    forged = [os.urandom(100), header, header[:64] + b"skillcell snapshot\n" + header[64:]]
    site.redis.rpush(keys.LEDGER_TAIL, *forged)
    service.change(token("b"))
    # While the ledger is rolled back, each attempt reads the list from its start.
    newest = site.redis.rpop(keys.LEDGER_TAIL)
    for _ in range(3):
        with pytest.raises(SkillcellError, match=ROLLED_BACK):
            service.sync()
    site.redis.rpush(keys.LEDGER_TAIL, newest)
    service.writer.compact()
    assert list(site.service().sync().tokens) == ["a", "b"]
    assert [event["position"] for event in forgeries(site)] == [1, 2, 3]


def test_dispatchers_that_write_and_compact_at_once_lose_no_change(site, compacts_often):
    def write(name):
        service = site.service()
        for number in range(25):
            service.change(token(f"{name}{number}"))
            if number % 10 == 0:
                service.writer.compact()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))
    assert len(site.service().sync().tokens) == 100
    assert [event["trust"] for event in site.events()] == list(range(1, 101))


def test_an_append_that_is_sent_twice_around_a_compaction_counts_once(site, monkeypatch):
    service, other, append = site.service().change(token("a")), site.service(), LedgerStore.append

    def twice(*arguments):
        monkeypatch.undo()
        append(*arguments)
        other.change(token("c")).writer.compact()
        return append(*arguments)

    monkeypatch.setattr(LedgerStore, "append", twice)
    service.change(token("b"))
    assert (service.version, len(site.events())) == (3, 3)


def test_a_snapshot_that_is_replaced_while_it_is_read_is_no_forgery(site, monkeypatch):
    writer, read = site.service().change(token("a")), LedgerStore.snapshot_body
    writer.writer.compact()

    def late(*arguments):
        monkeypatch.undo()
        writer.change(token("b")).writer.compact()
        return read(*arguments)

    monkeypatch.setattr(LedgerStore, "snapshot_body", late)
    assert (list(site.service().sync().tokens), forgeries(site)) == (["a", "b"], [])


def test_a_compaction_that_a_failover_loses_does_no_harm(site):
    writer = site.service().change(token("a"), token("b"))
    site.service("behind").sync()
    writer.change(token("c"))
    before = save(site.redis)
    writer.writer.compact()
    restore(site.redis, before)
    site.service().change(token("a", revoked=True))
    assert writer.sync().tokens["a"].revoked
    writer.writer.compact()
    assert site.service("behind").sync().tokens["a"].revoked


def test_a_compaction_does_not_overwrite_an_entry_that_took_the_place_of_a_lost_one(site):
    writer = site.service().change(token("a"))
    before = save(site.redis)
    writer.change(token("lost"))
    restore(site.redis, before)
    site.service().change(token("a", revoked=True))
    with pytest.raises(SkillcellError, match=ROLLED_BACK):
        writer.writer.compact()
    assert site.service().sync().tokens["a"].revoked


def test_an_entry_that_took_the_place_of_a_lost_one_is_noticed_at_once(site):
    first = site.service().change(token("a"))
    before = save(site.redis)
    first.change(token("lost"))
    restore(site.redis, before)
    second = site.service().change(token("a", revoked=True))
    # This is what the scripts that admit and claim a call compare.
    assert first.cursor != second.cursor
    for operation in (first.sync, lambda: first.change(token("on-top-of-the-fork"))):
        with pytest.raises(SkillcellError, match=ROLLED_BACK):
            operation()
    assert list(site.service().sync().tokens) == list(second.sync().tokens) == ["a"]


def test_a_compaction_with_no_entries_does_not_overwrite_another_history(site):
    first = site.service().change(token("a"))
    before = save(site.redis)
    first.change(token("lost")).writer.compact()
    restore(site.redis, before)
    site.service().change(token("a", revoked=True)).writer.compact()
    with pytest.raises(SkillcellError, match=ROLLED_BACK):
        first.writer.compact()
    assert site.service().sync().tokens["a"].revoked


def test_a_lost_compaction_of_no_entries_can_be_repeated(site):
    site.service("behind").change(token("a"))
    writer = site.service().change(token("b"), token("c"))
    writer.writer.compact()
    before = save(site.redis)
    writer.writer.compact()
    restore(site.redis, before)
    writer.writer.compact()
    assert list(site.service("behind").sync().tokens) == ["a", "b", "c"]


def test_what_was_applied_before_a_gap_is_not_forgotten_by_a_restart(site):
    writer = site.service().change(token("a"))
    reader = site.service("reader")
    reader.sync()
    before = save(site.redis)
    writer.change(token("a", revoked=True), token("missing"), token("after-the-gap"))
    site.redis.lrem(keys.LEDGER, 1, site.redis.lindex(keys.LEDGER, -2))
    with pytest.raises(SkillcellError, match=ROLLED_BACK):
        reader.sync()
    restore(site.redis, before)
    with pytest.raises(SkillcellError, match=ROLLED_BACK):
        site.service("reader").sync()


def test_the_ledger_can_be_read_while_redis_takes_no_writes(site):
    site.service().change(token("a"))
    site.redis.config_set("min-replicas-to-write", 1)
    try:
        assert list(site.service().sync().tokens) == ["a"]
    finally:
        site.redis.config_set("min-replicas-to-write", 0)


def test_a_change_is_made_even_if_compaction_fails(site, compacts_often):
    site.redis.set(keys.LEDGER_HEADS, "of the wrong type")
    site.service().change(*(token(f"t{number}") for number in range(6)))
    assert not site.redis.exists(keys.LEDGER_SNAPSHOT)
    assert len(site.service().sync().tokens) == 6


def test_an_expired_token_is_dropped_everywhere_after_its_grace(site):
    grace_days = limits.EXPIRED_TOKEN_GRACE_S / 86400
    writer, reader = site.service(), site.service()
    writer.change(token("old", days=-grace_days - 1), token("recent", days=1 - grace_days), token("no", revoked=True))
    reader.sync()
    writer.writer.compact()
    writer.change(token("live"))
    assert b'"old"' not in stored_bytes(site.redis)
    for service in (writer, reader, site.service()):
        assert list(service.sync().tokens) == ["recent", "no", "live"]
        for name, problem in (("old", "not known"), ("recent", "has expired"), ("no", "was revoked")):
            with pytest.raises(SkillcellError, match=problem):
                service.catalog.authenticate(name)


def test_the_first_operators_token_is_never_made_again(site):
    public_key = publisher_keys.public_half(publisher_keys.generate())
    configured = SimpleNamespace(operator_token_hash="first", operator_public_key=public_key)
    service = site.service()
    access.bootstrap(service.writer, configured)
    revoked = service.catalog.tokens["first"].model_copy(update={"revoked": True})
    service.change(token("second", None, days=-100), Change("token", SYSTEM, "first", revoked)).writer.compact()
    restarted = site.service()
    access.bootstrap(restarted.writer, configured)
    assert restarted.catalog.tokens == {"first": revoked}


def test_the_log_of_changed_skills_does_not_grow_with_history():
    catalog = Catalog()
    for _ in range(50):
        catalog.apply(release("one"))
    assert catalog.changed["shop"].since(0) == ["one"]


def test_a_ledger_with_entries_that_were_signed_again_opens_and_compacts(site):
    """Before there were snapshots, this is how a removed tenant's records were taken out."""
    removal = {"table": "tenant", "tenant": "gone", "name": "gone", "value": "removed"}
    head = ""
    for version, change in enumerate((token("theirs", "gone"), token("ours"), removal), 1):
        entry = {"format": 1, "version": version, "previous": head, "changes": [change]}
        head = hashlib.sha256(body := to_json(entry)).hexdigest()
        if version == 1:
            body = to_json(entry | {"head": head, "changes": [removal]})
            site.settings("worker").state.mkdir()
            floor = {"format": 1, "version": 1, "head": head}
            (site.settings("worker").state / "ledger-floor.json").write_text(json.dumps(floor))
        site.redis.rpush(keys.LEDGER, site.root.sign(body) + body)
    site.service().writer.compact()
    catalog = site.service("worker").sync()
    assert (list(catalog.tokens), catalog.tenant_status) == (["ours"], {"gone": "removed"})


@pytest.mark.parametrize(
    "newer",
    [
        lambda entry: entry.update(format=3),
        lambda entry: entry["changes"][1].update(table="issuer"),
        lambda entry: entry["changes"][1]["value"].update(only_from="10.0.0.1"),
    ],
)
def test_what_a_newer_skillcell_wrote_stops_a_service_and_changes_nothing(site, newer):
    entry = json.loads(to_json({"format": 1, "version": 1, "previous": "", "changes": [token("a"), token("b")]}))
    newer(entry)
    site.redis.rpush(keys.LEDGER, site.root.sign(to_json(entry)) + to_json(entry))
    service = site.service()
    with pytest.raises(SkillcellError, match="A newer Skillcell"):
        service.sync()
    assert service.catalog.tokens == {}


def _change(table, tenant, name, version, flag):
    """A change of any table, made of few enough values that changes often meet."""
    now, stage = datetime.now(UTC), "revoked" if flag else "deprecated"
    if table == "policy":
        return policy(tenant, agents={name: {"pins": {name: version}}})
    if table == "token":
        return token(f"{tenant}-{name}", tenant, revoked=flag)
    if table == "release":
        return release(name, version, tenant, plugin="kit" if flag else None)
    if table == "tenant":
        return Change(table, tenant, tenant, "removed" if flag and name == "a" else "suspended")
    if table == "base":
        return Change(table, SYSTEM, name, Base(name=name, digest=DIGEST, python="3.11", platform=tenant))
    if flag and table in ("secret", "canary", "offer"):
        return Change(table, tenant, name, None)
    labels = {"name": name, "version": version}
    records = {
        "key": entries.PublisherKey(id=name, pem=version, revoked=flag),
        "stage": entries.StageChange(version=version, stage=stage, reason=name),
        "current": entries.Promotions(promoted=(version,)),
        "plugin": entries.PluginSkills(names=(name,)),
        "secret": entries.Secret(domain="orders", name=name, hosts=(), set_at=now, sealed="00"),
        "canary": entries.Canary(id=name, tenant=tenant, baseline="1.0.0", started_at=now, **labels),
        "offer": entries.Offer(publisher=tenant, to=(name,), **labels),
    }
    return Change(table, tenant, "other-kit" if table == "plugin" else name, records[table])


_CHOICES = ([*entries.RECORD_TYPES, "tenant", "release", "release"], ["shop", "bank"], "abc", ["1.0.0", "2.0.0"])
_CHANGES = st.builds(_change, *map(st.sampled_from, _CHOICES), st.booleans())


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(_CHANGES, st.sampled_from(["", "", "compact", "read"])), min_size=10, max_size=30))
def test_any_changes_give_the_same_catalog_with_and_without_compaction(site, steps):
    site.redis.flushdb()
    writer, reader, plain = site.service(), site.service(), Catalog()
    for change, then in steps:
        plain.apply(change)
        writer.change(change)
        if then == "compact":
            writer.writer.compact()
        elif then == "read":
            reader.sync()
    for service in (writer, reader, site.service()):
        assert content(service.sync()) == content(plain)
