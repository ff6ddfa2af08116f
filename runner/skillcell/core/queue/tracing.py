"""W3C trace context. A call's span ids follow from its id, so no service has to tell another which it chose."""

import hashlib


def span_id(call_id: str, name: str) -> str:
    return hashlib.sha256(f"{call_id} {name}".encode()).hexdigest()[:16]


def within_cell(traceparent: str, call_id: str) -> str:
    """The `traceparent` that a skill is given, which makes its own spans children of the call's `run` span."""
    version, trace, _, flags = traceparent.split("-")
    return "-".join((version, trace, span_id(call_id, "run"), flags))
