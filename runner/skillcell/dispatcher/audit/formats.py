"""Events as rows of a CSV file, and as OCSF API Activity."""

from datetime import datetime
from typing import Any

from pydantic_core import to_json

from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.index import is_denial, millis

COLUMNS = (
    *("seq", "time", "type", "actor", "agent", "skill", "version", "domain", "outcome", "rule", "host"),
    *("call_id", "trace_id", "digest", "details"),
)

# OCSF's numbers for its class, category, activities, severities and statuses.
_API_ACTIVITY_CLASS = 6003
_APPLICATION_CATEGORY = 6
_CREATE, _READ, _UPDATE, _DELETE = (1, "Create"), (2, "Read"), (3, "Update"), (4, "Delete")
_OTHER_ACTIVITY = 99
_INFORMATIONAL, _MEDIUM = 1, 3
_SUCCESS, _FAILURE = 1, 2

# An event's activity follows from the last word of its type.
_ACTIVITIES = {
    **dict.fromkeys(("created", "published", "installed", "trusted", "made", "uploaded", "started"), _CREATE),
    **dict.fromkeys(("read", "search", "downloaded"), _READ),
    **dict.fromkeys(("applied", "rotated", "promoted", "restored", "moved", "rolled_back", "deprecated"), _UPDATE),
    **dict.fromkeys(("revoked", "deleted", "erased", "removed", "purged", "withdrawn"), _DELETE),
}
# The fields that `ocsf` gives a place. A `digest` has one only if it is a skill's.
_MAPPED_FIELDS = (
    *("id", "seq", "time", "tenant", "type", "actor", "agent", "skill", "version"),
    *("outcome", "rule", "host", "call_id", "trace_id"),
)


def row(event: Event) -> dict[str, Any]:
    """The event, with the fields that have no column of their own as JSON under `details`."""
    details = {name: value for name, value in event.items() if name not in COLUMNS}
    return {**event, "details": to_json(details).decode()}


def ocsf(event: Event) -> dict[str, Any]:
    """The event in OCSF 1.1.0. The fields that have no place there are under `unmapped`."""
    activity_id, activity_name = _ACTIVITIES.get(event["type"].rpartition(".")[2], (_OTHER_ACTIVITY, event["type"]))
    denied = is_denial(event)
    failed = denied or event.get("outcome") not in (None, "success")
    actor = event.get("actor", "unknown")
    mapped = {*_MAPPED_FIELDS}
    resources = None
    if "skill" in event:
        resources = [_present(type="skill", name=event["skill"], version=event.get("version"), uid=event.get("digest"))]
        mapped.add("digest")
    return _present(
        class_uid=_API_ACTIVITY_CLASS,
        category_uid=_APPLICATION_CATEGORY,
        activity_id=activity_id,
        activity_name=activity_name,
        type_uid=_API_ACTIVITY_CLASS * 100 + activity_id,
        time=millis(datetime.fromisoformat(event["time"])),
        severity_id=_MEDIUM if denied else _INFORMATIONAL,
        status_id=_FAILURE if failed else _SUCCESS,
        status_code=event.get("outcome"),
        status_detail=event.get("rule"),
        metadata=_present(
            version="1.1.0",
            product={"name": "Skillcell", "vendor_name": "Skillcell"},
            uid=event["id"],
            sequence=event["seq"],
            tenant_uid=event["tenant"],
            correlation_uid=event.get("trace_id"),
        ),
        actor={"user": {"name": actor}},
        src_endpoint={"name": event.get("agent") or actor},
        dst_endpoint=_present(name=event.get("host")),
        api=_present(operation=event["type"], request=_present(uid=event.get("call_id"))),
        resources=resources,
        unmapped={name: value for name, value in event.items() if name not in mapped},
    )


def _present(**fields: Any) -> dict[str, Any]:
    """The fields that are neither None nor an empty object."""
    return {name: value for name, value in fields.items() if value not in (None, {})}
