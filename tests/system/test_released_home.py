"""Today's code opens everything that the released Skillcell stored.

The release fills one home. Each `Test` class opens a copy of it in its own way, and inherits the same checks. The
copies are one installation, whose workers would remove each other's cells, so only one runs at a time.

A failure here means that an upgrade would lose or misread something. Add a migration, and leave the check as it is.
"""

import hashlib
import re
import shutil
from collections import Counter

import pytest

from tests.support import web
from tests.support.stack import until, write_skill
from tests.system import released
from tests.system.released_home import API_KEY, HELD, PASSWORD, UPLOADED, HttpStack, ReleasedHome

# A route that each role may use.
ROUTE_BY_ROLE = {
    "agent": "/v1/skills",
    "admin": "/v1/admin/tokens",
    "approver": "/v1/admin/approvals",
    "auditor": "/v1/admin/audit/key",
    "monitor": "/metrics",
}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    web.write_authority(folder)
    with web.serve() as api:
        api.key = API_KEY
        home = ReleasedHome(folder, released.python(tmp_path_factory.getbasetemp()), api)
        try:
            home.fill()
        finally:
            home.stack.cli("down")
        yield home


def without_new_fields(now, then):
    """Returns `now` with only the fields that `then` has, because today's answers may say more than the release's."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_new_fields(value, then[name]) for name, value in now.items() if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [without_new_fields(*pair) for pair in zip(now, then, strict=True)]
    return now


def assert_kept(now, then):
    assert without_new_fields(now, then) == then


def refusal(envelope):
    return envelope["error"]["code"], envelope["error"]["rule"]


def event_counts(stack, call_id):
    return Counter(event["type"] for event in stack.log("acme", call_id=call_id))


def approve(old, stack, call_id):
    answer = stack.send(old.live["approver"], "POST", f"/v1/admin/approvals/{call_id}", json={"approve": True})
    assert answer.status_code == 200, answer.text


class StoredData:
    """What must hold however the home came to today's code."""

    @pytest.mark.parametrize("tenant", ["acme", "globex"])
    def test_the_policy_secrets_and_offers_are_listed_as_they_were(self, old, stack, tenant):
        for path in ("policy", "secrets", "offers"):
            assert_kept(stack.as_operator("GET", path, tenant=tenant).json(), old.listings[tenant, path])

    @pytest.mark.parametrize("tenant", ["acme", "globex"])
    def test_each_release_keeps_its_manifest_digest_signer_and_stage(self, old, stack, tenant):
        now, then = stack.as_operator("GET", "releases", tenant=tenant).json(), old.listings[tenant, "releases"]
        by_digest = {release["digest"]: release for release in now["releases"]}
        assert_kept([by_digest.get(release["digest"]) for release in then["releases"]], then["releases"])
        assert_kept(now, {"current": then["current"], "untrusted": then["untrusted"]})

    def test_grants_open_only_what_they_name_until_they_expire(self, old, stack):
        clerk = old.agents["clerk"]
        assert stack.succeed(clerk, "tax-guide")["version"] == "1.0.0"
        assert stack.succeed(clerk, "echo", dry_run=True)["dry_run"]
        assert refusal(stack.call(clerk, "manual")) == ("forbidden", "grant-expired")
        assert refusal(stack.call(clerk, "price")) == ("forbidden", "domain-ownership")

    def test_a_condition_still_denies(self, old, stack):
        assert refusal(stack.call(old.bot, "pay", {"amount": 20_000})) == ("forbidden", "domains.orders.conditions[0]")

    def test_a_quota_still_limits(self, old, stack):
        envelopes = [stack.call(old.agents["slow-bot"], "manual") for _ in range(2)]
        assert envelopes[0]["status"] == "success"
        assert envelopes[1]["error"]["code"] == "rate_limited"

    def test_a_pin_still_holds_an_agent_to_its_major(self, old, stack):
        assert stack.succeed(old.bot, "manual")["version"] == "2.0.0"
        assert stack.succeed(old.agents["pinned-bot"], "manual")["version"] == "1.0.0"

    @pytest.mark.parametrize("role", ROUTE_BY_ROLE)
    def test_a_live_token_works_and_a_revoked_or_expired_one_does_not(self, old, stack, role):
        tokens = (old.live[role], old.revoked[role], old.expired[role])
        assert [stack.send(token, "GET", ROUTE_BY_ROLE[role]).status_code for token in tokens] == [200, 401, 401]
        assert stack.send(old.live[role], "GET", "/v1/admin/tenants").status_code == 403

    def test_the_trusted_key_still_signs_and_the_revoked_key_does_not(self, old, stack, tmp_path):
        assert_kept(stack.as_operator("GET", "keys", tenant="acme").json(), old.listings["acme", "keys"])
        assert stack.call(old.bot, "untrusted-guide")["error"]["code"] == "untrusted_image"
        publish = ("publish", write_skill(tmp_path, "new-skill", "def run(): return 'new'"), "--tenant", "acme")
        assert stack.cli(*publish, "--key", old.folder / "revoked.pem", check=False).returncode != 0
        stack.cli(*publish, "--key", old.folder / "trusted.pem")
        assert stack.succeed(old.bot, "new-skill")["data"] == "new"

    def test_secrets_reach_their_skill_and_their_host(self, old, stack):
        data = stack.succeed(old.bot, "use-secrets", {"url": f"{old.api.url}/private"})["data"]
        assert data == {"answer": {"status": "shipped"}, "password": hashlib.sha256(PASSWORD.encode()).hexdigest()}

    def test_instructions_and_their_bundled_files_can_be_read(self, old, stack):
        assert "Instructions." in str(stack.succeed(old.bot, "manual")["data"])
        path = "/v1/skills/manual/files/references/more.md"
        assert stack.send(old.agents["pinned-bot"], "GET", path).text == "More."

    def test_a_composite_skill_runs_its_steps(self, old, stack):
        assert stack.succeed(old.bot, "pay-twice", {"amount": 5})["data"]["args"] == {"amount": 5, "again": True}

    def test_a_plugin_runs_for_its_publisher_and_where_it_was_installed(self, old, stack):
        for token in (old.bot, old.bot_of["globex"]):
            assert stack.succeed(token, "tax", {"net": 100})["data"] == 20
        assert stack.call(old.bot_of["globex"], "manual")["error"]["code"] == "not_found"

    def test_stages_still_decide_who_gets_a_release(self, old, stack):
        assert "Read the manual." in str(stack.succeed(old.bot, "deprecated-guide")["warnings"])
        assert stack.succeed(old.bot, "rolled-back-guide")["version"] == "1.0.0"
        assert stack.succeed(old.agents["sandbox-bot"], "sandbox-guide")["version"] == "1.0.0"
        assert refusal(stack.call(old.bot, "sandbox-guide", version="1.0.0")) == ("forbidden", "stage")
        assert refusal(stack.call(old.bot, "disabled-guide", version="1.0.0")) == ("forbidden", "stage")
        assert stack.call(old.bot, "revoked-guide", version="1.0.0")["error"]["code"] == "untrusted_image"

    def test_the_canary_keeps_its_conversations_and_goes_on_counting(self, old, stack):
        for name, version in old.conversations.items():
            assert stack.succeed(old.bot, "price", context={"conversation_id": name})["version"] == version
        (canary,) = stack.as_operator("GET", "releases", tenant="acme").json()["canaries"]
        assert_kept(canary, {"name": "price", "version": "1.1.0", "baseline": "1.0.0", "percent": 50})
        calls = Counter(old.conversations.values())
        counted = [int(count) for count in re.findall(r"\b0 of (\d+)", canary["evidence"])]
        assert counted == [2 * calls["1.1.0"], 2 * calls["1.0.0"]]

    def test_a_suspended_tenant_stays_suspended_and_a_removed_one_cannot_return(self, old, stack):
        standing = {"acme": "active", "globex": "active", "suspended": "suspended", "removed": "removed"}
        assert_kept(stack.as_operator("GET", "tenants").json(), {"tenants": standing})
        assert refusal(stack.call(old.bot_of["suspended"], "manual")) == ("forbidden", "suspended")
        assert stack.call(old.bot_of["removed"], "removed-guide")["error"]["code"] == "unauthenticated"
        again = stack.send(stack.operator_token, "POST", "/v1/admin/policies", json=[{"tenant": "removed"}])
        assert again.json()["error"]["code"] == "conflict"

    def test_files_can_be_downloaded_and_given_to_a_script(self, old, stack):
        assert stack.send(old.bot, "GET", old.produced["url"]).content == b"PRODUCED BEFORE THE UPGRADE"
        assert stack.send(old.agents["clerk"], "GET", old.produced["url"]).status_code == 404
        files = [{"path": "in.txt", "ref": old.uploaded}]
        envelope = stack.succeed(old.bot, "shout", {"script": "scripts/shout.sh"}, files=files)
        assert envelope["data"]["stdout"] == UPLOADED.decode().upper()

    @pytest.mark.parametrize("kind", ["hot", "archived"])
    def test_a_result_is_found_by_its_id_and_by_its_idempotency_key(self, old, stack, kind):
        envelope = getattr(old, kind)
        assert_kept(stack.result(old.bot, envelope["call_id"]), envelope)
        assert_kept(stack.call(old.bot, "pay", envelope["data"]["args"], idempotency_key=kind), envelope)
        assert stack.call(old.bot, "pay", {"amount": 0}, idempotency_key=kind)["error"]["code"] == "conflict"

    def test_a_cached_result_is_served_from_the_cache(self, old, stack):
        envelope = stack.succeed(old.bot, "echo", old.cached["data"]["args"])
        assert (envelope["cached"], envelope["data"]) == (True, old.cached["data"])

    def test_an_erased_payload_stays_erased_and_another_can_be_read(self, old, stack):
        def events_of(envelope):
            return stack.as_operator("GET", f"audit/calls/{envelope['call_id']}", tenant="acme").json()["events"]

        assert stack.result(old.bot, old.erased["call_id"])["error"]["code"] == "not_found"
        assert [(one.get("erased"), one.get("payload")) for one in events_of(old.erased)] == [(True, None)] * 2
        (end,) = (one for one in events_of(old.archived) if one["type"] == "call.finished")
        assert end["payload"]["data"] == old.archived["data"]

    def test_a_console_session_is_still_signed_in(self, old, stack):
        assert_kept(stack.send(None, "GET", "/console/session", old.session_headers).json(), {"name": "ada"})
        assert stack.send(None, "GET", "/console/api/v1/admin/policy", old.session_headers).json()["tenant"] == "acme"

    def test_old_events_are_listed_found_and_counted(self, old, stack):
        assert stack.log("acme", limit=len(old.events)) == old.events
        assert len(stack.log("acme", agent="counted-bot", type="call.finished")) == 3
        usage = stack.as_operator("GET", "usage", tenant="acme", by="agent").json()["usage"]
        assert [row["calls"] for row in usage if row["agent"] == "counted-bot"] == [3]

    def test_the_log_verifies_with_the_first_key_and_extends_the_kept_checkpoint(self, old, stack, tmp_path):
        stack.succeed(old.bot, "manual")
        # Each command replaces the checkpoint that it is given, so each gets a copy.
        whole, quick = (shutil.copy(old.checkpoint, tmp_path / name) for name in ("whole", "quick"))
        verified = stack.json(
            "audit", "verify", "--tenant", "acme", "--key", old.first_audit_key, "--checkpoint", whole
        )
        assert verified["entries"] > len(old.events)
        stack.cli("audit", "checkpoint", "--tenant", "acme", "--key", old.audit_key, "--keep", quick)
        assert quick.read_text() != old.checkpoint.read_text()
        assert stack.json("audit", "verify", "--tenant", "_system")["ok"]

    def test_an_old_call_gets_a_new_receipt(self, old, stack, tmp_path):
        path = f"/v1/calls/{old.archived['call_id']}/receipt"
        (tmp_path / "receipt").write_bytes(stack.send(old.bot, "GET", path, params={"contents": True}).content)
        proved = stack.json("audit", "verify", "--receipt", tmp_path / "receipt", "--key", old.audit_key)
        assert_kept(proved, {"ok": True, "outcome": "success", "digest": old.archived["digest"]})


