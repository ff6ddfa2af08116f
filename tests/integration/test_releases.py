import pytest

from skillcell.contract import SkillcellError
from skillcell.contract.admin import ImageRef
from skillcell.core.crypto import keys
from skillcell.core.queue.canary_counts import CanaryCounts
from skillcell.publish import source
from tests.support.load import steady
from tests.support.stack import until, write_skill

CODE = "def run(args): return 1"
PICKY = "from skillcell.skill import SkillError\ndef run(args):\n    if args: raise SkillError('No such order.')"


def act(tenant, path, body=None):
    return tenant.stack.admin("POST", f"releases/{path}", body, tenant=tenant.name)


def got(tenant, version=None, agent="bot", skill="s"):
    envelope = tenant.client(agent).call(skill, version=version, dry_run=True)
    return envelope.error.rule or envelope.error.code if envelope.error else envelope.version


def agents(tenant, **more):
    tenant.apply(agents={name: {"domains": ["orders"], **own} for name, own in {"bot": {}, **more}.items()})


def test_a_major_is_current_only_by_promotion_and_a_pin_holds(tenant):
    agents(tenant, old={"pins": {"s": 1}}, new={"pins": {"s": "^2.0.0"}})
    for version in ("1.0.0", "1.9.0", "1.10.0", "1.11.0-rc.1", "2.0.0", "2.1.0", "3.0.0"):
        tenant.publish("s", version=version)
    wanted = (None, "1.9.0", "~1.9", ">=2", "1.11.0-rc.1", "^4")
    assert [got(tenant, one) for one in wanted] == ["1.10.0", "1.9.0", "1.9.0", "3.0.0", "1.11.0-rc.1", "not_found"]
    assert got(tenant, agent="new") == tenant.client("new").search().skills[0].version == "2.1.0"
    act(tenant, "s/2.1.0/promote")
    assert [got(tenant), got(tenant, agent="old"), got(tenant, "*", "old")] == ["2.1.0", "1.10.0", "1.10.0"]
    assert (got(tenant, "2.1.0", "old"), tenant.client("old").describe("s").version) == ("pin", "1.10.0")
    # 2.0.0 was never current, so the way back leads past it.
    assert [act(tenant, "s/rollback")["current"] for _ in range(3)] == ["s@1.10.0", "s@1.9.0", "s@1.0.0"]
    with pytest.raises(SkillcellError, match="no earlier release"):
        act(tenant, "s/rollback")
    assert (got(tenant), got(tenant, "^1.0.0"), got(tenant, "1.10.0")) == ("1.0.0", "1.0.0", "1.10.0")


def test_each_stage_decides_who_gets_a_release(tenant):
    agents(tenant, tester={"environment": "sandbox"})
    tenant.publish("s")
    tenant.publish("s", version="1.1.0", stage="staged")
    seen = {}
    for stage in ("staged", "sandbox", "production", "deprecated", "disabled"):
        act(tenant, "s/1.1.0/stage", {"stage": stage, "reason": "Use t."})
        seen[stage] = [got(tenant, one, agent) for agent in ("bot", "tester") for one in (None, "1.1.0")]
        assert tenant.client("tester").search().skills[0].version == seen[stage][2]
    assert seen == {
        "staged": ["1.0.0", "stage", "1.0.0", "stage"],
        "sandbox": ["1.0.0", "stage", "1.1.0", "1.1.0"],
        "production": ["1.1.0"] * 4,
        "deprecated": ["1.0.0", "1.1.0"] * 2,
        "disabled": ["1.0.0", "stage"] * 2,
    }
    act(tenant, "s/1.0.0/stage", {"stage": "deprecated", "reason": "Use t."})
    assert tenant.call("s").warnings == [tenant.client().describe("s").deprecated] == ["s@1.0.0 is deprecated. Use t."]
    act(tenant, "s/1.1.0/revoke")
    with pytest.raises(SkillcellError, match="revoked"):
        act(tenant, "s/1.1.0/stage", {"stage": "production"})
    tenant.publish("trial", environment="sandbox")
    assert [[one.name for one in tenant.client(name).search().skills] for name in ("bot", "tester")] == [
        ["s"],
        ["s", "trial"],
    ]


