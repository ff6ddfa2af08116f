"""An audit log with no stack."""

import json

from skillcell.core import events
from skillcell.core.settings import DispatcherSettings
from skillcell.dispatcher.audit.log import AuditLog


def open_log(folder, seed="00" * 32):
    folder.mkdir(exist_ok=True)
    unused = {name: "" for name, field in DispatcherSettings.model_fields.items() if field.is_required()}
    return AuditLog(DispatcherSettings(**unused | {"state": folder, "installation": "here", "audit_key": seed}))


def event(tenant, type, **facts):
    return json.loads(events.describe(tenant, type, **facts))
