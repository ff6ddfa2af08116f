import pytest

from skillcell.contract import SkillcellError
from skillcell.core.crypto import keys
from skillcell.publish import collection, requirements, source
from skillcell.publish.options import LoadOptions, read_overrides
from tests.support.stack import write_skill

CODE = "def run(args): return 1"


@pytest.mark.parametrize(
    ("files", "settings", "said"),
    [
        ({"run.py": "def run(:"}, {}, "run.py line 1 is not valid Python"),
        ({"run.py": "def main(args): pass"}, {}, "has no function `run`"),
        ({"run.py": "def run(a, b, c): pass"}, {}, "takes other parameters"),
        ({"schema.json": '{"type": "object",}'}, {}, "not valid JSON"),
        ({"schema.json": '{"type": "array"}'}, {}, "does not describe an object"),
        ({"schema.json": "{}"}, {"parameters": {"a": "string"}}, "both schema.json and"),
        ({"SKILL.md": "---\nname: a\n"}, {}, "never ends"),
        ({"SKILL.md": "---\nname: a\nlimits: [\n---\n"}, {}, "line 4"),
        ({"skill.yaml": "domain: other"}, {}, "disagree"),
        ({"skill.yaml": "limits: {cpus: many}"}, {}, "skill.yaml: limits.cpus"),
        ({}, {"domain": None}, "give --domain"),
        ({}, {"version": "latest"}, "semantic version"),
        ({}, {"parameters": {"a": "text"}}, "Use one of string"),
        ({}, {"permisions": {"network": []}}, "Did you mean 'permissions'"),
        ({}, {"permissions": {"netwrok": []}}, "Did you mean 'network'"),
        ({}, {"limits": {"timeout": 5}}, "Did you mean 'timeout_s'"),
        ({}, {"timeout_s": 5}, "under 'limits'"),
        ({}, {"limits": {"memory_mb": 64, "scratch_mb": 64}}, "below memory_mb"),
        ({"helper.py": ""}, {"preload": ["helper"]}, "own code"),
    ],
)
def test_a_broken_folder_names_its_cause(tmp_path, files, settings, said):
    with pytest.raises(SkillcellError, match=said):
        source.load(write_skill(tmp_path, "a", CODE, files, **settings))


def test_a_folder_that_is_no_skill_says_so(tmp_path):
    for path, said in ((tmp_path, "no SKILL.md"), (tmp_path / "absent", "cannot be read")):
        with pytest.raises(SkillcellError, match=said):
            source.load(path)


def test_the_short_form_of_a_schema(tmp_path):
    short = {"type": "string", "n": {"type": "int", "default": 1}, "o": {"type": "boolean", "required": False}}
    assert source.load(write_skill(tmp_path, "a", CODE, parameters=short)).parameters == {
        "type": "object",
        "properties": {"type": {"type": "string"}, "n": {"type": "integer", "default": 1}, "o": {"type": "boolean"}},
        "required": ["type"],
    }


def test_history_secrets_and_outside_targets_are_never_packed(tmp_path):
    (tmp_path / "outside").write_text("secret")
    files = {
        ".git/config": "",
        ".env": "",
        "sub/.env.local": "",
        "prod.env": "",
        "my.key": keys.generate(),
        "sub/kept.txt": "x",
    }
    folder = write_skill(tmp_path, "a", CODE, files)
    for name, target in {
        "out": "../outside",
        "up": "..",
        "env": ".env",
        "git": ".git",
        "sub/loop": "..",
        "in": "sub/kept.txt",
    }.items():
        (folder / name).symlink_to(target)
    loaded = source.load(folder)
    assert list(loaded.files) == ["SKILL.md", "in", "run.py", "sub/kept.txt"]
    assert any("out is left out" in warning for warning in loaded.warnings)


def test_requirements_as_people_write_them():
    digest = "sha256:" + "a" * 64
    text = f"# why\n\n Pandas >= 2  # note\nx[a]==1 ; python_version>'3' \\\n    --hash={digest}"
    assert requirements.parse(text, "r") == ["Pandas>=2", f'x[a]==1; python_version > "3" --hash={digest}']


@pytest.mark.parametrize(
    "line", ["-e .", "./pkg", "-r other.txt", "--index-url http://x.example", "a @ file:///a", "a-1.tar.gz", "a=1"]
)
def test_a_requirement_cannot_steer_the_admins_machine(line):
    with pytest.raises(SkillcellError, match="line 2"):
        requirements.parse(f"six\n{line}", "r")


