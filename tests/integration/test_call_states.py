"""The diagram in `core/queue/states.py`, arrow by arrow, against a Redis on which nothing else acts."""

import json
import random
from dataclasses import replace

import pytest

from skillcell import limits
from skillcell.contract.names import new_id
from skillcell.core.queue.reaper import end_or_retry
from skillcell.core.queue.states import CallState
from skillcell.core.redis_store import keys

LONG_S = 3600
WAITING_STATES = ["approval", "backlog", "fed", "delayed"]


@pytest.fixture(params=["sent once", "sent twice"])
def queue(request, queue):
    """Every test also runs with each script sent twice, and must leave the queue drained."""
    queue.redis.repeats = request.param == "sent twice"
    yield queue
    queue.assert_drained()


def call_in(queue, state):
    """A call that is in `state` and stays there."""
    if state == "backlog":
        # A call of the same tenant holds its only slot.
        queue.admit(ahead := queue.job(), concurrency=1)
        queue.slot_holder = queue.start(ahead)
        queue.admit(job := queue.job(), concurrency=1)
    else:
        job = queue.accepted(held=state == "approval")
    if state == "delayed":
        queue.records.retry(queue.start(job), LONG_S)
    assert queue.state(job) == state
    return job


def free_the_slot(queue):
    if lease := getattr(queue, "slot_holder", None):
        assert queue.succeed(lease)


def reap_until_ended(queue, job):
    """A reaper that lost its reply holds a lease that it does not know of. The call ends once that runs out too."""
    queue.run_reaper()
    if queue.redis.repeats:
        assert queue.state(job) == "running"
        queue.redis.repeats = False
        queue.expire_lease(job)
        queue.run_reaper()
        queue.redis.repeats = True


# The arrows.


def test_a_call_is_fed_claimed_and_finished(queue):
    job = queue.accepted()
    assert queue.state(job) == "fed"
    assert json.loads(queue.fetch(job).envelope)["status"] == "queued"
    lease = queue.start(job)
    assert (queue.state(job), lease.attempts) == ("running", 1)
    assert json.loads(queue.fetch(job).envelope)["status"] == "running"
    assert queue.records.set_started(lease, started=True)
    assert queue.records.renew([lease]) == []
    assert queue.succeed(lease)
    status = queue.fetch(job)
    assert status.final
    assert json.loads(status.envelope)["result_summary"] == "Done."
    assert queue.history(job) == ["accepted", "finished"]


def test_a_call_waits_in_the_backlog_until_the_one_before_it_is_claimed(queue):
    first, second = queue.accepted(), queue.accepted()
    assert queue.state(second) == "backlog"
    assert queue.claim(second.call_id) is None
    lease = queue.start(first)
    assert queue.state(second) == "fed"
    assert queue.succeed(lease)
    assert queue.succeed(queue.start(second))


def test_a_call_at_its_tenants_cap_is_fed_when_a_slot_is_given_back(queue):
    job = call_in(queue, "backlog")
    free_the_slot(queue)
    assert queue.state(job) == "fed"
    assert queue.succeed(queue.start(job))


def test_a_cached_call_is_done_as_it_is_admitted(queue):
    job = queue.job()
    assert queue.admit(job, cached=True).verdict == "accepted"
    assert json.loads(queue.fetch(job).envelope)["result_summary"] == "From the cache."
    assert queue.history(job) == ["accepted", "finished"]


def test_a_call_decided_on_another_ledger_leaves_no_trace(queue):
    assert queue.admit(queue.job(), cursor="1").verdict == "stale"
    assert queue.snapshot() == {}


def test_a_used_idempotency_key_names_the_first_call_and_admits_no_other(queue):
    first, second = queue.job(), queue.job()
    key = {"idempotency_key": keys.IDEMPOTENCY_PREFIX + "key", "idempotency_s": LONG_S}
    assert queue.admit(first, **key).verdict == "accepted"
    repeat = queue.admit(second, **key)
    assert (repeat.verdict, repeat.first_call_id, queue.state(second)) == ("repeat", first.call_id.encode(), None)
    assert queue.succeed(queue.start(first))


def test_a_held_call_runs_only_once_it_is_approved(queue):
    job = call_in(queue, "approval")
    assert json.loads(queue.fetch(job).envelope)["status"] == "awaiting_approval"
    assert queue.claim(job.call_id) is None
    assert queue.approve(job)
    assert queue.state(job) == "fed"
    assert not queue.approve(job)
    assert queue.reject(job) is None
    assert queue.succeed(queue.start(job))
    assert queue.history(job) == ["accepted", "approved", "finished"]


