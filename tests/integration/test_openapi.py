"""The OpenAPI document describes every response, and real responses are as it says."""

import pytest

from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.crypto import keys
from skillcell.publish import source
from skillcell.publish.publisher import Publisher
from tests.support.openapi import ApiDescription
from tests.support.stack import until

CODE = "def run(**args): return args"


@pytest.fixture
def description(stack):
    return ApiDescription(stack)


def is_specific(schema, document):
    """Whether a schema says what the fields of a JSON body are."""
    if "$ref" in schema:
        return is_specific(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    if "anyOf" in schema:
        return all(is_specific(option, document) for option in schema["anyOf"])
    values = schema.get("additionalProperties")
    return bool(schema.get("properties")) or (isinstance(values, dict) and "type" in values)


def test_every_response_of_every_route_has_a_media_type_and_a_real_schema(description):
    vague = []
    for route, operation in description.operations.items():
        assert set(operation["responses"]) - {"202"} == {"200", "4XX", "5XX"}, route
        for status, response in operation["responses"].items():
            assert response.get("content"), (route, status)
            for media_type, content in response["content"].items():
                if media_type == "application/json":
                    specific = is_specific(content["schema"], description.document)
                elif media_type == "application/jsonl":
                    specific = is_specific(content["itemSchema"], description.document)
                else:
                    specific = content["schema"]["type"] == "string"
                if not specific:
                    vague.append((route, status, media_type))
    assert vague == []
    assert "HTTPValidationError" not in description.document["components"]["schemas"]


def test_every_route_answers_as_described_in_each_of_its_media_types(stack, description):
    def connect(token):
        connection = Connection(stack.url, token)
        connection._http.event_hooks["response"].append(description.check)
        return connection

    allowed = {"network": ["api.shop.example"], "secrets": ["KEY"]}
    domains = {
        "orders": {"conditions": [{"skills": ["held"], "then": "require_approval"}], "permissions": allowed},
        "finance": {"grants": [{"to": "bot", "skills": ["rates"], "expires_at": "2100-01-01T00:00:00"}]},
    }
    shop, other = stack.tenant("described", domains=domains), stack.tenant("described-other")
    operator, agent = connect(stack.operator.token), connect(shop.token()["token"])
    approver = connect(shop.token("ada", "approver")["token"])

    def admin(method, path, body=None, tenant=shop.name, **params):
        return operator.request(method, f"/v1/admin/{path}", body, tenant=tenant, **params)

    def download(connection, path, **params):
        assert b"".join(connection.chunks(path, **params))

    # Policies, tokens, keys and secrets.
    policy = admin("GET", "policy")
    admin("POST", "policies", [policy])
    assert admin("POST", "policies/diff", [policy | {"runtime": "runsc"}])[shop.name]
    token = admin("POST", "tokens", {"tenant": shop.name, "role": "auditor", "name": "x"})
    key = admin("POST", "keys", {"tenant": shop.name, "public_key": keys.public_half(keys.generate())})
    admin("POST", f"tokens/{token['id']}/revoke")
    admin("POST", f"keys/{key['id']}/revoke")
    admin("POST", "bases", admin("GET", "site")["bases"]["python"])
    for name in ("KEY", "SPARE"):
        admin("POST", "secrets", {"domain": "orders", "name": name, "value": "a-secret-value"})
    admin("DELETE", "secrets/orders/SPARE")
    operator._http.get(f"{stack.url}/v1/registry/token", auth=("x", operator.token))

    # Releases and offers.
    publisher = Publisher(operator, shop.access, stack.home.key.read_text(), shop.name)
    publisher.publish(source.load(shop.write("echo", CODE, examples=[{"args": {}}])))
    shop.publish("held", CODE, permissions=allowed)
    rates = shop.publish("rates", domain="finance")
    admin("POST", "plugins", {"images": [rates]})
    for version in ("1.1.0", "1.2.0"):
        shop.publish("rates", domain="finance", version=version, stage="staged")
    admin("POST", "releases/rates/1.1.0/stage", {"stage": "sandbox"})
    admin("POST", "releases/rates/1.1.0/canary", {})
    listed = admin("GET", "releases", limit=1)
    assert listed["canaries"]
    admin("POST", "search/overlaps", listed["releases"][0]["manifest"])
    admin("POST", "releases/rates/rollback")
    admin("POST", "releases/rates/1.1.0/promote")
    admin("POST", "releases/rates/1.2.0/revoke")
    admin("PUT", "offers/echo/1.0.0", {"to": [other.name]})
    assert admin("GET", "offers")["own"]
    (offer,) = admin("GET", "offers", tenant=other.name, q=shop.name)["offers"]
    wanted = {"publisher": shop.name, "name": "echo", "version": "1.0.0", "domain": "orders", "keys": [*offer["keys"]]}
    admin("POST", "installs", wanted, tenant=other.name)
    admin("DELETE", "offers/echo/1.0.0")
    explained = [
        admin("POST", "policy/explain", {"agent": name, "skill": "held", "args": {}}) for name in policy["agents"]
    ]
    assert [answer["allowed"] for answer in explained] == [True, False]

    # What agents and approvers do.
    trace_id = agent.request("GET", "/v1/skills", q="echo")["trace_id"]
    agent.request("GET", "/v1/skills/echo")
    download(agent, "/v1/skills/echo/files/SKILL.md")
    with agent.stream("POST", "/v1/files", content=b"some bytes") as response:
        file = response.json()
    download(agent, file["url"])
    choice = {"trace_id": trace_id, "model": "m", "attempt": 0, "action": "answer", "skills": []}
    agent.request("POST", "/v1/choices", choice)
    call_id = agent.request("POST", "/v1/calls", {"skill": "echo", "trace_id": trace_id})["call_id"]
    agent.request("GET", f"/v1/calls/{call_id}/receipt", contents=True)
    holding = {"skill": "held", "files": [{"path": "a.txt", "ref": file["ref"]}]}
    held = [agent.request("POST", "/v1/calls", holding)["call_id"] for _ in range(3)]
    assert len(approver.request("GET", "/v1/admin/approvals")["approvals"]) == 3
    approver.request("POST", f"/v1/admin/approvals/{held[0]}", {"approve": True})
    approver.request("POST", f"/v1/admin/approvals/{held[1]}", {"approve": False, "reason": "No."})
    agent.request("GET", f"/v1/calls/{held[0]}", wait_s=60)
    agent.request("POST", f"/v1/calls/{held[2]}/cancel")
    plan_id = agent.request("POST", "/v1/plans", {"steps": [{"id": "a", "skill": "held"}], "wait_s": 0})["plan_id"]
    agent.request("GET", f"/v1/plans/{plan_id}")
    agent.request("POST", f"/v1/plans/{plan_id}/cancel")
    for path, refused in (("/v1/calls", {"skill": "absent"}), ("/v1/plans", {"steps": []})):
        with agent.stream("POST", path, refused) as response:
            assert response.is_client_error
    with pytest.raises(SkillcellError, match="role"):
        agent.request("GET", "/v1/admin/tokens")

    # What reviewers read.
    assert all(admin("GET", "audit/review").values())
    assert admin("GET", "search/cases")["cases"]
    lists = ("tokens", "keys", "secrets", "tenants", "search/catalog", "usage", "usage/idle", "usage/overview")
    for path in (*lists, "audit/key", "audit/checkpoint", f"audit/calls/{held[1]}", f"audit/traces/{trace_id}"):
        admin("GET", path)
    assert admin("POST", "audit/erase", {"call_id": call_id})["erased"]
    admin("GET", f"audit/calls/{call_id}")
    admin("POST", "audit/verify", {})
    for format in ("jsonl", "ocsf", "csv"):
        download(operator, "/v1/admin/audit/events", tenant=shop.name, format=format)
    download(operator, "/v1/admin/audit/export", tenant=shop.name)
    download(operator, "/v1/admin/usage", tenant=shop.name, format="csv")
    for path in ("/healthz", "/readyz", "/metrics"):
        download(operator, path)

    # The end of a tenant.
    for step in ("suspend", "resume", "suspend"):
        admin("POST", f"tenants/{other.name}/{step}")
    until(lambda: admin("POST", f"tenants/{other.name}/remove")["open_calls"] == 0)
    admin("POST", f"tenants/{other.name}/purge", {"entries": len(other.events())})

    described = {
        (*route, media_type)
        for route, operation in description.operations.items()
        for media_type in operation["responses"]["200"]["content"]
    }
    assert described - description.succeeded == set()
    for connection in (operator, agent, approver):
        connection.close()
