"""What operators watch: Prometheus metrics, OpenTelemetry spans, and the depth of the queue over time.

Invariants:
- A call does no work for monitoring. Metrics and spans are made from its events as they are appended to the audit log.
- Only the dispatcher that appended an event counts it, so the sum over dispatchers counts no event twice.
- No metric or span holds a call's arguments or its result.

Start with `metrics.py`.
"""
