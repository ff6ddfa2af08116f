"""Fills a home with one of everything that the released Skillcell stores.

This module talks to the release, so it does not follow changes in today's code. It sends plain HTTP, because today's
SDK may send fields that the release does not know.
"""

import json
import shutil
from pathlib import Path

import httpx2

from tests.support.stack import Stack, until, write_skill

API_KEY, PASSWORD = "key-from-the-release", "password-from-the-release"
UPLOADED = b"uploaded before the upgrade"
HELD = {"amount": 900}

# Each run gives another `run`, so a result shows whether the skill ran again.
ECHO = """
import os

def run(args):
    return {"args": args, "run": os.urandom(8).hex()}
"""
USE_SECRETS = """
import hashlib, json, os, urllib.request

def run(args):
    request = urllib.request.Request(args["url"], headers={"Authorization": "Bearer " + os.environ["API_KEY"]})
    with urllib.request.urlopen(request) as answer:
        return {"answer": json.load(answer), "password": hashlib.sha256(os.environ["PASSWORD"].encode()).hexdigest()}
"""
NAME_BY_ROLE = {"agent": "bot", "admin": "ada", "approver": "grace", "auditor": "edsger", "monitor": "prometheus"}

# One client, because making one is slow. It keeps no connection, since stacks come and go on the same port.
_HTTP = httpx2.Client(trust_env=False, timeout=120, limits=httpx2.Limits(max_keepalive_connections=0))


