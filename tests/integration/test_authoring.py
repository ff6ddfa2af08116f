import json

import pytest

from skillcell.contract import SkillcellError
from tests.support.stack import write_skill

AMOUNT = {"amount": "string"}
PEP_723 = '# /// script\n# dependencies = ["idna==3.6"]\n# ///\nimport idna\nprint(idna.__version__)\n'


@pytest.mark.parametrize(
    ("code", "settings", "said"),
    [
        ("def run(args): return args['amount'] * 1.2", {}, r'With \{"amount":"text"\}.*TypeError.*run.py line 1'),
        ("def run(args): return args['amount'] * 2", {"returns": {"type": "number"}}, "breaks its `returns`"),
        ("import yaml\ndef run(args): pass", {}, r"ModuleNotFoundError.*Nothing provides these imports: yaml"),
        (
            "def run(args): return args['note'].strip()",
            {"parameters": {"note": {"type": ["string", "null"]}}},
            r'With \{"note":null\}.*AttributeError',
        ),
        (
            "def run(args): return args['id'] + 1",
            {"parameters": {"id": {"type": "string", "pattern": "^ORD[0-9]{6}$"}}},
            r'With \{"id":"ORD\d{6}"\}.*TypeError',
        ),
    ],
    ids=["arithmetic", "result", "import", "null", "pattern"],
)
def test_drift_stops_a_release_with_the_failing_input(tenant, code, settings, said):
    with pytest.raises(SkillcellError, match=said):
        tenant.release("drift", code, **{"parameters": AMOUNT, **settings})
    assert tenant.call("drift").error.code == "not_found"


def test_a_skill_that_rejects_its_input_or_needs_the_network_still_publishes(tenant):
    code = """
    import socket, time
    from skillcell.skill import SkillError
    import idna
    time.sleep(0.05)
    def run(args):
        if args["way"] == "city":
            raise SkillError("Unknown city.")
        if args["way"] == "api":
            raise TypeError("no answer") from OSError(101, "Network is unreachable")
        raise KeyError("other")
    """
    ways = {"way": {"enum": ["city", "api", "other"]}}
    failure, advice = tenant.release("fine", code, {"requirements.txt": "idna==3.7"}, parameters=ways).warnings
    assert '{"way":"other"}' in failure
    assert "preload: [idna]" in advice


def test_a_skill_with_no_version_is_numbered_when_its_content_changes(tenant):
    versions = [tenant.release("notes", None, {"a.md": text}, version=None) for text in ("one", "one", "two", "one")]
    assert [(one.ref.version, one.changed) for one in versions] == [
        ("1.0.0", True),
        ("1.0.0", False),
        ("1.0.1", True),
        ("1.0.2", True),
    ]


def test_a_collection_is_published_unchanged_and_goes_on_past_a_bad_skill(stack, tenant, tmp_path):
    def skill(path, front, **files):
        write_skill(
            tmp_path / "all", path, None, {"SKILL.md": front, **{f"scripts/{k}.py": v for k, v in files.items()}}
        )

    skill("a-broken", "---\nname: broken\ndescription: d\nlimits: {timeuot_s: 1}\n---\n")
    skill("deep/er/inline", "---\nname: inline_deps\ndescription: Use when: asked\nauthor: x\n---\n", v=PEP_723)
    skill("prose", "# Prose\n\nNeeds idna.", v="import idna\nprint(idna.__version__)")
    skill("undeclared", "---\ndescription: d\n---\n", v="import fitz")
    skill("z-twin", "---\nname: prose\ndescription: d\n---\n")
    (tmp_path / "overrides.yaml").write_text("prose:\n  requirements: [idna==3.7]\n")
    options = ("--tenant", tenant.name, "--domain", "orders", "--overrides", tmp_path / "overrides.yaml", "--json")
    done = stack.cli("publish", tmp_path / "all", *options, check=False)
    reports = json.loads(done.stdout)["skills"]
    assert done.returncode == 1
    assert [report["status"] for report in reports] == ["error", "published", "published", "published", "error"]
    assert "timeout_s" in reports[0]["error"]["hint"]
    assert "fitz (in scripts/v.py)" in reports[3]["warnings"][0]
    versions = [tenant.data(name, {"script": "scripts/v.py"})["stdout"] for name in ("inline_deps", "prose")]
    assert versions == ["3.6\n", "3.7\n"]


def test_init_lint_test_and_publish(stack, tenant, tmp_path):
    for kind in ("function", "script", "instructions"):
        stack.cli("init", tmp_path / f"my-{kind}", "--kind", kind)
    assert [one["warnings"] for one in stack.json("lint", tmp_path)["skills"]] == [[], [], []]
    function, script, _ = (
        one["findings"]
        for one in sorted(
            stack.json("test", tmp_path, "--tenant", tenant.name)["skills"], key=lambda r: -len(r["findings"])
        )
    )
    assert {finding["verdict"] for finding in function + script} == {"passed"}
    assert (len(function) > 5, len(script)) == (True, 1)
    assert stack.admin("GET", "releases", tenant=tenant.name)["releases"] == []
    assert "not empty" in stack.cli("init", tmp_path / "my-script", check=False).stderr

    code = tmp_path / "my-function/run.py"
    code.write_text(code.read_text().replace(".split()", ""))
    failed = stack.cli("test", code.parent, "--tenant", tenant.name, "--cases", 0, check=False)
    assert (failed.returncode, "not the example's" in failed.stdout) == (1, True)

    bare = stack.json("lint", write_skill(tmp_path, "bare", "def run(args): pass"))["skills"][0]["warnings"]
    assert all(any(word in warning for warning in bare) for word in ("when_not_to_use", "examples", "returns"))