def test_a_rejected_call_ends_and_can_no_longer_be_approved(queue):
    job = call_in(queue, "approval")
    lease = queue.reject(job)
    assert lease
    assert queue.state(job) == "running"
    assert not queue.approve(job)
    # Whoever rejected it dies before ending it.
    queue.expire_lease(job)
    reap_until_ended(queue, job)
    assert queue.history(job) == ["accepted", "rejected", "finished"]
    assert queue.outcome(job) == "cancelled"


def test_nobody_decides_on_a_held_call_after_its_deadline(queue):
    job = call_in(queue, "approval")
    queue.pass_deadline(job)
    assert not queue.approve(job)
    assert queue.reject(job) is None
    reap_until_ended(queue, job)
    assert queue.history(job) == ["accepted", "finished"]


def test_a_retried_call_is_fed_again_only_after_its_delay(queue):
    job = call_in(queue, "delayed")
    queue.run_reaper()
    assert queue.state(job) == "delayed"
    assert queue.claim(job.call_id) is None
    queue.end_delay(job)
    queue.run_reaper()
    lease = queue.start(job)
    assert lease.attempts == 2
    assert queue.succeed(lease)


def test_a_retried_call_goes_to_the_front_of_its_lane(queue):
    retried = call_in(queue, "delayed")
    fed, later = queue.accepted(), queue.accepted()
    queue.end_delay(retried)
    queue.run_reaper()
    assert queue.state(retried) == "backlog"
    for job in (fed, retried, later):
        assert queue.succeed(queue.start(job))


def test_a_plan_skips_the_backlog_and_takes_no_slot(queue):
    waiting = call_in(queue, "backlog")
    queue.admit(plan := queue.job(plan=True), concurrency=1)
    assert queue.state(plan) == "fed"
    assert not queue.redis.exists(keys.RQ_QUEUE)
    lease = queue.start(plan)
    assert queue.save_progress(lease) == "ours"
    assert queue.succeed(lease)
    free_the_slot(queue)
    assert queue.succeed(queue.start(waiting))


def test_a_cancelled_plan_whose_dispatcher_died_is_resumed_to_cancel_its_steps(queue):
    plan = queue.accepted(plan=True)
    queue.start(plan)
    assert queue.cancel(plan) is None
    queue.expire_lease(plan)
    reap_until_ended(queue, plan)
    queue.end_delay(plan)
    queue.run_reaper()
    lease = queue.start(plan)
    assert queue.save_progress(lease) == "cancelled"
    assert queue.succeed(lease)


@pytest.mark.parametrize("state", WAITING_STATES)
def test_cancel_takes_a_call_that_waits(queue, state):
    job = call_in(queue, state)
    lease = queue.cancel(job)
    assert queue.state(job) == "running"
    assert queue.claim(job.call_id) is None
    end_or_retry(queue.records, lease)
    assert queue.outcome(job) == "cancelled"
    assert queue.history(job) == ["accepted", "cancel_requested", "finished"]
    free_the_slot(queue)


def test_cancel_leaves_a_started_call_to_its_worker(queue):
    job = queue.accepted()
    lease = queue.start(job)
    assert queue.cancel(job) is None
    assert queue.records.renew([lease]) == [lease.fence]
    assert not queue.records.set_started(lease, started=True)
    assert not queue.records.retry(lease, 0)
    assert queue.succeed(lease)


def test_cancel_takes_a_call_from_a_worker_that_has_not_started_it(queue):
    job = queue.accepted()
    workers = queue.start(job)
    queue.records.set_started(workers, started=False)
    takers = queue.cancel(job)
    assert not queue.records.set_started(workers, started=True)
    end_or_retry(queue.records, takers)
    assert queue.outcome(job) == "cancelled"


@pytest.mark.parametrize("state", WAITING_STATES)
def test_the_reaper_ends_a_call_that_waits_past_its_deadline(queue, state):
    job = call_in(queue, state)
    queue.pass_deadline(job)
    reap_until_ended(queue, job)
    assert queue.outcome(job) == ("approval_expired" if state == "approval" else "queue_timeout")
    free_the_slot(queue)


