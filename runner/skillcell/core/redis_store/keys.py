"""Every key that Skillcell uses in Redis. Lua scripts see the constants under the same names.

The spellings are part of what is stored, so they do not change. A `_PREFIX` is followed by what its comment says.
"""

# List of the ledger's signed entries until its first compaction. From then on, a string that stops older services.
LEDGER = "sc:ledger"
# Hash of the newest snapshot's signed header, its body, and its offset: the position at which it was made.
LEDGER_SNAPSHOT = "sc:ledger:snapshot"
# List of the signed entries that follow the snapshot.
LEDGER_TAIL = "sc:ledger:tail"
# Hash of the heads of all compacted entries, in chunks, each under its SHA-256.
LEDGER_HEADS = "sc:ledger:heads"
# A short hash of the entry that was appended last.
LEDGER_TIP = "sc:ledger:tip"
# Stream of encrypted audit events that are not in the log yet.
AUDIT_EVENTS = "sc:audit"
# Counter that is written only so that WAIT has a write to confirm.
REPLICATION_BARRIER = "sc:barrier"

# Call id: hash that is the call's record.
CALL_PREFIX = "sc:call:"
# Call id: marks a call whose record left Redis early, so that an admission that is sent again does not run it twice.
ENDED_PREFIX = "sc:ended:"
# Sorted sets of call ids, by the time at which a lease, a wait in the queue or a retry's delay ends.
LEASES = "sc:leases"
DEADLINES = "sc:deadlines"
DELAYED = "sc:delayed"
# Sorted set of the plans that wait for a dispatcher.
READY_PLANS = "sc:plans"
# Tenant: sorted set of its calls that wait for an approver.
APPROVALS_PREFIX = "sc:approvals:"
# Tenant: hash of its quotas, its counts of open and busy calls, and the worker time that it has used.
LOAD_PREFIX = "sc:load:"
# Tenant, then `/agent:skill`: list of the calls that wait in that lane.
LANE_PREFIX = "sc:lane:"
# Tenant: list of its lanes that are not empty, each as `/agent:skill`.
LANES_PREFIX = "sc:lanes:"
# Sorted set of the tenants that have a backlog, by worker time over weight.
WAITING_TENANTS = "sc:waiting"
# The score of the tenant that was served last.
LAST_SERVED_SCORE = "sc:level"
# Hash of what each live worker can hold, and hash of the sum of that and of how much is in use.
WORKERS = "sc:workers"
CAPACITY = "sc:capacity"
# Number of a period of time: hash of the bytes that expire in it, by `tenant/agent`.
EXPIRING_PREFIX = "sc:expiring:"
# Sorted set of the numbers of those periods, by when they end.
EXPIRY_PERIODS = "sc:expiry-periods"
# Keyed hash of an idempotency key: the id of the call that first used it.
IDEMPOTENCY_PREFIX = "sc:once:"
# Keyed hash of a request: its cached envelope.
CACHE_PREFIX = "sc:cache:"
# `tenant/agent/digest`: hash of the circuit breaker's count of crashes, and the end of its pause.
BREAKER_PREFIX = "sc:breaker:"
# Canary id: hash of how its calls and its baseline's have ended.
CANARY_PREFIX = "sc:canary:"
# Random id of a dispatcher: the channel on which it hears that a call has ended.
RESULTS_CHANNEL_PREFIX = "sc:done:"

# RQ's queue, and the list in which RQ keeps an id between a worker's pop and its claim.
RQ_QUEUE_NAME = "skillcell"
RQ_QUEUE = f"rq:queue:{RQ_QUEUE_NAME}"
RQ_DELIVERED = f"{RQ_QUEUE}:intermediate"
# Set of the queues that RQ's tools list.
RQ_QUEUES = "rq:queues"
# Call id: hash that stands for the call in RQ's tools, and holds nothing of it.
RQ_JOB_PREFIX = "rq:job:"

# File id: hash of its tenant, its `tenant/agent`, its size and its encrypted record.
FILE_PREFIX = "sc:file:"
# Sorted set of file ids, by when they expire.
FILE_EXPIRY = "sc:files"
# Hashes of the bytes that files hold, and of how many there are, by `tenant` and by `tenant/agent`.
FILE_BYTES = "sc:file-bytes"
FILE_COUNTS = "sc:file-counts"

# Sorted set of references to large values that no record or event needs, by when they are deleted.
LARGE_VALUE_EXPIRY = "sc:large-values"
# Sorted set of the object stores that services have, each as `dispatcher:id` or `worker:id`, by when that lapses.
OBJECT_STORES = "sc:object-stores"

# Hash of a cookie: the encrypted console session.
SESSION_PREFIX = "sc:session:"
# Token id: list of the keys of its console sessions.
TOKEN_SESSIONS_PREFIX = "sc:sessions:"


def call(call_id: str) -> str:
    return CALL_PREFIX + call_id


def approvals(tenant: str) -> str:
    return APPROVALS_PREFIX + tenant


def load(tenant: str) -> str:
    return LOAD_PREFIX + tenant


def canary(canary_id: str) -> str:
    return CANARY_PREFIX + canary_id
