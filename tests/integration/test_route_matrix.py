"""Every route of the served OpenAPI document, with every role, within a tenant and across two.

Each response, refusals included, is also checked against what the document says of it.
"""

import re

import httpx2

from skillcell.core.crypto import keys
from tests.support.openapi import ApiDescription

ADMINS, REVIEWERS = {"admin", "operator"}, {"admin", "operator", "auditor"}
# The first pattern that matches a route says who may use it. A route with none fails the test.
ALLOWED = [
    (r"GET /(healthz|readyz)", {"nobody", "agent", "approver", "monitor", "watcher", *REVIEWERS}),
    (r"GET /metrics", {"monitor", "watcher", *ADMINS}),
    (r"GET /v1/calls/.*/receipt", {"agent", *REVIEWERS}),
    (r"POST /v1/admin/audit/verify", REVIEWERS),
    (r"POST /v1/admin/audit/erase", ADMINS),
    (r"\w+ /v1/(calls|choices|plans|skills|files)\b.*", {"agent"}),
    (r"\w+ /v1/admin/approvals.*", {"approver"}),
    (r"GET /v1/admin/(audit/.*|policy|secrets|releases|usage.*)|POST /v1/admin/policy/explain", REVIEWERS),
    (r"\w+ /v1/admin/(bases|tenants.*)", {"operator"}),
    (
        r"\w+ /v1/admin/(site|policies|tokens|keys|releases|plugins|candidates|secrets|search|offers|installs)\b.*"
        "|GET /v1/registry/token",
        ADMINS,
    ),
]
# These say nothing of a tenant but the caller's own.
OWN = {
    "GET /healthz",
    "GET /readyz",
    "GET /metrics",
    "GET /v1/admin/site",
    "GET /v1/skills",
    "POST /v1/files",
    "POST /v1/choices",
    "GET /v1/registry/token",
}


def test_nothing_is_allowed_that_should_not_be(stack):
    mine, theirs = stack.tenant("matrix"), stack.tenant("matrix-other")
    ref = mine.publish("one", "def run(): pass")
    mine.publish("spare", None)
    mine.secret("KEY", "a-secret-value")
    mine.apply(domains={"orders": {"conditions": [{"skills": ["one"], "then": "require_approval"}]}, "finance": {}})
    public = keys.public_half(keys.generate())
    names = {
        "call_id": mine.call("one").call_id,
        "plan_id": mine.client().plan([{"id": "a", "skill": "spare"}]).plan_id,
        "ref": mine.client().upload(b"a"),
        "token_id": mine.token()["id"],
        "key_id": stack.admin("POST", "keys", {"tenant": mine.name, "public_key": public})["id"],
        "name": "one",
        "version": "1.0.0",
        "path": "SKILL.md",
        "trace_id": mine.client().search("one").trace_id,
        "domain": "orders",
        "tenant": "absent",
    }
    policy, image = stack.admin("GET", "policy", tenant=mine.name), ref.model_dump()
    bodies = {
        "/v1/calls": {"skill": "spare"},
        "/v1/choices": {"trace_id": "0" * 32, "model": "m", "attempt": 0, "action": "answer", "skills": []},
        "/v1/plans": {"steps": [{"id": "a", "skill": "spare"}]},
        "/v1/admin/policies": [policy],
        "/v1/admin/policies/diff": [policy],
        "/v1/admin/policy/explain": {"agent": "bot", "skill": "one"},
        "/v1/admin/tokens": {"tenant": mine.name, "role": "admin", "name": "x"},
        "/v1/admin/keys": {"tenant": mine.name, "public_key": public},
        "/v1/admin/secrets": {"domain": "orders", "name": "KEY", "value": "another-value"},
        "/v1/admin/releases": image,
        "/v1/admin/releases/check": [stack.admin("GET", "releases", tenant=mine.name)["releases"][0]["manifest"]],
        "/v1/admin/plugins": {"images": [image]},
        "/v1/admin/candidates": {"image": image},
        "/v1/admin/approvals/{call_id}": {"approve": False},
    }
    bodies["/v1/admin/search/overlaps"] = bodies["/v1/admin/releases/check"][0]
    roles = ("agent", "admin", "approver", "auditor", "monitor")
    callers = [(role, True, theirs.token("bot", role)["token"]) for role in roles]
    callers += [(role, False, mine.token("bot" if role == "agent" else "x", role)["token"]) for role in roles]
    callers += [("nobody", False, "wrong"), ("operator", False, stack.operator.token)]
    # A monitor of all tenants has no tenant, like the operator.
    watcher = stack.admin("POST", "tokens", {"tenant": "_system", "role": "monitor", "name": "x"})
    callers.append(("watcher", False, watcher["token"]))
    description = ApiDescription(stack)
    # What revokes comes last, so that every other route finds its object.
    routes = sorted(description.operations, key=lambda route: ("revoke" in route[1], route[0]))
    wrong = []
    with httpx2.Client(base_url=stack.url, trust_env=False, timeout=60) as http:
        for method, path in routes:
            route = f"{method} {path}"
            allowed = next(roles for pattern, roles in ALLOWED if re.fullmatch(pattern, route))
            for role, foreign, token in callers:
                login = (
                    {"auth": ("x", token)} if "registry" in path else {"headers": {"Authorization": f"Bearer {token}"}}
                )
                url = path.format(**names | ({"name": "KEY"} if "secrets" in path else {}))
                answer = http.request(method, url, params={"tenant": mine.name}, json=bodies.get(path, {}), **login)
                description.check(answer)
                if role not in allowed:
                    right = answer.status_code in (401, 403)
                elif foreign and route not in OWN:
                    right = answer.status_code == 404
                else:
                    right = answer.status_code < 500 and answer.status_code not in (401, 403)
                if not right or (foreign and answer.is_success and re.search(r'"(matrix|one|spare)"', answer.text)):
                    wrong.append((route, role, foreign, answer.status_code, answer.text[:150]))
    assert (wrong, len(routes) > 30) == ([], True)
