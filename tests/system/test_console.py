"""The console in a real browser, on a real stack."""

import csv
import hashlib
import json
import re

import pytest
from playwright.sync_api import expect

from skillcell import limits
from skillcell.client.connection import Connection
from skillcell.contract import SkillcellError
from skillcell.core.crypto import keys
from skillcell.publish import source
from tests.support.stack import until
from tests.system.browser import Console, chromium

MARKUP = "<img src=x onerror=alert(1)><b id=made>bold</b>"
FORMULA = "=1+2"
SHAPE = {
    "amount": "number",
    "account": {"type": "integer", "required": False},
    "note": {"type": "string", "required": False},
    "card": {"type": "string", "writeOnly": True, "required": False},
    "speed": {"type": "string", "enum": ["slow", "fast"], "required": False},
    "lines": {
        "type": "array",
        "items": {"type": "object", "properties": {"sku": {"type": "string"}}},
        "required": False,
    },
}
REFUND = """
def run(args):
    print(args.get("note", ""))
    open("slip.txt", "w").write("refunded")
    return {**args, "card": len(args.get("card", ""))}
"""
REVIEWING = ["Overview", "Catalog", "Trace a call", "Audit log", "Review"]


@pytest.fixture(scope="module")
def shop(stack):
    held = {"skills": ["refund"], "when": {"amount": {"above": 500}}, "then": "require_approval"}
    network = {"network": ["api.shop.example"]}
    domains = {
        "orders": {"conditions": [held], "permissions": network},
        "finance": {"grants": [{"to": "bot", "skills": ["rates"]}]},
    }
    tenant = stack.tenant("console", domains=domains)
    tenant.publish("refund", REFUND, parameters=SHAPE, description=f"Refunds. {MARKUP}", permissions=network)
    tenant.publish("rates", domain="finance")
    tenant.tokens = {role: tenant.token(role, role)["token"] for role in ("admin", "approver", "auditor")}
    tenant.tokens |= {"agent": tenant.token()["token"], "operator": stack.operator.token}
    return tenant


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def console(browser, stack):
    """Every test also shows that no page breaks the content policy, fails, or asks another origin."""
    opened = Console(browser, stack.url)
    yield opened
    opened.context.close()
    assert opened.faults == []


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def test_signing_in_keeps_no_token_and_each_role_sees_its_own_pages(console, shop):
    page = console.page
    page.goto(f"{console.url}/console")
    page.get_by_label("Token").fill("skc_wrong")
    console.press("Sign in")
    expect(page.get_by_role("alert")).to_have_text("The token is not known.")
    admin = [*REVIEWING[:2], "Try a skill", *REVIEWING[2:]]
    menus = {"agent": ["Try a skill"], "approver": ["Approvals"], "auditor": REVIEWING, "admin": admin}
    for role, menu in menus.items():
        console.sign_in(shop.tokens[role])
        page.reload()
        expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(menu)
        assert shop.tokens[role] not in json.dumps(console.context.storage_state()) + page.content()
        assert page.evaluate("document.cookie") == ""
        console.press("Sign out")
        expect(page.get_by_label("Token")).to_be_focused()
        assert console.context.cookies() == []


def test_a_revoked_token_returns_to_signing_in(console, shop, stack):
    token = shop.token("leaver", "auditor")
    page = console.sign_in(token["token"], "#/call")
    stack.admin("POST", f"tokens/{token['id']}/revoke")
    page.get_by_role("link", name="Catalog").click()
    expect(page.get_by_role("alert")).to_have_text("The token was revoked.")
    expect(page.get_by_label("Token")).to_be_visible()


