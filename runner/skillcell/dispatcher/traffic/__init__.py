"""Shares among tenants and agents what requests use in a dispatcher: its event loop, its memory and the audit log.

Invariants:
- Every request has a holder before its body is read, and what it uses counts against that holder and its tenant.
- A holder that takes too much waits in its own line. It is refused only when that line is too long.
- All of it is counted in this dispatcher's memory, so it costs no round trip, and each dispatcher has its own bounds.

    holder.py         whom a request is counted against
    exchange.py       one request with what it holds, and `Traffic`, which lets requests start
    loop_share.py     whose request the event loop starts next
    rates.py          how fast a holder may send requests, and be refused
    buffers.py        the bytes of bodies in memory
    refusals.py       a flood of refusals, as counts in the audit log
    event_budget.py   how much reads and searches may add to the audit log

`http/entrance.py` applies these to each request. Start with `exchange.py`.
"""
