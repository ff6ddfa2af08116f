"""The queue of calls with nothing running on it, so that a test plays the dispatcher, the worker and the clock."""

import time
from collections import Counter

import redis
import redis.asyncio
from obstore.store import MemoryStore
from pydantic import SecretStr
from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.names import new_id
from skillcell.core.crypto.cipher import Cipher
from skillcell.core.events import stream
from skillcell.core.events.types import CallAccepted, CallDecided, CallNoted
from skillcell.core.files.large_values import LargeValues
from skillcell.core.queue import scripts
from skillcell.core.queue.job import Hold, Job, PlanJob, SkillJob
from skillcell.core.queue.reaper import Reaper
from skillcell.core.queue.records import Records
from skillcell.core.queue.submitter import Submitter
from skillcell.core.redis_store import keys
from skillcell.core.redis_store.lua import NoArguments
from skillcell.core.redis_store.replication import Replication
from skillcell.core.settings import ServiceSettings
from skillcell.dispatcher.work.threads import FairThreads

INPUT = b'{"args": {}}'
HOUR_MS = 3_600_000


class RepeatingRedis(redis.Redis):
    """While `repeats` is set, each script is sent twice and its first reply is lost, as after a broken connection."""

    repeats = False

    def evalsha(self, *arguments):
        if self.repeats:
            super().evalsha(*arguments)
        return super().evalsha(*arguments)


class Clock:
    """Stands in for the reaper's `time`, so that its grace periods pass without waiting."""

    now = 0.0

    def monotonic(self):
        return self.now