def test_a_breaking_change_needs_a_major_and_wider_rights_need_consent(stack, tenant):
    tenant.apply(domains={"orders": {"permissions": {"network": ["*.a.example"]}}, "finance": {}})
    pattern = {"type": "string", "pattern": "^a"}
    tenant.publish("s", CODE, parameters={"a": pattern})

    def publish(*options, **settings):
        folder = tenant.write("s", CODE, **{"parameters": {"a": pattern}, "version": "1.1.0"} | settings)
        done = stack.cli("publish", folder, "--tenant", tenant.name, *options, check=False)
        return done.returncode, done.stdout + done.stderr

    code, said = publish("--assume-compatible", parameters={"a": pattern, "b": "integer"})
    assert (code, "argument `b` is now required" in said, "version 2.0.0" in said) == (1, True, True)
    # The dispatcher refuses it too, whatever a publisher's own program does.
    with pytest.raises(SkillcellError, match="cannot be told"):
        tenant.publish("s", CODE, version="1.1.0", parameters={"a": pattern | {"pattern": "^[ab]"}})
    wider = {"permissions": {"network": ["x.a.example"]}, "preload": ["json"], "version": "2.0.0"}
    code, said = publish(**wider)
    assert (code, "+ network x.a.example; + preload json" in said) == (1, True)
    code, said = publish("--accept-permissions", **wider)
    assert (code, "Calls with no version get 1.0.0" in said) == (0, True)
    assert tenant.events()[-1]["accepted"] == ["+ network x.a.example", "+ preload json"]


def test_a_promotion_is_judged_against_what_went_live_meanwhile(tenant):
    tenant.publish("s", CODE, parameters={})
    tenant.publish("s", CODE, parameters={}, version="1.2.0", stage="staged")
    tenant.publish("s", CODE, parameters={"a": {"type": "string", "required": False}}, version="1.1.0")
    with pytest.raises(SkillcellError, match="`a` is no longer taken"):
        act(tenant, "s/1.2.0/promote")


def test_a_skill_with_no_version_is_numbered_by_what_changed(tenant):
    def number(*scripts, text=""):
        folder = tenant.write("s", files={f"scripts/{name}.py": text for name in scripts}, version=None)
        ref = tenant.publisher().publish(source.load(folder)).ref
        for name in scripts:
            (folder / f"scripts/{name}.py").unlink()
        return ref.version

    numbers = [number("a"), number("a"), number("a", text="#"), number("a", "b"), number("b")]
    assert (numbers, got(tenant, "2.0.0"), got(tenant, "^1")) == (
        ["1.0.0", "1.0.0", "1.0.1", "1.1.0", "2.0.0"],
        "invalid_args",
        "invalid_args",
    )


def test_publishing_promoting_and_rolling_back_fail_no_call(tenant):
    tenant.publish("s", CODE)
    with steady(tenant.client(), "s") as envelopes:
        for change, version in (
            (lambda: tenant.release("s", CODE, version="1.1.0"), "1.1.0"),
            (lambda: (tenant.publish("s", CODE, version="2.0.0"), act(tenant, "s/2.0.0/promote")), "2.0.0"),
            (lambda: act(tenant, "s/rollback"), "1.1.0"),
            (lambda: act(tenant, "s/rollback"), "1.0.0"),
        ):
            change()
            assert tenant.call("s").version == version
    assert {one.status for one in envelopes} == {"success"}


def test_a_call_in_flight_keeps_its_release(tenant):
    slow = "import time\ndef run(args): time.sleep(0.3); return {!r}"
    tenant.publish("s", slow.format("old"), max_concurrency=1)
    tenant.publish("s", slow.format("new"), max_concurrency=1, version="1.1.0")
    waiting = [tenant.client().submit("s") for _ in range(3)]
    act(tenant, "s/1.1.0/stage", {"stage": "staged"})
    assert [tenant.client().wait(one.call_id, 30).data for one in waiting] == ["new"] * 3
    assert tenant.data("s") == "old"


def test_a_revoked_or_lower_release_is_no_way_round_the_checks(tenant):
    network = {"permissions": {"network": ["a.example"]}}
    tenant.apply(domains={"orders": network, "finance": {}})
    tenant.publish("s", version="1.5.0")
    with pytest.raises(SkillcellError, match="would break"):
        tenant.publish("s", CODE, version="1.4.0", parameters={"a": "string"})
    tenant.publish("s", version="2.0.0", **network)
    act(tenant, "s/2.0.0/promote")
    act(tenant, "s/2.0.0/revoke")
    assert act(tenant, "s/rollback") == {"current": "s@1.5.0"}
    with pytest.raises(SkillcellError, match="asks for more"):
        tenant.release("s", version="2.0.1", **network)