def test_the_reaper_never_runs_a_started_call_again_unless_it_is_idempotent(queue):
    job = queue.accepted()
    queue.start(job)
    queue.run_reaper()
    assert queue.state(job) == "running"
    queue.expire_lease(job)
    reap_until_ended(queue, job)
    assert queue.outcome(job) == "outcome_unknown"


@pytest.mark.parametrize("idempotent", [True, False], ids=["idempotent", "not started"])
def test_the_reaper_retries_a_lost_call_that_is_safe_to_repeat_until_its_attempts_are_used(queue, idempotent):
    job = queue.accepted(idempotent=idempotent)
    for attempt in range(1, limits.ATTEMPTS + 1):
        lease = queue.start(job)
        assert lease.attempts == attempt
        queue.records.set_started(lease, started=idempotent)
        queue.expire_lease(job)
        reap_until_ended(queue, job)
        queue.end_delay(job)
        queue.run_reaper()
    assert queue.outcome(job) == "unavailable"


def test_the_reaper_puts_back_a_call_that_was_popped_and_never_claimed(queue):
    job = queue.accepted()
    queue.deliver()
    assert not queue.redis.exists(keys.RQ_QUEUE)
    queue.run_reaper()
    lease = queue.start(job)
    assert lease.attempts == 1
    assert queue.succeed(lease)


# Fences.


def assert_shut_out(queue, lease):
    before = queue.snapshot()
    assert not queue.records.set_started(lease, started=False)
    assert queue.records.renew([lease]) == [lease.fence]
    assert queue.save_progress(lease) == "lost"
    queue.records.retry(lease, 0)
    assert not queue.succeed(lease)
    assert queue.snapshot() == before


def test_a_stale_fence_changes_nothing_in_any_later_state(queue):
    job = queue.accepted()
    stale = queue.start(job)
    queue.records.retry(stale, LONG_S)
    assert queue.state(job) == "delayed"
    assert_shut_out(queue, stale)
    queue.end_delay(job)
    queue.run_reaper()
    assert queue.state(job) == "fed"
    assert_shut_out(queue, stale)
    current = queue.start(job)
    assert_shut_out(queue, stale)
    assert queue.succeed(current)
    assert_shut_out(queue, stale)


def test_only_one_claim_wins_and_no_other_fence_counts(queue):
    job = queue.accepted()
    lease = queue.start(job)
    assert queue.claim(job.call_id) is None
    assert_shut_out(queue, replace(lease, fence=new_id()))
    assert queue.succeed(lease)


def test_a_mark_that_arrives_late_does_not_undo_a_newer_one(queue):
    job = queue.accepted()
    lease = queue.start(job)
    late = replace(lease)
    queue.records.set_started(lease, started=False)
    queue.records.set_started(lease, started=True)
    assert not queue.records.set_started(late, started=False)
    assert queue.cancel(job) is None
    assert queue.succeed(lease)


def test_nothing_moves_a_call_that_is_done(queue):
    job = call_in(queue, "approval")
    queue.approve(job)
    lease = queue.start(job)
    assert queue.succeed(lease)
    before = queue.snapshot()
    assert queue.records.finish(lease, job.envelope("success", "Another envelope."))
    assert queue.claim(job.call_id) is None
    assert queue.cancel(job) is None
    assert not queue.approve(job)
    assert queue.reject(job) is None
    queue.fetch(job, watch=True)
    queue.run_reaper()
    assert queue.snapshot() == before


def test_a_dispatcher_that_watches_a_call_hears_of_its_end_once(queue):
    job = queue.accepted()
    with queue.redis.pubsub() as subscription:
        subscription.subscribe(queue.submitter.channel)
        assert subscription.get_message(timeout=30)["type"] == "subscribe"
        queue.fetch(job, watch=True)
        queue.fetch(job, watch=True)
        queue.succeed(queue.start(job))
        queue.redis.publish(queue.submitter.channel, b"nothing more")
        first, second = (subscription.get_message(timeout=30)["data"] for _ in range(2))
    assert first.startswith(job.call_id.encode())
    assert second == b"nothing more"


# Random sequences.

TAKE = {(state, "running") for state in WAITING_STATES}
# The diagram: what each operation may do to a call. Any of them may be followed by `feed`.
ARROWS = {
    "admit": {(None, "approval"), (None, "backlog"), (None, "done")},
    "approve": {("approval", "backlog")},
    "claim": {("fed", "running")},
    "finish": {("running", "done")},
    "retry": {("running", "delayed")},
    "end_or_retry": {("running", "done"), ("running", "delayed")},
    "cancel": TAKE,
    "reject": {("approval", "running")},
    "reap": TAKE | {("delayed", "backlog")},
    "deliver": set(),
    "mark": set(),
    "let_time_pass": set(),
}


