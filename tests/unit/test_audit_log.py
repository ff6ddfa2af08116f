"""The log in a database of its own, with no stack."""

import json
import random
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from skillcell.contract import SkillcellError
from skillcell.contract.audit import Filter
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.proofs import merkle
from skillcell.core.proofs.exports import verify
from skillcell.dispatcher.audit import index
from skillcell.dispatcher.audit.appender import Appender
from skillcell.dispatcher.audit.export import export
from tests.support.audit import event, open_log

START = datetime(2027, 1, 1, tzinfo=UTC)


def filled(folder, count=200, **facts):
    log = open_log(folder)
    for start in range(0, count, 10):
        log.append([(event("t", "noted", n=n, **facts), None) for n in range(start, start + 10)])
    return log


def lines_of(log):
    return b"".join(export(log, "t")).splitlines()


def at(lines, seq):
    return next(number for number, line in enumerate(lines) if line.startswith(b'{"seq":%d,' % seq))


def edit(lines):
    lines[at(lines, 83)] = lines[at(lines, 83)].replace(b"noted", b"other")


def swap(lines):
    a, b = at(lines, 83), at(lines, 84)
    lines[a], lines[b] = lines[b], lines[a]


def swap_and_renumber(lines):
    a = at(lines, 83)
    lines[a : a + 2] = lines[a + 1].replace(b":84,", b":83,", 1), lines[a].replace(b":83,", b":84,", 1)


def edit_with_its_hash(lines):
    edit(lines)
    start, end = at(lines, 70), at(lines, 139) + 1
    hashes = b"".join(map(merkle.leaf_hash, lines[start:end]))
    lines[end] = json.dumps(json.loads(lines[end]) | {"leaves": b64encode(hashes).decode()}).encode()


def cut(lines, count):
    del lines[at(lines, count) :]


SQL = {
    "edit": ["UPDATE entries SET leaf = replace(leaf, 'noted', 'other') WHERE seq = 83"],
    "removal": ["DELETE FROM entries WHERE seq = 83"],
    "reorder": [f"UPDATE entries SET seq = {new} WHERE seq = {old}" for old, new in ((83, -1), (84, 83), (-1, 84))],
    "truncation": ["DELETE FROM entries WHERE seq >= 183"],
    "unsigned": ["DELETE FROM checkpoints"],
    "rollback": ["DELETE FROM entries WHERE seq >= 140", "DELETE FROM checkpoints WHERE size > 140"],
}
IN_FILE = {
    "edit": edit,
    "removal": lambda lines: lines.pop(at(lines, 83)),
    "reorder": swap,
    "truncation": lambda lines: lines.__setitem__(slice(at(lines, 183), -1), []),
    "unsigned": lambda lines: lines.__setitem__(slice(None), [one for one in lines if b'"checkpoint"' not in one]),
    "rollback": lambda lines: cut(lines, 140),
    "renumbered": swap_and_renumber,
    "rehashed": edit_with_its_hash,
    "smuggled": lambda lines: lines.append(lines[-1][:-1] + b',"seq":3,"type":"call.approved"}'),
    "renamed": lambda lines: lines.append(lines[-1].partition(b',"leaves"')[0] + b',"type":"token.revoked"}'),
}
NAMED = {
    "edit": "entry 83 was changed",
    "removal": "entry 83 is missing",
    "reorder": "entry 83 is missing, out of order",
    "truncation": "entry 183 is missing",
    "unsigned": "entry 0 stands before|entries from 0 on",
    "rollback": "entry 140 is missing",
    "renumbered": "entry 83 was changed",
    "rehashed": "among 70 to 139",
    "smuggled": "a checkpoint cannot be read",
    "renamed": "a checkpoint cannot be read",
}


@pytest.mark.parametrize("how", SQL)
def test_tampering_in_the_database_is_detected_and_located(tmp_path, how):
    log = filled(tmp_path)
    kept = verify(lines_of(log), log.signer("t").verifier).checkpoint
    with log.engine.begin() as connection:
        for statement in SQL[how]:
            assert connection.exec_driver_sql(statement).rowcount
    with pytest.raises(SkillcellError, match=NAMED[how]):
        verify(lines_of(log), log.signer("t").verifier, [kept])


@pytest.mark.parametrize("how", IN_FILE)
def test_tampering_in_an_export_is_detected_and_located(tmp_path, how):
    log = filled(tmp_path)
    lines = lines_of(log)
    kept = verify(lines, log.signer("t").verifier).checkpoint
    IN_FILE[how](lines)
    with pytest.raises(SkillcellError, match=NAMED[how]):
        verify(lines, log.signer("t").verifier, [kept])