class CallQueue:
    def __init__(self, address, runner, clock):
        self.redis, self.async_redis = RepeatingRedis(**address), redis.asyncio.Redis(**address)
        self.redis.flushall()
        self.cipher, self.run, self._clock = Cipher("11" * 32), runner.run, clock
        settings = ServiceSettings.model_construct(redis_url=SecretStr("redis://"), redis_replicas=0)
        replication = Replication(self.redis, settings)
        self.objects = MemoryStore()
        self.values = LargeValues(self.redis, self.cipher, self.objects)
        self.values.announce_as_dispatcher()
        self.submitter = Submitter(self.async_redis, self.cipher, replication, self.values, FairThreads().run)
        self.records = Records(self.redis, self.cipher, replication, self.values)
        self._reaper = Reaper(self.records)

    def close(self):
        self.run(self.async_redis.aclose())
        self.redis.close()

    # What a dispatcher does.

    def job(self, tenant="acme", agent="bot", skill="refund", held=False, plan=False, idempotent=False):
        now_ms = int(time.time() * 1000)
        fields = {"call_id": new_id(), "tenant": tenant, "agent": agent, "actor": agent, "idempotent": idempotent}
        fields |= {"trust": 0, "accepted_ms": now_ms, "deadline_ms": now_ms + HOUR_MS, "hot_s": 3600}
        if plan:
            return PlanJob(**fields)
        if held:
            fields["approval"] = Hold(rule="size", reason="for its size", until_ms=now_ms + HOUR_MS, queue_ms=HOUR_MS)
        return SkillJob(**fields, kind="function", skill=skill, version="1.0.0", digest="sha256:0", domain="orders")

    def admit(self, job, cached=False, concurrency=0, **changes):
        quota = scripts.Quota(rate_per_s=1_000_000, backlog=1000, concurrency=concurrency)
        arguments = scripts.Admit(
            cursor="0",
            call_id=job.call_id,
            tenant=job.tenant,
            agent=job.agent,
            skill=getattr(job, "skill", None),
            job=job.encrypt(self.cipher),
            input=job.encrypt_input(self.cipher, INPUT),
            input_bytes=len(INPUT),
            event=(event := job.event(self.cipher, CallAccepted())),
            event_bytes=len(event),
            memory_mb=256,
            dry_run=False,
            watcher=self.submitter.channel,
            deadline_ms=job.deadline_ms,
            needs_approval=job.approval is not None,
            plan_steps=7 if job.runs_on_dispatcher else None,
            keep_result_s=job.hot_s,
            tenant_quota=quota,
            agent_quota=quota,
            weight=1,
            skill_concurrency=0,
            max_backlog_bytes=1_000_000,
            max_open_steps=1000,
            free_redis_bytes=10**9,
            log_budget=scripts.LogBudget(bytes_per_ms=1e6, burst_bytes=1e12),
            log_bytes=1000,
            agent_share=limits.AGENT_SHARE,
        )
        if cached:
            envelope = job.envelope("success", "From the cache.")
            arguments.cached_envelope = job.encrypt_envelope(self.cipher, to_json(envelope))
            arguments.finished_event = job.finished_event(self.cipher, envelope, to_json(envelope), job.accepted_ms, 0)
        vars(arguments).update(changes)
        if self.redis.repeats:
            self.run(self.submitter.admit(arguments))
        return self.run(self.submitter.admit(arguments))

    def accepted(self, **traits):
        job = self.job(**traits)
        assert self.admit(job).verdict == "accepted"
        return job

    def fetch(self, job, watch=False):
        return self.run(self.submitter.fetch(job.call_id, watch))

    def _decision(self, job, type):
        return job.event(self.cipher, CallDecided(type=type, approver="ann", token_id=new_id(), rule="size"))

    def approve(self, job):
        approval = job.encrypt_approval(self.cipher, INPUT, job.deadline_ms)
        return self.records.approve(job, approval, job.deadline_ms, self._decision(job, "call.approved"))

    def reject(self, job):
        return self.records.reject(job, self._decision(job, "call.rejected"))

    def cancel(self, job):
        return self.records.cancel(job.call_id, job.event(self.cipher, CallNoted(type="call.cancel_requested")))

    def save_progress(self, lease):
        progress = scripts.SaveProgress(
            call_id=lease.job.call_id,
            fence=lease.fence,
            lease_ms=HOUR_MS,
            blocked_on_approval=False,
            fields=["step:first"],
            values=[b"its envelope"],
        )
        return scripts.SAVE_PROGRESS.run(self.redis, progress)

    def run_reaper(self):
        """Tick once a second, for long enough that none of the reaper's grace periods holds it back."""
        for _ in range(6):
            self._clock.now += 1
            self._reaper.tick()

    # What a worker does.

    def deliver(self):
        call_id = scripts.DELIVER.run(self.redis, NoArguments())
        return call_id and call_id.decode()

    def claim(self, call_id):
        claim = self.records.claim(call_id, Job)
        return claim and claim.lease

    def start(self, job):
        """Take the call that is next in the queue, which must be this one."""
        if not job.runs_on_dispatcher:
            assert self.redis.lindex(keys.RQ_QUEUE, 0) == job.call_id.encode()
            self.deliver()
        return self.claim(job.call_id)

    def start_all(self):
        return [self.claim(call_id) for call_id in iter(self.deliver, None)]

    def succeed(self, lease):
        return self.records.finish(lease, lease.job.envelope("success", "Done."))

    # What time does.

    def expire_lease(self, job):
        self.redis.zadd(keys.LEASES, {job.call_id: 1}, xx=True)

    def end_delay(self, job):
        self.redis.zadd(keys.DELAYED, {job.call_id: 1}, xx=True)

    def pass_deadline(self, job):
        if self.state(job) != "done":
            self.redis.hset(keys.call(job.call_id), "deadline", 1)
            self.redis.zadd(keys.DEADLINES, {job.call_id: 1}, xx=True)

    # What can be seen.

    def state(self, job):
        state = self.redis.hget(keys.call(job.call_id), "state")
        return state and state.decode()

    def events(self):
        entries = self.redis.xrange(keys.AUDIT_EVENTS)
        return [stream.decrypt(self.cipher, fields[stream.FIELD])[0] for _, fields in entries]

    def history(self, job):
        """The types of a call's events, without their `call.` or `plan.`."""
        return [event["type"].partition(".")[2] for event in self.events() if event.get("call_id") == job.call_id]

    def outcome(self, job):
        (outcome,) = (one["outcome"] for one in self.events() if one["call_id"] == job.call_id and "outcome" in one)
        return outcome

    def snapshot(self):
        """All that Redis holds, but for what services register: the queue's name for RQ's tools, and their stores."""
        readers = {
            b"string": self.redis.get,
            b"hash": self.redis.hgetall,
            b"list": lambda key: self.redis.lrange(key, 0, -1),
            b"zset": lambda key: self.redis.zrange(key, 0, -1, withscores=True),
            b"stream": self.redis.xrange,
        }
        stored = set(self.redis.scan_iter(count=1000)) - {keys.RQ_QUEUES.encode(), keys.OBJECT_STORES.encode()}
        return {key: readers[self.redis.type(key)](key) for key in stored}

    def assert_drained(self):
        """Each accepted call has ended exactly once, every count is back at zero, and no list names a call."""
        events = self.events()
        accepted = Counter(event["call_id"] for event in events if event["type"].endswith(".accepted"))
        finished = Counter(event["call_id"] for event in events if event["type"].endswith(".finished"))
        assert accepted == finished == dict.fromkeys(accepted, 1)
        assert not [event for event in events if event["type"].startswith("security.")]
        for key, value in self.snapshot().items():
            if key.decode().startswith((keys.LOAD_PREFIX, keys.CAPACITY)):
                counts = {name: int(n) for name, n in value.items() if name.startswith((b"open", b"busy", b"bytes"))}
                assert not any(counts.values()), counts
            elif key.decode().startswith(keys.CALL_PREFIX):
                assert value[b"state"] == b"done"
            else:
                lasting = (keys.AUDIT_EVENTS, keys.LAST_SERVED_SCORE, keys.IDEMPOTENCY_PREFIX, keys.WORKERS)
                lasting += (keys.EXPIRING_PREFIX, keys.EXPIRY_PERIODS, keys.LARGE_VALUE_EXPIRY, keys.RQ_QUEUES)
                lasting += (keys.ENDED_PREFIX,)
                assert key.decode().startswith(lasting), (key, value)