def in_diagram(operation, before, after):
    if before == after or (before, after) in ARROWS[operation]:
        return True
    return after == "fed" and in_diagram(operation, before, "backlog")


class RandomActors:
    """Dispatchers and workers that act in any order. They keep every lease, so many that they use are stale."""

    def __init__(self, queue, seed):
        self.queue, self.random = queue, random.Random(seed)
        self.jobs, self.leases, self.taken = [], [], []

    def _recent(self, items):
        return self.random.choice(items[-5:])

    def admit(self):
        choice, kind = self.random.choice, self.random.choice(["call", "call", "held", "held", "plan", "cached"])
        job = self.queue.job(
            tenant=choice(["acme", "globex"]),
            agent=choice(["bot", "clerk"]),
            skill=choice(["refund", "track"]),
            held=kind == "held",
            plan=kind == "plan",
            idempotent=choice([True, False]),
        )
        assert self.queue.admit(job, cached=kind == "cached", concurrency=choice([0, 2])).verdict == "accepted"
        self.jobs.append(job)

    def approve(self):
        if (job := self._recent(self.jobs)).approval:
            self.queue.approve(job)

    def reject(self):
        if lease := self.queue.reject(self._recent(self.jobs)):
            self.taken.append(lease)

    def cancel(self):
        if lease := self.queue.cancel(self._recent(self.jobs)):
            self.taken.append(lease)

    def deliver(self):
        self.queue.deliver()

    def claim(self):
        call_id = self.queue.deliver() or self._recent(self.jobs).call_id
        # No worker can know of a call in the backlog. Sent twice, its claim could feed it and then take it.
        if self.states()[call_id] != "backlog" and (lease := self.queue.claim(call_id)):
            self.leases.append(lease)

    def mark(self):
        if self.leases:
            self.queue.records.set_started(self._recent(self.leases), started=self.random.choice([True, False]))

    def finish(self):
        if self.leases:
            self.queue.succeed(self._recent(self.leases))

    def retry(self):
        if self.leases:
            self.queue.records.retry(self._recent(self.leases), LONG_S)

    def end_or_retry(self):
        if self.taken:
            end_or_retry(self.queue.records, self._recent(self.taken))

    def let_time_pass(self):
        event = self.random.choice([self.queue.expire_lease, self.queue.end_delay, self.queue.pass_deadline])
        event(self.random.choice(self.jobs))

    def reap(self):
        unclaimed = self.queue.redis.lrange(keys.RQ_DELIVERED, 0, -1)
        self.taken += self.queue.records.reap(unclaimed, expired_by_ms=2).leases

    def states(self):
        pipeline = self.queue.redis.pipeline()
        for job in self.jobs:
            pipeline.hget(keys.call(job.call_id), "state")
        return {
            job.call_id: CallState(state.decode()) for job, state in zip(self.jobs, pipeline.execute(), strict=True)
        }

    def drain(self):
        """Everyone so far dies, and one healthy worker, approver and reaper take over. No deadline helps them."""
        queue = self.queue
        queue.redis.repeats = False
        for _ in range(limits.ATTEMPTS):
            for job in self.jobs:
                queue.expire_lease(job)
                queue.end_delay(job)
                if job.approval:
                    queue.approve(job)
            queue.run_reaper()
            while call_id := queue.deliver() or next(iter(queue.redis.zrange(keys.READY_PLANS, 0, 0)), b"").decode():
                if lease := queue.claim(call_id):
                    queue.succeed(lease)


@pytest.mark.parametrize("seed", range(8))
def test_random_operations_follow_the_diagram_and_end_each_call_once(queue, seed):
    actors = RandomActors(queue, seed)
    actors.admit()
    before = actors.states()
    for operation in actors.random.choices([*ARROWS, "claim", "let_time_pass"], k=250):
        getattr(actors, operation)()
        after = actors.states()
        for call_id, state in after.items():
            assert in_diagram(operation, before.get(call_id), state), (operation, before.get(call_id), state)
        before = after
    actors.drain()
    assert set(actors.states().values()) == {CallState.DONE}