class OpenWork:
    """What must hold of the calls and plans that were unfinished when the release stopped."""

    def test_the_queued_call_runs_once(self, old, stack):
        envelope = stack.result(old.bot, old.queued["call_id"], wait_s=90)
        # `attempts` may be above 1: a worker that is ready before the dispatcher cannot yet verify the image.
        assert_kept(envelope, {"status": "success", "data": {"args": {"amount": 30}}})
        assert event_counts(stack, envelope["call_id"]) == {"call.accepted": 1, "call.finished": 1}

    def test_the_composite_call_whose_first_step_was_queued_finishes(self, old, stack):
        envelope = stack.result(old.bot, old.queued_composite["call_id"], wait_s=90)
        assert_kept(envelope, {"status": "success", "data": {"args": {"amount": 31, "again": True}}})
        steps = [one for one in stack.log("acme", type="call.accepted") if one.get("plan_id") == envelope["call_id"]]
        assert len(steps) == 2

    def test_the_held_call_waits_until_it_is_approved_and_then_runs(self, old, stack):
        call_id = old.held["call_id"]
        assert stack.result(old.bot, call_id)["status"] == "awaiting_approval"
        waiting = stack.send(old.live["approver"], "GET", "/v1/admin/approvals").json()["approvals"]
        assert [one["args"] for one in waiting if one["call_id"] == call_id] == [HELD]
        approve(old, stack, call_id)
        assert_kept(stack.result(old.bot, call_id, wait_s=90), {"status": "success", "data": {"args": HELD}})
        assert event_counts(stack, call_id) == {"call.accepted": 1, "call.approved": 1, "call.finished": 1}

    def test_the_plan_finishes_without_repeating_its_finished_step(self, old, stack):
        plan_id, before = old.held_plan["plan_id"], old.held_plan["steps"]
        approve(old, stack, before["held"]["call_id"])
        until(lambda: stack.plan(old.bot, plan_id)["status"] in ("success", "error"), 90)
        plan = stack.plan(old.bot, plan_id)
        assert_kept(plan, {"status": "success", "steps": {"done": before["done"]}})
        runs = [before["done"]["data"]["run"], plan["steps"]["held"]["data"]["run"]]
        assert plan["steps"]["last"]["data"]["args"]["runs"] == runs
        ends = [one["call_id"] for one in stack.log("acme", type="call.finished") if one.get("plan_id") == plan_id]
        assert ends == [plan["steps"][name]["call_id"] for name in ("done", "held", "last")]


