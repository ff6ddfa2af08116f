"""Rows of many requests: calls, refusals, fetches, searches and listings."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from benchmarks.neighbours import wire
from benchmarks.neighbours.loads import DatabaseLock, Requests
from benchmarks.neighbours.rows import payloads, skills
from skillcell.limits import PAGE_SKILLS, QUERY_CHARS

_MANY = 200_000
_WORDS = ("order", "invoice", "refund", "parcel", "customer", "price", "stock", "report", "tax", "address", "ledger")


def _text(seed, chars):
    chance = random.Random(seed)
    return " ".join(chance.choice(_WORDS) + chance.choice(("", *_WORDS)) for _ in range(chars // 4))[:chars].strip()


def light_calls(account, token=None):
    return [Requests([wire.call(token or account.new_agent(), skills.work(account), {})], clients=64, count=_MANY)]


def _small_and_large(token, skill):
    return [
        Requests([wire.call(token, skill, {})], clients=32, count=_MANY),
        Requests([wire.call(token, skill, payloads.largest_arguments())], clients=2, count=250),
    ]


def refused_calls(account):
    return _small_and_large(account.new_agent(), "no-such-skill")


def revoked_token(account):
    token = account.new_token()
    account.ask(wire.request("POST", f"/v1/admin/tokens/{token['id']}/revoke", account.admin))
    return _small_and_large(token["token"], skills.work(account))


def fetches_while_locked(account):
    """A call that Redis does not have, whether old or unknown, is looked for in the audit database."""
    token = account.new_agent()
    fetches = [wire.request("GET", f"/v1/calls/{uuid.uuid4().hex}", token) for _ in range(100)]
    database = account.tenant.stack.home.dispatcher / "audit.db"
    return [DatabaseLock(database, seconds=15), Requests(fetches, clients=64, count=_MANY)]


def _publish_catalog(account, size):
    def publish(number):
        fields = {f"field_{n}": {"type": "string", "description": _text(number + n, 100)} for n in range(30)}
        parameters = {"type": "object", "properties": fields}
        code = "def run(args, ctx):\n    return {}"
        account.publish(f"skill-{number}", code, description=_text(number, 500), parameters=parameters)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(publish, range(size)))


def long_searches(account):
    _publish_catalog(account, 25)
    token = account.new_agent()
    queries = (urlencode({"q": _text(seed, QUERY_CHARS)}) for seed in range(500))
    return [Requests([wire.request("GET", f"/v1/skills?{one}", token) for one in queries], clients=32, count=_MANY)]


def large_listings(account):
    _publish_catalog(account, PAGE_SKILLS)
    listing = wire.request("GET", f"/v1/skills?limit={PAGE_SKILLS}", account.new_agent())
    return [Requests([listing], clients=32, count=_MANY)]