def loaded(tmp_path, text, folder="my-skill", **files):
    return source.load(
        write_skill(tmp_path, folder, None, {"SKILL.md": text, **files}), LoadOptions("orders", ["orders"])
    )


@pytest.mark.parametrize(
    ("front", "setting", "value"),
    [
        ("version: 1.10", "version", "1.10.0"),
        ("version: 2", "version", "2.0.0"),
        ("version: v1.2.3", "version", "1.2.3"),
        ("metadata: {version: 1.10, updated: 2025-01-02}", "version", "1.10.0"),
        ("version: 2025-01-02", "version", "1.0.0"),
        ("name: snake_case", "name", "snake_case"),
        ("name: PDF Tools", "name", "pdf-tools"),
        ("name: 文档处理", "name", "my-skill"),
        ("when-to-use: 2025-01-02", "when_to_use", "2025-01-02"),
        ('when_to_use: Use when: the user says "go"', "when_to_use", 'Use when: the user says "go"'),
        ("when_to_use: [one, two]", "when_to_use", "one\ntwo"),
        ("requires: {bins: [git]}", "requires", ()),
        ("domain: Data Science", "domain", "orders"),
        ("allowed-tools: Read\ncreated: 2025-13-45", "description", "说明"),
    ],
)
def test_front_matter_as_it_is_found_in_the_wild(tmp_path, front, setting, value):
    text = f"\ufeff---\ndescription: 说明\n{front}\n---\nBody".replace("\n", "\r\n")
    assert getattr(loaded(tmp_path, text).settings, setting) == value


def test_a_folder_with_no_front_matter_is_described_by_its_first_paragraph(tmp_path):
    skill = loaded(tmp_path, "# Title\n\nDoes one\nthing.\n\nMore.")
    assert (skill.kind, skill.settings.description, skill.versioned) == ("instructions", "Does one thing.", False)


def test_a_script_that_does_not_parse_is_only_a_warning(tmp_path):
    skill = loaded(tmp_path, "Text", **{"scripts/old.py": "print 1", "scripts/new.py": "", "run.py": "print(1)"})
    assert (skill.kind, set(skill.scripts)) == ("script", {"scripts/old.py", "scripts/new.py", "run.py"})
    assert any("old.py line 1" in warning for warning in skill.warnings)


def test_a_schema_with_no_type_is_not_taken_for_the_short_form(tmp_path):
    schema = {"properties": {"city": {"type": "string"}}}
    assert source.load(write_skill(tmp_path, "a", CODE, parameters=schema)).parameters == schema


def test_a_keyword_that_checks_nothing_is_named(tmp_path):
    short = {"min": {"type": "int", "minimum": 1, "x-note": 1}, "rows": {"type": "array", "items": {"maxlength": 3}}}
    (warning,) = source.load(write_skill(tmp_path, "a", CODE, parameters=short)).warnings
    assert warning.endswith("check nothing: rows.maxlength.")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("scripts/a.py", '# /// script\n\n# dependencies = ["six"]\n# ///', "ignored"),
    ],
)
def test_a_script_that_will_not_work_as_meant_is_named(tmp_path, name, text, said):
    assert said in loaded(tmp_path, "Text", **{name: text}).warnings[-1]


def test_an_override_is_found_by_the_published_name_and_a_stray_one_is_known(tmp_path):
    options = LoadOptions(overrides={"pdf-tools": {"version": "1.10"}, "pfd": {}})
    skill = source.load(write_skill(tmp_path, "PDF Tools"), options)
    assert (skill.settings.version, options.unused()) == ("1.10.0", ["pfd"])


def test_an_overrides_version_is_never_rounded(tmp_path):
    (tmp_path / "overrides.yaml").write_text("a: {version: 1.10}")
    with pytest.raises(SkillcellError, match="in quotes"):
        read_overrides(tmp_path / "overrides.yaml")


def test_a_collection_names_the_links_that_it_does_not_follow(tmp_path):
    inside, loop, warnings = write_skill(tmp_path / "all", "a"), tmp_path / "all/loop", []
    for name, target in {"alias": inside, "b": write_skill(tmp_path, "b"), "loop": loop}.items():
        (tmp_path / "all" / name).symlink_to(target)
    assert collection.find([tmp_path / "all", loop], warnings.append) == [inside, loop]
    assert [warning.split()[0] for warning in warnings] == [str(tmp_path / "all/b")]