def canary(tenant, code, baseline=CODE, **terms):
    tenant.publish("s", baseline)
    tenant.publish("s", code, version="1.1.0", stage="staged")
    return lambda: act(tenant, "s/1.1.0/canary", {"percent": 30} | terms)


def verdict(tenant):
    until(lambda: not tenant.stack.admin("GET", "releases", tenant=tenant.name)["canaries"], 90)
    return next((e["type"], e["actor"]) for e in reversed(tenant.events()) if e["type"].startswith("canary."))


@pytest.mark.parametrize(
    "code",
    [
        "def run(args): raise KeyError",
        # Declared failures do not trip the breaker.
        "from skillcell.skill import SkillError\ndef run(args): raise SkillError('no', kind='fatal')",
        # It blames callers whom the baseline serves.
        "from skillcell.skill import SkillError\ndef run(args): raise SkillError('no')",
    ],
)
def test_a_broken_canary_is_rolled_back_by_itself(tenant, code, record_property):
    start = canary(tenant, code)
    with steady(tenant.client(), "s", callers=32) as envelopes:
        start()
        assert verdict(tenant) == ("canary.rolled_back", "system")
    failed = [one for one in envelopes if one.error]
    record_property("failed", len(failed))
    assert (5 <= len(failed) <= 20, {one.version for one in failed}, got(tenant)) == (True, {"1.1.0"}, "1.0.0")


def test_a_healthy_canary_is_promoted_whatever_callers_get_wrong(tenant):
    start = canary(tenant, PICKY, PICKY, min_calls=40)
    client = tenant.client()
    with steady(client, "s", callers=2) as good, steady(client, "s", {"order": 1}, callers=2) as bad:
        start()
        assert verdict(tenant) == ("canary.promoted", "system")
    assert ({one.status for one in good}, got(tenant)) == ({"success"}, "1.1.0")
    assert any(one.error for one in bad)


def test_a_canary_ends_when_another_release_goes_live(tenant):
    canary(tenant, CODE)()
    tenant.publish("s", CODE, version="1.0.1")
    assert (verdict(tenant), got(tenant), got(tenant, "1.1.0")) == (("canary.overtaken", "system"), "1.0.1", "stage")


def test_a_canary_that_passes_but_no_longer_fits_stays_staged_and_says_why(tenant):
    optional = {"type": "string", "required": False}
    tenant.publish("s", CODE, parameters={"b": optional})
    tenant.publish("s", CODE, version="1.1.0", stage="staged", parameters={"a": optional, "b": optional})
    tenant.publish("s", CODE, version="1.2.0", stage="staged", parameters={"b": optional})
    act(tenant, "s/1.2.0/canary", {"percent": 50, "min_calls": 20})
    act(tenant, "s/1.1.0/stage", {"stage": "deprecated"})
    with steady(tenant.client(), "s", callers=2):
        assert verdict(tenant) == ("canary.overtaken", "system")
    assert "`a` is no longer taken" in tenant.stack.cli("releases", "s", "--tenant", tenant.name).stdout
    assert got(tenant) == "1.0.0"


def test_a_release_that_no_call_could_get_is_not_promoted(stack, tenant):
    network, private = {"permissions": {"network": ["a.example"]}}, keys.generate()
    tenant.apply(domains={"orders": network, "finance": {}})
    key = stack.admin("POST", "keys", {"tenant": tenant.name, "public_key": keys.public_half(private)})["id"]
    tenant.publisher(private).publish(source.load(tenant.write("s")))
    tenant.publish("s", version="1.1.0")
    tenant.publish("s", CODE, version="2.0.0", stage="staged", **network)
    tenant.apply()
    stack.admin("POST", f"keys/{key}/revoke", tenant=tenant.name)
    for path, why in (("s/2.0.0/promote", "beyond the cap"), ("s/rollback", "no longer trusted")):
        with pytest.raises(SkillcellError, match=why):
            act(tenant, path)
    assert got(tenant) == "1.1.0"
    listed = stack.cli("releases", "s", "--tenant", tenant.name).stdout.splitlines()
    assert ["untrusted signer" in line for line in listed] == [False, False, True]