def test_an_old_export_and_an_old_receipt_verify_with_no_stack(old, tmp_path):
    offline = HttpStack(tmp_path)
    verified = offline.json("audit", "verify", "--file", old.export, "--key", old.first_audit_key)
    assert (verified["entries"], verified["key"]) == (old.exported_entries, old.audit_key)
    proved = offline.json("audit", "verify", "--receipt", old.receipt, "--key", old.audit_key)
    assert_kept(proved, {"ok": True, "outcome": "success", "digest": old.archived["digest"]})


class TestAfterAnUpgrade(StoredData, OpenWork):
    """Today's code starts on the home as the release left it."""

    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls, old, tmp_path_factory):
        with HttpStack(old.copy_to(tmp_path_factory.mktemp("upgraded") / "home"), **old.environment).running() as stack:
            yield stack


class TestAfterManyChangesAndARestart(StoredData, OpenWork):
    """The ledger grows until it is compacted, and the services then start from what is left of it."""

    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls, old, tmp_path_factory):
        stack = HttpStack(old.copy_to(tmp_path_factory.mktemp("compacted") / "home"), **old.environment)
        with stack.running():
            # Another tenant's policy changes, so that nothing which the release wrote is written again by this.
            for number in range(400):
                agents = {f"bot-{number}-{index}": {} for index in range(100)}
                stack.as_operator("POST", "policies", [{"tenant": "busy", "agents": agents}])
            stack.cli("down")
            yield stack.up()

    def test_the_last_of_the_changes_is_in_force(self, stack):
        assert "bot-399-0" in stack.as_operator("GET", "policy", tenant="busy").json()["agents"]


class TestAfterARestore(StoredData):
    """Today's code restores the release's backup into a new home."""

    @pytest.fixture(scope="class")
    @classmethod
    def stack(cls, old, tmp_path_factory):
        stack = HttpStack(tmp_path_factory.mktemp("restored"), **old.environment)
        stack.cli("restore", old.folder / "backup.tar")
        with stack.running():
            yield stack

    def test_the_queued_call_does_not_run_because_it_may_have_run_since(self, old, stack):
        assert stack.result(old.bot, old.queued["call_id"], wait_s=90)["error"]["code"] == "outcome_unknown"
