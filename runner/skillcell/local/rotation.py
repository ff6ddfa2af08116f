"""Replaces the seed of the audit logs' keys. Each old key signs a checkpoint that names its successor."""

import json
import os
import secrets

from skillcell.contract import SkillcellError
from skillcell.core import settings
from skillcell.dispatcher.audit.log import AuditLog
from skillcell.home import Home, write_private
from skillcell.local import state


def rotate(home: Home) -> list[str]:
    """Returns the tenants whose logs were handed over. If it is cut short, running it again finishes it."""
    if state.current(home):
        raise SkillcellError("conflict", "The stack runs, and signs with the old key.", "Run `skillcell down` first.")
    if os.environ.get("SKILLCELL_AUDIT_KEY"):
        hint = "Move it to the dispatcher's settings.json, where the new key is written."
        raise SkillcellError("conflict", "SKILLCELL_AUDIT_KEY is set.", hint)
    path = home.dispatcher / settings.FILE
    stored = json.loads(path.read_bytes())
    log = AuditLog(
        settings.DispatcherSettings(**{"redis_url": "", "registry_url": "", **stored}, state=home.dispatcher)
    )
    # The new seed is saved before any log depends on it, so that a second run uses the same one.
    stored.setdefault("next_audit_key", secrets.token_hex(32))
    write_private(path, json.dumps(stored, indent=2))
    tenants = log.hand_over(stored["next_audit_key"])
    stored["audit_key"] = stored.pop("next_audit_key")
    write_private(path, json.dumps(stored, indent=2))
    return tenants
