import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.contract import SkillcellError
from skillcell.core.schema.references import substitute

FILE = {"path": "out/a.b.csv", "ref": "r"}
KNOWN = {
    "a": {
        "data": {"n": 1, "rows": [{"x": None}], "a.b": True, "7": "seven"},
        "files": [FILE, {"path": "2027.csv", "ref": "y"}, 1],
    },
    "args": {},
}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{a.data.n}}", 1),
        ("{{ a.result.rows }}", [{"x": None}]),
        ("{{a.data.rows.0.x}}", None),
        ("{{a.data.rows[0]}}", {"x": None}),
        ('{{a.data["a.b"]}}', True),
        ("{{a.data.7}}", "seven"),
        ("n={{a.data.n}}, {{a.data.rows}}", 'n=1, [{"x":null}]'),
        ("{{a.files.0.ref}}", "r"),
        ("{{a.files.out/a.b.csv.ref}}", "r"),
        ("{{a.files['out/a.b.csv']}}", FILE),
        ("{{a.files.2027.csv.ref}}", "y"),
        ("Dear {{user.name}}", "Dear {{user.name}}"),
        ("\\{{a.data.n}}", "{{a.data.n}}"),
        ("{{a.data.n + 1}}", "{{a.data.n + 1}}"),
        ({"kept": ["{{a.data.n}}"], "optional": "{{args.absent}}"}, {"kept": [1]}),
    ],
)
def test_a_reference_gives_its_value_with_its_type(template, value):
    assert repr(substitute(template, KNOWN)) == repr(value)


@pytest.mark.parametrize(
    "template", ["{{a.data.m}}", "{{a.data.n.__class__}}", "{{a.data.rows.1}}", "{{a.files.x}}", "is {{args.x}}"]
)
def test_one_that_leads_nowhere_says_so(template):
    with pytest.raises(SkillcellError, match="leads nowhere"):
        substitute(template, KNOWN)


def test_references_cannot_multiply_a_result():
    with pytest.raises(SkillcellError, match="more than 8 MB"):
        substitute(["{{a.data}}"] * 100_000, {"a": {"data": "x" * 1_000_000}})


@given(st.lists(st.sampled_from(["{{", "}}", "a", ".data", ".n", "\\", "[0]", " "])).map("".join))
def test_what_arrives_inside_a_result_is_never_expanded(text):
    known = KNOWN | {"b": {"data": text}}
    assert substitute(["{{b.data}}", "<{{b.data}}>"], known) == [text, f"<{text}>"]
