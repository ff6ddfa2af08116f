"""The lists that can grow, read in pages over HTTP and by the command line."""

import pytest

from skillcell import limits
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.contract.paging import PageRequest
from skillcell.core.crypto import keys

MANY = limits.PAGE_ITEMS + 5
HOLD = {"orders": {"conditions": [{"skills": ["held"], "then": "require_approval"}]}, "finance": {}}
VERSIONS = ["1.10.0", "1.9.0", "1.9.0-rc.1", "1.0.0"]


@pytest.fixture(scope="module")
def shop(stack):
    """A tenant with several items in every list."""
    shop, other = stack.tenant("paging", domains=HOLD), stack.tenant("paging-other")
    for name in ("a", "a-b", "b", "held", "idle"):
        shop.publish(name)
        shop.secret(name.upper().replace("-", "_"), "a-secret-value")
        stack.admin("POST", "keys", {"tenant": shop.name, "public_key": keys.public_half(keys.generate())})
    for version in VERSIONS[-2::-1]:
        shop.publish("b", version=version)
    shop.publish("idle", version="1.1.0", stage="staged")
    stack.admin("POST", "releases/idle/1.1.0/canary", {}, tenant=shop.name)
    for name in ("a", "a-b", "b"):
        shop.data(name)
        other.publish(name)
        stack.admin("PUT", f"offers/{name}/1.0.0", {"to": [other.name]}, tenant=shop.name)
        stack.admin("PUT", f"offers/{name}/1.0.0", {"to": [shop.name]}, tenant=other.name)
    shop.token("ada", "auditor")
    shop.token("bob", "auditor")
    return shop


def unordered(response):
    return {name: sorted(items, key=str) if isinstance(items, list) else items for name, items in response.items()}


@pytest.mark.parametrize(
    "path", ["tokens", "keys", "secrets", "releases", "offers", "tenants", "usage", "usage/idle", "search/catalog"]
)
def test_the_pages_of_a_list_add_up_to_the_whole_list(stack, shop, path):
    whole, first = stack.admin("GET", path, tenant=shop.name), stack.admin("GET", path, tenant=shop.name, limit=1)
    assert first.keys() - whole.keys() == {"next_cursor"}
    for limit in (1, 2):
        assert unordered(stack.operator.get_all(f"/v1/admin/{path}", limit, tenant=shop.name)) == unordered(whole)


def test_a_skills_releases_are_newest_first_across_pages(stack, shop):
    listed = stack.operator.get_all("/v1/admin/releases", 1, tenant=shop.name, name="b")
    assert [release["manifest"]["version"] for release in listed["releases"]] == VERSIONS


def test_usage_is_paged_by_the_groups_that_were_asked_for_in_their_order(stack, shop):
    rows = stack.operator.get_all("/v1/admin/usage", 1, tenant=shop.name, by=["version", "skill"])["usage"]
    assert [list(row.values())[:3] for row in rows] == [["1.0.0", "a", 1], ["1.0.0", "a-b", 1], ["1.10.0", "b", 1]]


def test_deleting_the_item_that_a_cursor_names_skips_nothing(stack, tenant):
    for name in "BCDE":
        tenant.secret(name, "a-secret-value")
    first = stack.admin("GET", "secrets", tenant=tenant.name, limit=2)
    stack.admin("DELETE", "secrets/orders/C", tenant=tenant.name)
    tenant.secret("A", "a-secret-value")
    second = stack.admin("GET", "secrets", tenant=tenant.name, cursor=first["next_cursor"])
    assert [secret["name"] for secret in first["secrets"] + second["secrets"]] == list("BCDE")


def test_a_request_that_cannot_be_paged_is_refused(stack, shop):
    approver = Connection(stack.url, shop.token("cy", "approver")["token"])
    foreign = stack.admin("GET", "tokens", tenant=shop.name, limit=1)["next_cursor"]
    not_a_number = PageRequest(1).cut([0, 1], lambda _: ("nan", "0"))[1]
    refused = [
        (stack.operator, "tokens", {"limit": limits.PAGE_ITEMS + 1}),
        (stack.operator, "tokens", {"limit": 0}),
        (stack.operator, "tokens", {"cursor": "?"}),
        (stack.operator, "releases", {"cursor": foreign}),
        (stack.operator, "releases", {"cursor": not_a_number}),
        (stack.operator, "usage", {"cursor": foreign}),
        (stack.operator, "usage", {"limit": 1, "format": "csv"}),
        (approver, "approvals", {"cursor": foreign}),
        (approver, "approvals", {"cursor": not_a_number}),
    ]
    with approver:
        for connection, path, params in refused:
            with pytest.raises(SkillcellError) as raised:
                connection.request("GET", f"/v1/admin/{path}", tenant=shop.name, **params)
            assert raised.value.error.code == "invalid_request", (path, params)


def test_more_tokens_and_secrets_than_a_page_are_all_listed(stack, tenant):
    ids = sorted(tenant.token()["id"] for _ in range(MANY))
    names = [f"KEY_{number:03}" for number in range(MANY)]
    for name in names:
        tenant.secret(name, "a-secret-value")
    assert len(stack.admin("GET", "tokens", tenant=tenant.name)["tokens"]) == MANY
    listed = stack.json("token", "list", "--tenant", tenant.name)
    assert (list(listed), [token["id"] for token in listed["tokens"]]) == (["tokens"], ids)

    auditor = tenant.token("ada", "auditor")["token"]
    assert [
        line.split()[1] for line in stack.cli("secret", "list", SKILLCELL_TOKEN=auditor).stdout.splitlines()
    ] == names
    # An auditor's requests are recorded, which shows that the command asked for two pages.
    requests = [event["request"] for event in tenant.events(type="audit.read")]
    assert [f"limit={limits.PAGE_ITEMS}" in request for request in requests] == [True, True]


def test_more_held_calls_than_a_page_are_all_listed_while_some_are_decided(stack, tenant):
    tenant.apply(domains=HOLD)
    tenant.publish("held")
    held = [tenant.call("held").call_id for _ in range(MANY)]
    # Calls that arrive together are held in the same millisecond. Here a page ends among such calls.
    stack.redis.zadd(f"sc:approvals:{tenant.name}", dict.fromkeys(held[:10], 1), xx=True)
    token = tenant.token("ada", "approver")["token"]

    def ids(response):
        return [call["call_id"] for call in response["approvals"]]

    with Connection(stack.url, token) as approver:
        whole = ids(approver.request("GET", "/v1/admin/approvals"))
        assert sorted(whole) == sorted(held)
        assert ids(stack.json("approval", "list", SKILLCELL_TOKEN=token)) == whole
        rejected, cursor = [], None
        while cursor or not rejected:
            page = approver.request("GET", "/v1/admin/approvals", limit=7, cursor=cursor)
            for call_id in ids(page):
                rejected.append(approver.request("POST", f"/v1/admin/approvals/{call_id}", {"approve": False}))
            cursor = page.get("next_cursor")
    assert rejected == [{"rejected": call_id} for call_id in whole]
