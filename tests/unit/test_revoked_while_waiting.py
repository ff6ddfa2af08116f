"""What was withdrawn while a request waited no longer counts when its turn comes."""

import asyncio
from types import SimpleNamespace

import pytest
from starlette.requests import Request

from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import PublisherKey, Token
from skillcell.core.catalog.state import Catalog
from skillcell.dispatcher.admin import releasing, slow_work
from skillcell.dispatcher.admin.writer import LedgerWriter
from skillcell.dispatcher.http import auth
from skillcell.dispatcher.http.blocking import threaded
from skillcell.dispatcher.identity import Credentials
from skillcell.dispatcher.traffic.exchange import CURRENT_EXCHANGE, Exchange, Traffic
from skillcell.dispatcher.traffic.holder import Holder
from skillcell.dispatcher.work.own_thread import LedgerSync
from skillcell.dispatcher.work.threads import FairThreads

ADMIN = Token(id="t1", tenant="shop", role="admin", name="ann", expires_at=None)
REVOKED = ADMIN.model_copy(update={"revoked": True})


class LaggingLedger:
    """Its catalog learns of a change to `tokens` only when it is synced."""

    def __init__(self):
        self.catalog, self.tokens = Catalog(), {"hash": ADMIN}
        self.sync()

    def sync(self):
        self.catalog.tokens = dict(self.tokens)

    def commit(self, root, decide, replication):
        self.sync()
        decide(self.catalog)


def test_a_threaded_route_does_not_run_for_a_token_that_was_revoked_while_it_waited(monkeypatch):
    monkeypatch.setattr(auth, "_SYNC_AGAIN_AFTER_S", 0)
    ledger, ran = LaggingLedger(), []

    async def request(revoke):
        exchange = Exchange(Traffic(ledger.catalog, FairThreads(), 10), Holder.of(ADMIN))
        CURRENT_EXCHANGE.set(exchange)

        async def wait_for_room():
            if revoke:
                ledger.tokens["hash"] = REVOKED

        exchange.reserve_response = wait_for_room
        authenticator = auth.Authenticator(ledger, LedgerSync(ledger))
        await authenticator.authenticate(Request({"type": "http"}), Credentials("hash"))
        await threaded(ran.append)(revoke)

    asyncio.run(request(revoke=False))
    with pytest.raises(SkillcellError, match="was revoked"):
        asyncio.run(request(revoke=True))
    assert ran == [False]


@pytest.mark.parametrize(("tokens", "problem"), [({"hash": REVOKED}, "was revoked"), ({}, "is not known")])
def test_a_change_needs_a_token_that_is_valid_in_the_catalog_that_it_is_decided_on(tokens, problem):
    ledger = LaggingLedger()
    writer = LedgerWriter(ledger, SimpleNamespace(), "00" * 32, replication=None)
    assert writer.commit(ADMIN, lambda _: []) == []
    ledger.tokens = tokens
    with pytest.raises(SkillcellError, match=problem):
        writer.commit(ADMIN, lambda _: [])


def test_an_image_is_verified_again_if_its_key_was_narrowed_meanwhile(monkeypatch):
    keys, seen = {"k": PublisherKey(id="k", pem="")}, []

    def verify(ref, image, trusted):
        seen.append(trusted["k"].domains)
        keys["k"] = PublisherKey(id="k", pem="", domains=("other",))
        raise SkillcellError("untrusted_image", "No.")

    monkeypatch.setattr(releasing.images, "fetch_signed_image", lambda *_: None)
    monkeypatch.setattr(releasing.verification, "verify", verify)
    catalog = SimpleNamespace(tenant_for=lambda *_: "shop", trusted_keys=lambda _: dict(keys))
    writer = SimpleNamespace(catalog=catalog, commit=lambda _, decide: slow_work.settle(lambda: decide(catalog), None))
    ref = SimpleNamespace(tenant="shop", repository="", digest="")
    with pytest.raises(SkillcellError):
        releasing.Releaser(writer, None, None, None).publish(ADMIN, [ref], None)
    assert seen == [None, ("other",)]
