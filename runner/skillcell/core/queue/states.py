"""The states of a call's record, and the scripts that move it between them.

    admit, if a condition holds it       admit                            admit, if the cache has its result
            │                              │                                          │
            ▼           approve            ▼        feed              claim           ▼
        approval ──────────────────────▶ backlog ────────▶ fed ─────────────▶ running ───▶ done
                                           ▲                                    │    finish
                                           │ reap, after the delay              │ retry
                                           └─────────────── delayed ◀───────────┘

`feed` runs at the end of the other scripts, and moves the next call in fair order into RQ's queue. A plan takes no
worker's slot, so it skips `backlog` and waits as `fed` for a dispatcher.

To end a call that no worker will end, `cancel`, `reject` and `reap` take it from any state but `done`. It becomes
`running` under a new fence, which shuts out whoever held it, and the taker then finishes it or retries it.
"""

from enum import StrEnum


class CallState(StrEnum):
    """Where a call is. The values are stored in Redis and appear in the Lua scripts."""

    AWAITING_APPROVAL = "approval"
    # In its lane of its tenant's backlog.
    BACKLOG = "backlog"
    # In RQ's queue, or popped from it and not claimed yet.
    FED = "fed"
    # Someone holds its lease.
    RUNNING = "running"
    # Waiting to be tried again.
    DELAYED = "delayed"
    DONE = "done"
