"""The bounds on what requests hold in a dispatcher. Time is a number that the tests set."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
import redis

from skillcell import limits
from skillcell.contract import SkillcellError
from skillcell.core.catalog.entries import Token
from skillcell.core.catalog.state import Catalog
from skillcell.core.events.types import CallRefused, RequestRefused
from skillcell.dispatcher.traffic.buffers import BufferBudget, Claim
from skillcell.dispatcher.traffic.exchange import Exchange, Traffic
from skillcell.dispatcher.traffic.holder import STRANGERS, Holder
from skillcell.dispatcher.traffic.loop_share import LoopShare
from skillcell.dispatcher.traffic.rates import RequestRates
from skillcell.dispatcher.traffic.refusals import RefusalCounts
from skillcell.dispatcher.work.spaced_run import SpacedRun

GREEDY, SIBLING, QUIET = Holder("a", "greedy"), Holder("a", "sibling"), Holder("b", "quiet")
FORBIDDEN = CallRefused(type="call.refused", outcome="forbidden", rule="domain")


async def passes(count=10):
    for _ in range(count):
        await asyncio.sleep(0)


def until_refused(attempt):
    """How many attempts succeeded, and the rule that refused the next."""
    for done in range(100_000):
        try:
            attempt()
        except SkillcellError as refusal:
            return done, refusal.error.rule
    raise AssertionError("nothing was refused")


def token(number=0):
    return Token(id=f"t{number}", tenant="a", role="agent", name="bot", expires_at=None)


def test_requests_in_flight_leave_connections_for_other_agents_and_tenants():
    traffic = Traffic(Catalog(), threads=None, connections=3072)
    held, rule = until_refused(lambda: traffic.enter(GREEDY))
    assert (held >= 1000, rule) == (True, "agent-requests")
    traffic.enter(SIBLING)
    agents = iter(range(100_000))
    assert until_refused(lambda: traffic.enter(Holder("a", str(next(agents)))))[1] == "tenant-requests"
    assert until_refused(lambda: traffic.enter(QUIET))[0] > 100


def test_a_request_past_the_rate_waits_and_far_past_it_is_refused_and_only_its_holder():
    rates, waits = RequestRates(Catalog(), clock=lambda: 0), []
    assert until_refused(lambda: waits.append(rates.count_request(GREEDY)))[1] == "agent-rate"
    assert (waits[0], round(waits[-1])) == (0, limits.PACING_S)
    assert rates.count_request(SIBLING) == rates.count_request(QUIET) == 0


def test_many_agents_share_their_tenants_rate():
    rates, agents = RequestRates(Catalog(), clock=lambda: 0), (Holder("a", str(n % 50)) for n in range(10**6))
    waits = [rates.count_request(next(agents)) for _ in range(80_000)]
    assert (waits[-1] > 0, rates.count_request(QUIET)) == (True, 0)


def test_a_retry_loop_waits_for_its_refusals_and_nobody_else_does():
    rates = RequestRates(Catalog(), clock=lambda: 0)
    waits = [rates.count_refusal(GREEDY) for _ in range(5000)]
    assert (waits[0], waits[-1]) == (0, limits.PACING_S)
    assert rates.count_refusal(SIBLING) == rates.count_refusal(QUIET) == 0


def test_a_newcomer_starts_before_the_requests_that_another_has_in_line():
    async def scenario():
        share, started = LoopShare(), []

        async def request(holder):
            await share.wait_for_turn(holder)
            started.append(holder)

        await asyncio.gather(*(request(holder) for holder in [*[GREEDY] * 100, SIBLING, QUIET]))
        return started

    assert set(asyncio.run(scenario())[:3]) == {GREEDY, SIBLING, QUIET}


@pytest.mark.parametrize(
    ("holder", "company", "starts"),
    [(GREEDY, False, True), (GREEDY, True, False), (Holder(STRANGERS, ""), False, False)],
)
def test_only_a_tenant_that_is_alone_may_use_all_of_the_event_loop(holder, company, starts):
    async def scenario():
        time = SimpleNamespace(now=0)
        share = LoopShare(clock=lambda: time.now)
        if company:
            await share.wait_for_turn(QUIET)
        await share.wait_for_turn(holder)
        for _ in range(100):
            time.now += 0.01
            share.charge(holder, 0.009)
        waiting = asyncio.create_task(share.wait_for_turn(holder))
        await share.wait_for_turn(QUIET)
        await passes()
        return waiting.done()

    assert asyncio.run(scenario()) == starts


def test_a_request_is_charged_for_its_steps_and_gives_all_back_when_it_is_cancelled():
    async def scenario():
        traffic = Traffic(Catalog(), threads=None, connections=100)
        exchange = Exchange(traffic, GREEDY)

        async def work():
            await exchange.start(counts_towards_rate=True)
            await exchange.reserve_request(limits.MB)
            await exchange.reserve_response()
            await asyncio.Event().wait()

        async def serve():
            try:
                await exchange.metered(work())
            finally:
                exchange.close()

        def held():
            counts = (
                traffic.tenant_requests,
                traffic.request_bodies.tenant_bytes,
                traffic.response_bodies.tenant_bytes,
            )
            return [count["a"] for count in counts]

        task = asyncio.create_task(serve())
        await passes()
        assert held() == [1, limits.MB, limits.ASSUMED_RESPONSE_BYTES]
        task.cancel()
        await passes()
        assert (task.cancelled(), held(), list(traffic.loop.cpu_s)) == (True, [0, 0, 0], ["a"])

    asyncio.run(scenario())


def test_bodies_past_a_holders_budget_wait_in_order_and_others_do_not():
    async def scenario():
        budget, size = BufferBudget(), 8 * limits.MB
        fitting = limits.AGENT_BUFFER_BYTES // size
        claims = [Claim(GREEDY) for _ in range(fitting + limits.WAITING_BODIES)] + [Claim(SIBLING), Claim(QUIET)]
        tasks = [asyncio.create_task(budget.reserve(claim, size)) for claim in claims]
        await passes()
        assert Counter(claim.holder for claim in claims if claim.size) == {GREEDY: fitting, SIBLING: 1, QUIET: 1}
        assert until_refused(lambda: budget.refuse_if_line_is_long(GREEDY)) == (0, "agent-buffers")
        tasks[fitting].cancel()
        budget.resize(claims[0], 0)
        assert [claim.size for claim in claims[fitting : fitting + 3]] == [0, size, 0]

    asyncio.run(scenario())


def test_more_agents_do_not_earn_a_tenant_more_memory():
    async def scenario():
        budget = BufferBudget()
        claims = [Claim(Holder("a", str(number))) for number in range(100)] + [Claim(QUIET)]
        tasks = [asyncio.create_task(budget.reserve(claim, 8 * limits.MB)) for claim in claims]
        await passes()
        assert (budget.tenant_bytes["a"], tasks[-1].done()) == (2 * limits.TENANT_BUFFER_BYTES, True)

    asyncio.run(scenario())


def test_strangers_share_one_read_that_began_after_they_asked():
    async def scenario():
        reads = []

        async def read():
            reads.append(None)

        spaced = SpacedRun(read, every_s=0.01)
        for expected in (1, 2):
            await asyncio.gather(*(spaced() for _ in range(100)))
            assert len(reads) == expected

    asyncio.run(scenario())


class Events:
    def __init__(self):
        self.recorded, self.away = [], False

    def record(self, tenant, details, **subject):
        if self.away:
            raise redis.ConnectionError
        self.recorded.append(details)


def refuse(counts, refusals):
    """Returns how many got an event of their own."""
    logged = 0
    for by, refusal in refusals:
        if counts.may_log("a", by, refusal):
            logged += 1
        else:
            counts.count("a", by, refusal)
    return logged


def test_refusals_past_the_first_become_one_count_which_outlasts_an_outage():
    events = Events()
    counts = RefusalCounts(events, clock=lambda: 0)
    paths = [(token(), RequestRefused(request=f"GET /{n}", outcome="not_found", rule=None)) for n in range(1000)]
    logged = refuse(counts, paths)
    assert (logged, refuse(counts, [(token(), FORBIDDEN)])) == (limits.REFUSAL_EVENTS_PER_MINUTE, 1)
    events.away = True
    with pytest.raises(redis.ConnectionError):
        counts.flush()
    events.away = False
    counts.flush()
    counts.flush()
    assert [event.count for event in events.recorded] == [1000 - logged]


def test_more_tokens_do_not_earn_a_tenant_more_events():
    events = Events()
    counts = RefusalCounts(events, clock=lambda: 0)
    logged = refuse(counts, [(token(number), FORBIDDEN) for number in range(5000)])
    counts.flush()
    assert (logged, len(events.recorded)) == (limits.TENANT_REFUSAL_EVENTS_PER_MINUTE, limits.COUNTED_REFUSAL_KINDS + 1)
    assert logged + sum(event.count for event in events.recorded) == 5000
