"""The dispatcher's HTTP interface: the routes under /v1, the health checks, and /mcp.

Invariants:
- A route only translates between HTTP and a service. It names each service that it needs as `Inject[ItsClass]`.
- `entrance.py` finds a request's holder before its body is read, and blocking work runs in that holder's threads.
- A route says who may use it by a parameter type from `auth.py`. Only the health checks need no credentials.
- Every route declares its response, and every failure leaves through `errors.py` with the same JSON.
- A stored record is shown through a `RecordView`, so today's input validators never judge older data.
- A list that can grow takes `Paging`. Without `limit` or `cursor`, it is returned whole.

Start with `app.py`, which puts the routes together, and then read `auth.py` and `calls.py`.
"""
