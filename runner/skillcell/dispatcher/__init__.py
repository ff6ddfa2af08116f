"""The dispatcher: the service that authenticates every request and decides what may run. It never runs a skill.

Invariants:
- Only a dispatcher has the keys that sign the ledger and the audit log.
- What it has accepted is in Redis or in the audit database, never only in memory, so several can serve at once.
- No worker imports this package.

    http/         the routes, authentication and errors of the API
    console/      the web console and its sessions
    calls/        the way of one call, from the request to the envelope
    plans/        plans and composite skills, whose steps are calls
    search/       finding the skill for a request
    admin/        changes to the ledger: policies, tokens, keys, secrets, releases and tenants
    audit/        the signed log of events, and the reports that are read from it
    monitoring/   metrics and spans
    traffic/      each tenant's share of the event loop, of the memory for bodies and of the log
    work/         threads and helper processes, shared fairly among tenants
    identity.py   who a request comes from
    services.py   builds the parts and runs their background tasks
    main.py       the entry point

Start with `calls/dispatcher.py`.
"""