def test_a_conversation_stays_on_its_side(tenant):
    canary(tenant, PICKY, PICKY, min_calls=10_000)()

    def side(number, **more):
        return tenant.call("s", context={"conversation_id": f"c{number}"}, **more).version

    sides = [side(number) for number in range(60)]
    assert (sides == [side(number) for number in range(60)], 8 < sides.count("1.1.0") < 30) == (True, True)
    number = sides.index("1.1.0")
    plan = tenant.client().plan([{"id": "a", "skill": "s"}], context={"conversation_id": f"c{number}"})
    assert (plan.steps["a"].version, side(number, version="1.0.0")) == ("1.1.0", "1.0.0")
    # One conversation's mistakes do not count against the canary, but they might be its fault.
    mistaken = [tenant.call("s", {"order": 1}, context={"conversation_id": f"c{number}"}) for _ in range(30)]
    assert [one.version for one in mistaken] == ["1.1.0"] * 3 + ["1.0.0"] * 27
    (running,) = tenant.stack.admin("GET", "releases", tenant=tenant.name)["canaries"]
    assert [(one.declined, one.stuck) for one in CanaryCounts(tenant.stack.redis).read(running["id"])] == [(1, 1)] * 2
    number = sides.index("1.1.0", number + 1)
    assert side(number) == "1.1.0"
    assert (act(tenant, "s/rollback"), side(number)) == ({"current": "s@1.0.0"}, "1.0.0")


def test_a_plugin_is_published_granted_and_withdrawn_as_one(stack, tenant):
    tenant.apply(domains={"orders": {}, "finance": {"grants": [{"to": "bot", "plugins": ["books"]}]}})
    folder = tenant.folder / "books"

    def publish(**skills):
        for name, settings in skills.items():
            write_skill(folder / "skills", name, **{"version": None, "domain": None} | settings)
        (folder / "plugin.yaml").write_text("name: books\ndomain: finance\n")
        return stack.cli("publish", folder, "--tenant", tenant.name, check=False).returncode

    def versions():
        return [got(tenant, skill=name) for name in "abc"]

    assert (publish(a={}, b={"code": "import absent\ndef run(): pass"}), versions()) == (1, ["not_found"] * 3)
    assert (publish(b={"code": CODE}), versions()) == (0, ["1.0.0", "1.0.0", "not_found"])
    assert (publish(c={}), versions()) == (0, ["1.1.0"] * 3)
    for alone in (
        lambda: act(tenant, "a/1.1.0/revoke"),
        lambda: tenant.publish("a", version="1.2.0", domain="finance"),
    ):
        with pytest.raises(SkillcellError, match="part of the plugin books"):
            alone()
    (folder / "skills/c/note.txt").write_text("Changed.")
    pushed = stack.json("publish", folder, "--tenant", tenant.name, "--no-sign")["skills"]
    refs = [tenant.publisher().sign(ImageRef(**{key: one[key] for key in ImageRef.model_fields})) for one in pushed]
    with pytest.raises(SkillcellError, match="this lacks b, c"):
        stack.admin("POST", "plugins", {"images": refs[:1]})
    stack.cli("release", *(one["reference"] for one in pushed), "--stage", "staged")
    act(tenant, "books/rollback")
    assert versions() == ["1.0.0", "1.0.0", "stage"]
    act(tenant, "books/1.0.0/revoke")
    assert versions() == ["revoked-release", "revoked-release", "stage"]


def test_a_skill_that_a_plugin_took_over_no_longer_moves_alone(stack, tenant):
    tenant.publish("s")
    folder = tenant.folder / "books"
    write_skill(folder / "skills", "s", version=None)
    (folder / "plugin.yaml").write_text("name: books\ndomain: orders\nversion: 1.1.0\n")
    stack.cli("publish", folder, "--tenant", tenant.name)
    for path in ("s/1.0.0/promote", "s/rollback"):
        with pytest.raises(SkillcellError, match="part of the plugin books"):
            act(tenant, path)
    assert (got(tenant), got(tenant, "1.0.0")) == ("1.1.0", "1.0.0")