def test_a_full_rewrite_needs_the_key_and_fails_a_kept_checkpoint(tmp_path):
    log = filled(tmp_path)
    key, kept = log.signer("t").verifier, log.newest("t")[1]
    log.drop("t")
    rewritten = lines_of(filled(tmp_path, 300, innocent=True))
    assert verify(rewritten, key).entries == 300
    with pytest.raises(SkillcellError, match="not those of the kept checkpoint"):
        verify(rewritten, key, [kept])
    forged = open_log(tmp_path / "forger", seed="ff" * 32)
    forged.append([(event("t", "noted"), None)])
    header, *rest = lines_of(forged)
    for claimed in (header, header.replace(b'"]', b'","%b"]' % str(key).encode())):
        with pytest.raises(SkillcellError, match="not signed by this key"):
            verify([claimed, *rest], key)


def test_concurrent_appenders_write_each_event_once(tmp_path):
    logs = [open_log(tmp_path) for _ in range(4)]
    events = [(event("t", "noted"), None) for _ in range(200)]

    def encrypt(log):
        for start in range(0, 200, 5):
            log.append(events[start : start + 10])

    with ThreadPoolExecutor() as pool:
        list(pool.map(encrypt, logs))
    assert verify(lines_of(logs[0]), logs[0].signer("t").verifier).entries == 200


def test_an_event_that_cannot_be_stored_holds_up_no_other_tenant(tmp_path):
    log, deleted = open_log(tmp_path), []
    figures = {"outcome": "success", "latency_ms": 1, "worker_ms": 1, "execution_time_ms": 2**70}
    absurd = event("bad", "call.finished", agent="a", skill="s", version="1.0.0", **figures)
    cipher = Cipher("11" * 32)
    entries = [
        (position, {b"e": cipher.encrypt(json.dumps(one).encode(), "event")})
        for position, one in ((b"1-0", absurd), (b"2-0", event("t", "noted")))
    ]

    def remove(_sha, _keys, arguments):
        deleted.extend(one["position"] for one in json.loads(arguments)["events"])
        return 1

    stream = SimpleNamespace(xrevrange=lambda *_, **__: entries[::-1], xrange=lambda *_, **__: entries, evalsha=remove)
    Appender(stream, cipher, log, SimpleNamespace(barrier=lambda: None), None).flush()
    assert (deleted, log.newest("t")[0]) == (["2-0"], 1)


def test_a_log_verifies_with_each_of_its_keys_and_an_old_one_signs_no_more(tmp_path):
    logs = [filled(tmp_path, 20)]
    for seed in ("11" * 32, "22" * 32):
        assert (logs[-1].hand_over(seed), logs[-1].hand_over(seed)) == (["t"], [])
        with pytest.raises(SkillcellError, match="newer key"):
            logs[-1].append([(event("t", "noted"), None)])
        logs.append(open_log(tmp_path, seed))
        logs[-1].append([(event("t", "noted"), None)])
    found = {verify(lines_of(logs[-1]), log.signer("t").verifier) for log in logs}
    assert [(one.entries, one.key) for one in found] == [(24, str(logs[-1].signer("t").verifier))]


def test_a_query_finds_what_a_scan_does(tmp_path):
    log, draw = open_log(tmp_path), random.Random(9)
    values = {"agent": "ab", "skill": "xyz\0", "outcome": ["success", "forbidden"], "host": ["h.example:443", "i:80"]}
    values["trace_id"] = [letter * 32 for letter in "abc"]

    def some():
        return {name: draw.choice(options) for name, options in values.items() if draw.random() < 0.4}

    def moment(n):
        return START + timedelta(seconds=n + draw.randint(-50, 50))

    events = [event("t", "noted", time=moment(n).isoformat(), **some()) for n in range(index.BLOCK + 900)]
    for start in range(0, len(events), 700):
        log.append([(one, None) for one in events[start : start + 700]] + [(event("u", "noted", **some()), None)])
    for _ in range(60):
        wanted, (since, until) = some(), sorted(moment(draw.randrange(-500, 6000)) for _ in range(2))
        among, backwards = range(draw.randrange(3000), draw.randrange(2000, 6000)), draw.random() < 0.5
        pages = index.find(log.engine, "t", Filter(**wanted, since=since, until=until), among, backwards)
        timely = (n for n, one in enumerate(events) if since <= datetime.fromisoformat(one["time"]) < until)
        expected = [n for n in timely if n in among and wanted.items() <= events[n].items()]
        assert [seq for page in pages for seq, _ in page] == sorted(expected, reverse=backwards)
