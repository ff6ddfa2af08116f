"""An audit log with no stack."""

import json

from skillcell.core.events import stream
from skillcell.core.events.types import Details
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.audit.log import AuditLog


def open_log(folder, seed="00" * 32):
    folder.mkdir(exist_ok=True)
    unused = {name: "" for name, field in DispatcherSettings.model_fields.items() if field.is_required()}
    return AuditLog(DispatcherSettings(**unused | {"state": folder, "installation": "here", "audit_key": seed}))


def event(tenant, type, **fields):
    """An event with any fields, as the appender gives one to the log."""
    return json.loads(stream.serialise(tenant, Details(type=type), **fields))
