import sqlite3
from contextlib import closing

import pytest

from skillcell.contract import SkillcellError
from tests.support.ledger import stored_bytes
from tests.support.stack import Stack


def test_a_removed_tenant_leaves_only_its_export(tmp_path):
    with Stack(tmp_path / "home").running() as stack:
        held = {"conditions": [{"skills": ["held"], "then": "require_approval"}]}
        gone, stays = stack.tenant("gone", domains={"orders": held, "finance": {}}), stack.tenant("stays")
        for name in ("held", "open"):
            gone.publish(name, description="A marker of theirs.")
        stays.publish("open")
        gone.secret("KEY", "a-secret-value")
        gone.client().upload(b"theirs")
        assert [gone.call(name).status for name in ("open", "held")] == ["success", "awaiting_approval"]
        remove = ("tenant", "remove", "gone", "--export", tmp_path / "gone.jsonl")
        assert "suspend gone` comes first" in stack.cli(*remove, check=False).stderr
        stack.cli("tenant", "suspend", "gone")
        stack.admin("POST", "tenants/gone/remove")
        with pytest.raises(SkillcellError, match="Nothing was deleted"):
            stack.admin("POST", "tenants/gone/purge", {"entries": 3})
        done = stack.json(*remove)
        assert stack.json("audit", "verify", "--file", done["file"], "--key", done["key"])["entries"] == done["entries"]
        assert '"outcome":"cancelled"' in (tmp_path / "gone.jsonl").read_text()
        assert gone.call("open").error.code == "unauthenticated"
        ledger = stored_bytes(stack.redis)
        assert [word for word in (b"marker", b"orders/KEY", b"held") if word in ledger] == []
        stored = [path for path in (stack.home.path / "files").rglob("*") if path.is_file()]
        assert [path for path in stored if path.parent.name != "_markers"] == []
        with closing(sqlite3.connect(stack.home.dispatcher / "audit.db")) as database:
            assert [line for line in database.iterdump() if "'gone'" in line] == []
        with pytest.raises(SkillcellError, match="was removed"):
            gone.apply()
        # Services that start now read the history as it has been rewritten.
        stack.cli("down")
        stack.up()
        assert (stays.data("open"), stack.admin("GET", "tenants")["tenants"]["gone"]) == ("Instructions.", "removed")