def test_an_admin_tries_a_skill_and_traces_the_call(console, shop):
    page = console.sign_in(shop.tokens["admin"], "#/try?agent=bot&skill=refund")
    page.get_by_label("amount").fill("much")
    console.press("Call")
    expect(page.get_by_role("alert")).to_contain_text("amount: expected")

    page.get_by_label("amount").fill("12.5")
    expect(page.get_by_label("card")).to_have_attribute("type", "password")
    page.get_by_label("card").fill("4111-secret")
    page.get_by_label("speed").select_option("fast")
    console.press("Add to lines")
    page.get_by_label("sku").fill("A1")
    page.get_by_text("Version, context and files").click()
    page.get_by_label("Files").set_input_files({"name": "proof.txt", "mimeType": "text/plain", "buffer": b"paid"})
    page.get_by_label("Dry run").check()
    console.press("Call")
    expect(card(page, "Result")).to_contain_text("would accept this call")
    page.get_by_label("Dry run").uncheck()
    console.press("Call")
    given = {"amount": 12.5, "speed": "fast", "lines": [{"sku": "A1"}]}
    assert json.loads(page.locator(".json").inner_text()) == given | {"card": 11}
    assert console.download("slip.txt") == "refunded"

    page.get_by_label("Edit as JSON").check()
    assert json.loads(page.get_by_label("Arguments as JSON").input_value()) == given
    call_id = card(page, "Result").get_by_role("link").inner_text()
    card(page, "Result").get_by_role("link").click()
    release = shop.stack.admin("GET", "releases", tenant=shop.name, name="refund")["releases"][0]
    for fact in ("success", "admin:admin", "domain-member", release["digest"], release["signer"]):
        expect(card(page, "Decision")).to_contain_text(fact)
    expect(card(page, "Arguments")).to_contain_text('"sku": "A1"')
    expect(card(page, "Arguments")).to_contain_text(f"proof.txt SHA-256 {hashlib.sha256(b'paid').hexdigest()}")
    assert "4111" not in page.locator("main").inner_text()
    assert call_id in console.download("Download the receipt")


