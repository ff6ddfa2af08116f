"""Runs work off the event loop, in such a way that no tenant or agent can keep another waiting.

Invariants:
- Work that a request causes runs in a turn of its tenant and agent, never in a pool that is first come, first served.
- A tenant or an agent with nothing running finds a place free. One that uses much CPU time waits in its own line.
- Work that everybody depends on has a thread of its own, which no request can occupy.

    threads.py      `await threads.run(tenant, agent, function, *args)`, in place of `asyncio.to_thread`
    own_thread.py   `OwnThread` for background work, and `await ledger_sync()` in place of `Ledger.sync`
    processes.py    `await helpers.run(tenant, agent, function, *args)`, for work that holds the interpreter's lock
    helper.py       the program of those processes
    spaced_run.py   `SpacedRun`, for work that strangers can ask for
    turns.py        whose turn it is
    budget.py       who has used too much CPU time

`Services` has the one `FairThreads`, `HelperProcesses` and `LedgerSync`. For a token that is not an agent's, pass its
role or its actor as the agent. A thread must not wait for another thread of its tenant, which may be in line behind it.
To check arguments against a schema, use `calls/checker.py`, which knows when that needs a helper process.

Start with `threads.py`.
"""
