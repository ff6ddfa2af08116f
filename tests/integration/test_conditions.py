"""`requires`, `provides`, repairs and dry runs, through a whole call."""

import pytest

from skillcell.contract import SkillcellError

ECHO = "def run(args): return args"


def test_a_call_that_lacks_context_is_told_which_of_its_skills_provide_it(tenant):
    tenant.publish("find-user", ECHO, provides=["user"])
    tenant.publish("not-mine", ECHO, provides=["user"], domain="finance")
    tenant.publish("greet", "def run(args, ctx): return ctx['user']['id']", requires=["user.id", "locale"])
    refused = tenant.call("greet", context={"user": {"id": None}})
    assert (refused.error.code, refused.error.kind, refused.attempts) == ("missing_context", "correctable", 0)
    assert "user.id from the result of find-user; locale (no skill" in refused.error.hint
    tenant.publish("find-locale", ECHO, provides=["locale.language"])
    assert "locale from the result of find-locale" in tenant.call("greet").error.hint
    found = tenant.data("find-user", {"user": {"id": 0}})
    assert tenant.data("greet", context=found | {"locale": "nb"}) == 0
    broken = tenant.call("find-user", {"other": 1})
    assert (broken.error.code, broken.data) == ("invalid_result", None)


def test_a_script_provides_files_and_printed_keys(tenant):
    tenant.publish("shell", None, {"scripts/do.sh": 'eval "$1"'}, provides=["out.csv", "rows"])
    for command, status in (("""touch out.csv; echo '{"rows": 0}'""", "success"), ("touch out.csv", "error")):
        assert tenant.call("shell", {"script": "scripts/do.sh", "argv": [command]}).status == status


def test_the_skill_gets_repaired_arguments_and_defaults_and_the_caller_is_told(tenant):
    tenant.publish("echo", ECHO, parameters={"n": "integer", "unit": {"type": "string", "default": "kg"}})
    envelope = tenant.call("echo", {"n": "10", "unit": None})
    assert envelope.data == {"n": 10, "unit": "kg"}
    assert len(envelope.warnings) == 2


def test_a_dry_run_checks_everything_and_runs_nothing(tenant):
    examples = [{"args": {"n": n}, "result": {"double": 2 * n}} for n in (1, 2)]
    tenant.publish("double", "raise SystemExit\ndef run(args): pass", parameters={"n": "integer"}, examples=examples)
    envelope = tenant.call("double", {"n": 2}, dry_run=True, files=[{"path": "a", "text": "a"}])
    assert (envelope.status, envelope.dry_run, envelope.data) == ("success", True, {"double": 4})
    assert "not a real result" in envelope.result_summary
    assert [event["type"] for event in tenant.events(call_id=envelope.call_id)] == ["call.dry_run"]
    assert tenant.call("double", {"n": "x"}, dry_run=True).error.code == "invalid_args"
    assert tenant.client("clerk").call("double", {"n": 1}, dry_run=True).error.code == "forbidden"
    assert not tenant.stack.cells(f"{tenant.name}/double@1.0.0")
    assert not (tenant.stack.home.path / "files" / tenant.name).exists()


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"parameters": {"n": {"type": "integer", "default": "ten"}}}, "breaks its own schema"),
        ({"parameters": {"n": "integer"}, "examples": [{"args": {"m": 1}}]}, "Example 1"),
        ({"returns": {"n": "integer"}, "examples": [{"result": {"n": "x"}}]}, "its result"),
    ],
)
def test_a_default_or_example_that_breaks_its_schema_is_caught_at_publish(tenant, settings, said):
    with pytest.raises(SkillcellError, match=said):
        tenant.release("echo", ECHO, **settings)