def test_an_approver_sees_exactly_what_is_asked_and_decides(console, shop):
    args = {"amount": 900, "account": 2**63 - 1, "note": f"pay \u202e001\u200b {MARKUP}{'x' * 3000}", "card": "4111"}
    wanted, unwanted = shop.call("refund", args), shop.call("refund", {"amount": 901})
    page = console.sign_in(shop.tokens["approver"])
    first, second = (page.get_by_role("region", name=one.call_id) for one in (wanted, unwanted))
    for shown in (str(2**63 - 1), f"pay U+202E001U+200B {MARKUP}{'x' * 3000}", '"card": "(hidden)"'):
        expect(first).to_contain_text(shown)
    assert (console.fits(), page.locator("main img, #made").count()) == (True, 0)
    first.get_by_role("button", name="Approve").click()
    expect(first).to_contain_text("Approved: refund@1.0.0 for bot.")
    second.get_by_label("Reason").fill("Too much.")
    second.get_by_role("button", name="Reject").click()
    expect(page.get_by_role("status")).to_have_text("Nothing more is waiting.")
    assert shop.client().wait(wanted.call_id).data["amount"] == 900
    assert "Too much." in shop.client().wait(unwanted.call_id).error.message

    console.press("Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    console.sign_in(shop.tokens["admin"], f"#/call?id={unwanted.call_id}")
    expect(card(page, "Decision")).to_contain_text("rejected by approver:approver")
    expect(card(page, "Timeline")).to_contain_text("Too much.")


def test_the_inbox_shows_more_calls_than_one_page_of_the_api(console, stack):
    hold = {"skills": ["refund"], "then": "require_approval"}
    crowded = stack.tenant("console-crowded", domains={"orders": {"conditions": [hold]}, "finance": {}})
    crowded.publish("refund")
    held = [crowded.call("refund").call_id for _ in range(limits.PAGE_ITEMS + 1)]
    page = console.sign_in(crowded.token("ada", "approver")["token"])
    expect(page.get_by_role("status")).to_have_text(f"{len(held)} calls are waiting.")
    for call_id in held:
        crowded.client().cancel(call_id)


def test_no_argument_can_reorder_a_number_or_swamp_the_inbox(console, shop):
    notes = ("\u05d0 1111 2222", "\u200b" * 200_000)
    turned, huge = (shop.call("refund", {"amount": 900, "note": note}) for note in notes)
    page = console.sign_in(shop.tokens["approver"])
    left_of = """(element, digits) => {
        const range = new Range(), text = element.lastChild;
        range.setStart(text, text.data.indexOf(digits));
        range.setEnd(text, range.startOffset + 4);
        return range.getBoundingClientRect().left;
    }"""
    note = page.get_by_role("region", name=turned.call_id).locator(".string")
    assert note.evaluate(left_of, "1111") < note.evaluate(left_of, "2222")
    expect(page.get_by_role("region", name=huge.call_id)).to_contain_text("This is too long to show")
    assert json.loads(console.download("Download it"))["note"] == notes[1]
    for call in (turned, huge):
        shop.client().cancel(call.call_id)
    expect(page.get_by_text("It waits no longer")).to_have_count(2)


def test_markup_in_a_description_arguments_and_output_stays_text(console, shop):
    page = console.sign_in(shop.tokens["admin"], "#/catalog")

    def stays_text(*places):
        for place in places:
            expect(place).to_contain_text(MARKUP)
        assert page.locator("main img, #made").count() == 0

    stays_text(page.get_by_role("region", name="refund"))
    page.get_by_role("region", name="refund").get_by_role("link", name="Try").click()
    page.get_by_label("Edit as JSON").check()
    page.get_by_label("Arguments as JSON").fill(json.dumps({"amount": 1, "note": MARKUP}))
    console.press("Call")
    stays_text(card(page, "refund@1.0.0"), card(page, "Result"))
    card(page, "Result").get_by_role("link").click()
    stays_text(card(page, "Arguments"), card(page, "Result"), card(page, "Printed"))


def test_an_auditor_finds_a_denial_and_a_formula_stays_text(console, shop):
    denied = shop.client("clerk").call("refund", {"amount": 1})
    for _ in range(51):
        shop.call(FORMULA)
    page = console.sign_in(shop.tokens["auditor"], "#/audit")
    rows = page.locator("tbody tr")
    page.get_by_label("Skill").fill(FORMULA)
    console.press("Search")
    expect(page.get_by_text("50 events, newest first; there are more")).to_be_focused()
    console.press("Older")
    expect(rows).to_have_count(1)
    assert [row["skill"] for row in csv.DictReader(console.download("CSV").splitlines())] == [f"'{FORMULA}"] * 51
    assert json.loads(console.download("JSON Lines").splitlines()[0])["skill"] == FORMULA
    assert "class_uid" in json.loads(console.download("OCSF").splitlines()[0])

    page.get_by_label("Skill").fill("")
    page.get_by_label("Agent").fill("clerk")
    page.get_by_label("Only denials").check()
    console.press("Search")
    expect(rows).to_contain_text(["domain-ownership"])
    rows.get_by_role("link").click()
    expect(page.get_by_label("Call id")).to_have_value(denied.call_id)
    expect(card(page, "Decision")).to_contain_text("Refused bydomain-ownership")
    expect(card(page, "Result")).to_contain_text("Only an admin can read it.")
    assert json.loads(console.download("Download the receipt"))["call_id"] == denied.call_id

    console.go("Review")
    expect(page.get_by_role("table", name="Denials")).to_contain_text("domain-ownership")
    expect(page.get_by_role("table", name="Access across domains")).to_contain_text("rates")
    expect(page.get_by_role("table", name="Network and secrets")).to_contain_text("api.shop.example")


def test_the_log_verifies_and_a_checkpoint_that_does_not_fit_is_shown(console, shop):
    page = console.sign_in(shop.tokens["auditor"], "#/audit")
    console.press("Verify the log")
    expect(page.get_by_text("The log verifies")).to_be_visible()
    kept = console.download("Keep this checkpoint")
    page.get_by_text("Against a checkpoint that you kept").click()
    page.get_by_label("Kept checkpoint").fill(kept.strip())
    console.press("Verify the log")
    expect(page.get_by_text("It extends the checkpoint that you kept.")).to_be_visible()
    page.get_by_label("Kept checkpoint").fill(re.sub(r"\n\d+\n", "\n999999\n", kept))
    console.press("Verify the log")
    expect(page.get_by_role("alert")).to_contain_text("checkpoint")
    expect(page.get_by_text("The log verifies")).to_have_count(0)


def test_the_operator_picks_a_tenant_and_its_overview_refreshes_itself(console, shop, stack):
    quiet = stack.tenant("console-quiet")
    page = console.sign_in(shop.tokens["operator"], f"#/catalog?tenant={shop.name}")
    expect(page.get_by_role("region", name="rates")).to_contain_text("production")
    page.get_by_label("Tenant").select_option(quiet.name)
    expect(page.get_by_text("No skill has been published.")).to_be_visible()
    page.clock.install()
    console.go("Overview")
    expect(page.get_by_text("No call has ended in this period.")).to_be_visible()
    quiet.call("absent")
    refused = page.locator(".tiles .card", has_text="Refused").locator(".figure")
    until(lambda: page.clock.fast_forward(5000) or refused.inner_text() == "1")
    assert page.locator(".plot svg").count() == 4
    page.get_by_role("img", name="Errors").press("End")
    expect(card(page, "Errors").locator(".legend")).to_contain_text(re.compile(r"Refused [01]"))


def test_an_agent_calls_a_skill_by_keyboard_alone(console, shop):
    page, keys = console.page, console.page.keyboard
    page.goto(f"{console.url}/console")
    expect(page.get_by_label("Token")).to_be_focused()
    keys.type(shop.tokens["agent"] + "\n")
    heading = page.get_by_role("heading", name="Try a skill")
    expect(heading).to_be_focused()
    for _ in ("Sign out", "the menu", "the skip link"):
        keys.press("Shift+Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    keys.press("Enter")
    expect(heading).to_be_focused()
    console.tab_to(page.get_by_label("Skill", exact=True))
    keys.press("ArrowDown")
    console.tab_to(page.get_by_label("amount"))
    keys.type("7\n")
    expect(card(page, "Result")).to_contain_text('"amount": 7')
    console.tab_to(page.get_by_role("button", name="slip.txt"))


def test_one_huge_held_call_or_a_schema_that_refers_to_itself_breaks_no_page(console, stack):
    held = {"conditions": [{"skills": ["held"], "then": "require_approval"}]}
    tenant = stack.tenant("console-large", domains={"orders": held, "finance": {}})
    tenant.publish("held")
    tenant.publish(
        "tree", REFUND, parameters={"type": "object", "properties": {n: {"$ref": "#"} for n in "abcdefghij"}}
    )
    tenant.call("held", context={"x": json.loads("[" * 180 + "0," * 1_550_000 + "0" + "]" * 180)}, wait_s=0)
    tenant.call("held", wait_s=0)
    page = console.sign_in(tenant.token("grace", "approver")["token"])
    expect(page.get_by_role("button", name="Approve")).to_have_count(2)
    expect(page.get_by_text("too long to show")).to_be_visible()
    console.press("Sign out")
    console.sign_in(tenant.token()["token"], "#/try?skill=tree")
    expect(page.get_by_role("heading", name="tree@1.0.0")).to_be_visible()
    assert 100 < page.locator("textarea").count() < 400


def test_a_reviewer_is_told_of_erasure_delay_and_a_revoked_key_and_finds_each_denial(console, stack):
    tenant, private = stack.tenant("console-review"), keys.generate()
    key = stack.admin("POST", "keys", {"tenant": tenant.name, "public_key": keys.public_half(private)})["id"]
    tenant.publisher(private).publish(source.load(tenant.write("old")))
    stack.admin("POST", f"keys/{key}/revoke", tenant=tenant.name)
    tenant.publish("note")
    erased = tenant.call("note").call_id
    stack.admin("POST", "audit/erase", {"call_id": erased}, tenant=tenant.name)
    with pytest.raises(SkillcellError, match="role"):
        Connection(stack.url, tenant.client().token).request("GET", "/v1/admin/tokens")
    tenant.apply(agents={"slow": {"domains": ["orders"], "quotas": {"rate_per_s": 0.001}}})
    plan = tenant.client("slow").plan([{"id": "a", "skill": "note"}], wait_s=0)
    deferred = until(lambda: tenant.events(type="call.deferred"))[0]["call_id"]
    Connection(stack.url, tenant.client("slow").token).request("POST", f"/v1/plans/{plan.plan_id}/cancel")

    page = console.sign_in(tenant.token("ada", "admin")["token"], f"#/call?id={erased}")
    expect(card(page, "Result")).to_contain_text("It has been erased.")
    page.get_by_label("Call id").fill(deferred)
    console.press("Show")
    expect(card(page, "Decision")).to_contain_text("Put off byagent-rate")
    console.go("Catalog")
    expect(page.get_by_role("table").filter(has_text="untrusted")).to_have_attribute("aria-label", "Releases of old")
    console.go("Review")
    page.get_by_role("row").filter(has_text="agent:bot").get_by_role("link").click()
    expect(page.get_by_role("row").filter(has_text="request.refused")).to_have_count(1)
