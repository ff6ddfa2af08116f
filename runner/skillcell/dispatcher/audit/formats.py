"""Events as rows of a sheet, and as OCSF API Activity."""

from datetime import datetime
from typing import Any

from pydantic_core import to_json

from skillcell.core.events.types import Event
from skillcell.dispatcher.audit.index import is_denial, millis

COLUMNS = (
    *("seq", "time", "type", "actor", "agent", "skill", "version", "domain", "outcome", "rule", "host"),
    *("call_id", "trace_id", "digest", "details"),
)
_API_ACTIVITY, _APPLICATION = 6003, 6
_CREATE, _READ, _UPDATE, _DELETE, _OTHER = (1, "Create"), (2, "Read"), (3, "Update"), (4, "Delete"), 99
# By the last word of an event's type.
_ACTIVITIES = {
    **dict.fromkeys(("created", "published", "installed", "trusted", "made", "uploaded", "started"), _CREATE),
    **dict.fromkeys(("read", "search", "downloaded"), _READ),
    **dict.fromkeys(("applied", "rotated", "promoted", "restored", "moved", "rolled_back", "deprecated"), _UPDATE),
    **dict.fromkeys(("revoked", "deleted", "erased", "removed", "purged", "withdrawn"), _DELETE),
}


def row(event: Event) -> dict[str, Any]:
    return {**event} | {
        "details": to_json({name: fact for name, fact in event.items() if name not in COLUMNS}).decode()
    }


def ocsf(event: Event) -> dict[str, Any]:
    """Version 1.1.0. What has no place there is under `unmapped`."""
    rest: dict[str, Any] = dict(event)
    denied = is_denial(event)
    kind, tenant, outcome = rest.pop("type"), rest.pop("tenant"), rest.pop("outcome", None)
    activity, name = _ACTIVITIES.get(kind.rpartition(".")[2], (_OTHER, kind))
    failed, actor = denied or outcome not in (None, "success"), rest.pop("actor", "unknown")
    product = {"name": "Skillcell", "vendor_name": "Skillcell"}
    metadata = {"version": "1.1.0", "product": product, "uid": rest.pop("id"), "sequence": rest.pop("seq")}
    resource = _present(type="skill", name=rest.pop("skill", None), version=rest.pop("version", None))
    return _present(
        class_uid=_API_ACTIVITY,
        category_uid=_APPLICATION,
        activity_id=activity,
        activity_name=name,
        type_uid=_API_ACTIVITY * 100 + activity,
        time=millis(datetime.fromisoformat(rest.pop("time"))),
        severity_id=3 if denied else 1,
        status_id=2 if failed else 1,
        status_code=outcome,
        status_detail=rest.pop("rule", None),
        metadata=metadata | _present(tenant_uid=tenant, correlation_uid=rest.pop("trace_id", None)),
        actor={"user": {"name": actor}},
        src_endpoint={"name": rest.pop("agent", None) or actor},
        dst_endpoint=_present(name=rest.pop("host", None)),
        api=_present(operation=kind, request=_present(uid=rest.pop("call_id", None))),
        resources=[resource | _present(uid=rest.pop("digest", None))] if "name" in resource else None,
        unmapped=rest,
    )


def _present(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, {})}