class HttpStack(Stack):
    """A stack that is driven only as a user drives it: by the `skillcell` command and over HTTP."""

    def __init__(self, path, **options):
        super().__init__(path, **options)
        self.path = Path(path)

    def send(self, token, method, path, headers=None, **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        return _HTTP.request(method, self.url + path, headers=headers, **options)

    @property
    def operator_token(self):
        return (self.path / "operator/token").read_text()

    def as_operator(self, method, path, body=None, **params):
        answer = self.send(self.operator_token, method, f"/v1/admin/{path}", json=body, params=params)
        assert answer.status_code == 200, answer.text
        return answer

    def call(self, token, skill, args=None, **fields):
        """Returns the envelope, whatever its status."""
        request = {"skill": skill, "args": args or {}, "wait_s": 90, **fields}
        return self.send(token, "POST", "/v1/calls", json=request).json()

    def succeed(self, token, skill, args=None, **fields):
        envelope = self.call(token, skill, args, **fields)
        assert envelope["status"] == "success", envelope
        return envelope

    def result(self, token, call_id, wait_s=0):
        return self.send(token, "GET", f"/v1/calls/{call_id}", params={"wait_s": wait_s}).json()

    def plan(self, token, plan_id):
        return self.send(token, "GET", f"/v1/plans/{plan_id}", params={"wait_s": 0}).json()

    def log(self, tenant, **filters):
        text = self.as_operator("GET", "audit/events", tenant=tenant, **filters).text
        return [json.loads(line) for line in text.splitlines()]


class ReleasedHome:
    """A home that the release has filled. Its attributes keep what the release answered, to compare with later."""

    def __init__(self, folder, python, api):
        self.folder, self.api = folder, api
        self.stack = HttpStack(folder / "home", python=python, **self.environment)

    @property
    def environment(self):
        return {"SKILLCELL_EGRESS_CA_FILE": self.folder / "authority.pem"}

    def copy_to(self, path):
        return shutil.copytree(self.stack.path, path, symlinks=True)

    def fill(self):
        """Starts the release three times, because different things need different settings, and leaves it stopped."""
        stack = self.stack
        # Results leave Redis at once, and only the copy beside the audit log is left.
        stack.environment["SKILLCELL_RESULT_HOT_S"] = "1"
        stack.up()
        self._apply_policies()
        self._create_tokens()
        self._set_secrets()
        self._publish()
        self._publish_with_own_keys()
        self._share()
        self._start_canary()
        self._remove_a_tenant()
        self._store_files()
        self._hold_work()
        self._archive_results()
        self.first_audit_key = self._audit_key()
        stack.cli("down")

        stack.cli("audit", "rotate-key")
        stack.environment["SKILLCELL_RESULT_HOT_S"] = "3600"
        stack.up()
        self._keep_hot_results()
        self._sign_in()
        stack.cli("down")

        # With no worker, what is accepted stays in the queue.
        stack.up("--workers", 0)
        self._queue_work()
        self._take_proofs()
        self._note_listings()
        stack.cli("backup", self.folder / "backup.tar")
        stack.cli("down")

    def _apply_policies(self):
        self.permissions = {"network": [self.api.host], "secrets": ["API_KEY"], "secret_values": ["PASSWORD"]}
        member = {"domains": ["orders"]}
        agents = {
            "bot": member,
            "pinned-bot": member | {"pins": {"manual": 1}},
            "sandbox-bot": member | {"environment": "sandbox"},
            "slow-bot": member | {"quotas": {"rate_per_s": 0.001, "backlog": 7}},
            "counted-bot": member,
            "clerk": {"domains": ["finance"]},
        }
        orders = {
            "permissions": self.permissions,
            "limits": {"timeout_s": 120},
            "grants": [
                {"to": "clerk", "skills": ["echo"], "plugins": ["books"], "expires_at": "2999-01-01T00:00:00Z"},
                {"to": "clerk", "skills": ["manual"], "expires_at": "2020-01-01T00:00:00Z"},
            ],
            "conditions": [
                {"skills": ["pay"], "when": {"amount": {"above": 10_000}}, "then": "deny"},
                {"skills": ["pay"], "when": {"amount": {"above": 500}}, "then": "require_approval"},
            ],
        }
        acme = {"tenant": "acme", "quotas": {"weight": 2, "concurrency": 16}, "payload_retention_days": 90}
        acme |= {"agents": agents, "domains": {"orders": orders, "finance": {}}}
        others = [
            {"tenant": name, "agents": {"bot": member}, "domains": {"orders": {}}}
            for name in ("globex", "suspended", "removed")
        ]
        # The ledger also holds a policy that was replaced.
        self.stack.as_operator("POST", "policies", [{"tenant": "acme", "agents": {"former-bot": {}}}])
        self.stack.as_operator("POST", "policies", [acme, *others])

    def _token(self, tenant, role, name, **more):
        return self.stack.as_operator("POST", "tokens", {"tenant": tenant, "role": role, "name": name, **more}).json()

    def _create_tokens(self):
        self.live, self.revoked, self.expired = {}, {}, {}
        for role, name in NAME_BY_ROLE.items():
            self.live[role] = self._token("acme", role, name)["token"]
            self.expired[role] = self._token("acme", role, name, expires_in_s=1)["token"]
            revoked = self._token("acme", role, name)
            self.stack.as_operator("POST", f"tokens/{revoked['id']}/revoke")
            self.revoked[role] = revoked["token"]
        self.bot = self.live["agent"]
        agents = ("pinned-bot", "sandbox-bot", "slow-bot", "counted-bot", "clerk")
        self.agents = {name: self._token("acme", "agent", name)["token"] for name in agents}
        self.bot_of = {name: self._token(name, "agent", "bot")["token"] for name in ("globex", "suspended", "removed")}

    def _set_secrets(self):
        secrets = [
            {"name": "API_KEY", "value": "a value that was rotated", "hosts": [self.api.host]},
            {"name": "API_KEY", "value": API_KEY, "hosts": [self.api.host]},
            {"name": "PASSWORD", "value": PASSWORD},
            {"name": "DELETED", "value": "a value that was deleted"},
        ]
        for secret in secrets:
            self.stack.as_operator("POST", "secrets", {"domain": "orders", **secret}, tenant="acme")
        self.stack.as_operator("DELETE", "secrets/orders/DELETED", tenant="acme")

    def _release(self, folders, *options, tenant="acme"):
        self.stack.cli("publish", *folders, "--tenant", tenant, "--accept-permissions", *options)

    def _publish(self):
        first, second = self.folder / "first", self.folder / "second"
        guides = ("manual", "deprecated-guide", "disabled-guide", "revoked-guide", "rolled-back-guide")
        self._release(
            [
                write_skill(first, "echo", ECHO, idempotent=True, cache_ttl_s=3600),
                write_skill(first, "pay", ECHO),
                write_skill(first, "price", ECHO),
                write_skill(first, "use-secrets", USE_SECRETS, permissions=self.permissions),
                write_skill(first, "shout", files={"scripts/shout.sh": "tr a-z A-Z < in.txt | tee out.txt\n"}),
                write_skill(first, "sandbox-guide", environment="sandbox"),
                *(write_skill(first, name, files={"references/more.md": "More."}) for name in guides),
            ]
        )
        steps = [
            {"id": "first", "skill": "pay", "args": {"amount": "{{args.amount}}"}},
            {"id": "second", "skill": "pay", "args": {"amount": "{{first.data.args.amount}}", "again": True}},
        ]
        self._release(
            [
                write_skill(second, "pay-twice", steps=steps, parameters={"amount": "number"}),
                write_skill(second, "manual", version="2.0.0"),
                write_skill(second, "rolled-back-guide", version="1.1.0"),
            ]
        )
        for path, body in {
            "manual/2.0.0/promote": None,
            "rolled-back-guide/rollback": None,
            "deprecated-guide/1.0.0/stage": {"stage": "deprecated", "reason": "Read the manual."},
            "disabled-guide/1.0.0/stage": {"stage": "disabled"},
            "revoked-guide/1.0.0/revoke": None,
        }.items():
            self.stack.as_operator("POST", f"releases/{path}", body, tenant="acme")

    def _trust_key(self, name):
        self.stack.cli("key", "create", self.folder / f"{name}.pem")
        request = {"tenant": "acme", "public_key": (self.folder / f"{name}.pub").read_text(), "domains": ["orders"]}
        return self.stack.as_operator("POST", "keys", request).json()["id"]

    def _publish_with_own_keys(self):
        self.trusted_key, self.revoked_key = self._trust_key("trusted"), self._trust_key("revoked")
        plugin = self.folder / "books"
        write_skill(plugin, "tax", "def run(args): return args['net'] // 5", version=None, domain=None)
        write_skill(plugin, "tax-guide", version=None, domain=None)
        (plugin / "plugin.yaml").write_text("{name: books, description: Bookkeeping., version: 1.0.0, domain: orders}")
        self._release([plugin], "--key", self.folder / "trusted.pem")
        self._release([write_skill(self.folder, "untrusted-guide")], "--key", self.folder / "revoked.pem")
        self.stack.as_operator("POST", f"keys/{self.revoked_key}/revoke", tenant="acme")

    def _share(self):
        self.stack.as_operator("PUT", "offers/books/1.0.0", {"to": ["globex"]}, tenant="acme")
        request = {"publisher": "acme", "name": "books", "version": "1.0.0", "domain": "orders"}
        self.stack.as_operator("POST", "installs", request | {"keys": [self.trusted_key]}, tenant="globex")

    def _start_canary(self):
        self._release([write_skill(self.folder / "second", "price", ECHO, version="1.1.0")], "--stage", "staged")
        # With these terms it is neither promoted nor rolled back during the tests.
        terms = {"percent": 50, "min_calls": 10_000, "max_slowdown": 1000}
        self.stack.as_operator("POST", "releases/price/1.1.0/canary", terms, tenant="acme")
        self.conversations = {}
        while len(self.conversations) < 8 or len(set(self.conversations.values())) < 2:
            name = f"conversation-{len(self.conversations)}"
            assert len(self.conversations) < 100, "one side of the canary gets no calls"
            envelope = self.stack.succeed(self.bot, "price", context={"conversation_id": name})
            self.conversations[name] = envelope["version"]

    def _remove_a_tenant(self):
        self._release([write_skill(self.folder, "removed-guide")], tenant="removed")
        self.stack.succeed(self.bot_of["removed"], "removed-guide")
        for tenant in ("suspended", "removed"):
            self.stack.as_operator("POST", f"tenants/{tenant}/suspend")
        self.stack.cli("tenant", "remove", "removed", "--export", self.folder / "removed.jsonl")

    def _store_files(self):
        self.uploaded = self.stack.send(self.bot, "POST", "/v1/files", content=UPLOADED).json()["ref"]
        files = [{"path": "in.txt", "text": "produced before the upgrade"}]
        (self.produced,) = self.stack.succeed(self.bot, "shout", {"script": "scripts/shout.sh"}, files=files)["files"]

    def _start_plan(self, steps):
        return self.stack.send(self.bot, "POST", "/v1/plans", json={"steps": steps, "wait_s": 0}).json()["plan_id"]

    def _hold_work(self):
        self.held = self.stack.call(self.bot, "pay", HELD)
        assert self.held["status"] == "awaiting_approval", self.held
        plan_id = self._start_plan(
            [
                {"id": "done", "skill": "pay", "args": {"amount": 1}},
                {"id": "held", "skill": "pay", "args": HELD, "after": ["done"]},
                {
                    "id": "last",
                    "skill": "pay",
                    "args": {"amount": 2, "runs": ["{{done.data.run}}", "{{held.data.run}}"]},
                },
            ]
        )
        until(lambda: self.stack.plan(self.bot, plan_id)["status"] == "awaiting_approval", 90)
        self.held_plan = self.stack.plan(self.bot, plan_id)
        assert self.held_plan["steps"]["done"]["status"] == "success", self.held_plan

    def _in_redis(self, envelope):
        return bool(self.stack.redis.exists(f"sc:call:{envelope['call_id']}"))

    def _archive_results(self):
        self.archived = self.stack.succeed(self.bot, "pay", {"amount": 10}, idempotency_key="archived")
        self.erased = self.stack.succeed(self.bot, "pay", {"amount": 11})
        self.stack.as_operator("POST", "audit/erase", {"call_id": self.erased["call_id"]}, tenant="acme")
        for _ in range(3):
            self.stack.succeed(self.agents["counted-bot"], "manual")
        until(lambda: not self._in_redis(self.archived))

    def _keep_hot_results(self):
        self.hot = self.stack.succeed(self.bot, "pay", {"amount": 20}, idempotency_key="hot")
        self.cached = self.stack.succeed(self.bot, "echo", {"cache": "me"})

    def _sign_in(self):
        answer = self.stack.send(self.live["admin"], "POST", "/console/session", {"Origin": self.stack.url})
        cookie = answer.headers["Set-Cookie"].partition(";")[0]
        _HTTP.cookies.clear()
        self.session_headers = {"Cookie": cookie, "Skillcell-CSRF": answer.json()["csrf"]}

    def _queue_work(self):
        self.queued = self.stack.call(self.bot, "pay", {"amount": 30}, wait_s=0)
        self.queued_composite = self.stack.call(self.bot, "pay-twice", {"amount": 31}, wait_s=0)
        # A dispatcher has taken the composite call up once its first step is in the log.
        until(lambda: any(one.get("plan_id") == self.queued_composite["call_id"] for one in self.stack.log("acme")))
        assert self.stack.result(self.bot, self.queued["call_id"])["status"] == "queued"
        assert self._in_redis(self.hot)

    def _audit_key(self):
        return self.stack.as_operator("GET", "audit/key", tenant="acme").json()["key"]

    def _take_proofs(self):
        self.audit_key = self._audit_key()
        self.export, self.receipt, self.checkpoint = (self.folder / name for name in ("export", "receipt", "kept"))
        for command in (
            ["export", "--out", self.export],
            ["receipt", self.archived["call_id"], "--contents", "--out", self.receipt],
            ["checkpoint", "--keep", self.checkpoint],
        ):
            self.stack.cli("audit", *command, "--tenant", "acme")
        self.exported_entries = sum("seq" in json.loads(line) for line in self.export.read_text().splitlines())

    def _note_listings(self):
        self.listings = {
            (tenant, path): self.stack.as_operator("GET", path, tenant=tenant).json()
            for tenant in ("acme", "globex")
            for path in ("policy", "releases", "secrets", "keys", "offers")
        }
        self.events = self.stack.log("acme")
