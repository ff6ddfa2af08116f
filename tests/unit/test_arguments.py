import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillcell.contract import SkillcellError
from skillcell.core.schema.arguments import Arguments

INTEGER, NUMBER, TEXT = {"type": "integer"}, {"type": "number"}, {"type": "string"}
DRAFT7 = "http://json-schema.org/draft-07/schema#"


def one(field, **more):
    return Arguments({"type": "object", "properties": {"x": field}, **more}, "skill")


def issues(arguments, args):
    with pytest.raises(SkillcellError) as refusal:
        arguments.check(args)
    assert refusal.value.error.code == "invalid_args"
    return {issue.path: issue for issue in refusal.value.error.issues}


@pytest.mark.parametrize(
    ("field", "given", "meant"),
    [
        (INTEGER, "10", 10),
        (INTEGER, "-10.0", -10),
        (INTEGER, "9007199254740993", 9007199254740993),
        (NUMBER, "0.1", 0.1),
        ({"type": "boolean"}, "true", True),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGER, {"type": "null"}]}, "3", 3),
        ({"type": "array", "items": INTEGER}, '["1", 2]', [1, 2]),
        ({"type": "object"}, ' {"a": "1"}', {"a": "1"}),
    ],
)
def test_a_certain_slip_is_repaired_and_reported(field, given, meant):
    args, warnings = one(field).check({"x": given})
    assert repr(args) == repr({"x": meant})
    assert warnings[0].startswith("x was the text")


@pytest.mark.parametrize(
    ("field", "given"),
    [
        *((INTEGER, text) for text in ("007", "1,000", "1.5", " 1", "", "ten", "\u0661", "1_0", "1e999")),
        (INTEGER, 1.5),
        (INTEGER, True),
        (NUMBER, "0.1000000000000000000001"),
        (NUMBER, "NaN"),
        (TEXT, 10),
        ({"type": "boolean"}, "yes"),
        ({"type": "boolean"}, 1),
        ({"type": "array"}, "a"),
        ({"type": "array"}, '{"a": 1}'),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        ({"type": "object"}, "{'a': 1}"),
        ({"anyOf": [INTEGER, {"type": "string", "pattern": "^a"}]}, "10"),
        ({"type": "array", "items": INTEGER}, [None]),
    ],
)
def test_anything_lossy_or_ambiguous_is_refused(field, given):
    assert issues(one(field), {"x": given})


def test_null_is_left_out_only_where_it_is_optional_and_not_allowed():
    assert one(TEXT).check({"x": None}) == ({}, ["x was null, so it was left out."])
    assert one(TEXT | {"default": "d"}).check({"x": None})[0] == {"x": "d"}
    assert one({"type": ["string", "null"]}).check({"x": None}) == ({"x": None}, [])
    assert issues(one(TEXT, required=["x"]), {"x": None})["x"].received == "null"
    assert "y" in issues(one(TEXT), {"y": None})


def test_all_problems_come_back_at_once_with_examples():
    properties = {
        "city": TEXT,
        "days": INTEGER | {"minimum": 2, "maximum": 7},
        "on": TEXT | {"format": "date"},
        "unit": {"enum": ["c", "f"]},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/stop"}},
    }
    stop = {"type": "object", "properties": {"at": NUMBER}, "required": ["at"]}
    arguments = Arguments({"properties": properties, "required": ["city"], "$defs": {"stop": stop}}, "skill")
    found = issues(arguments, {"citty": "Oslo", "days": 9, "on": "2025-02-30", "unit": "k", "stops": [{"at": 1}, {}]})
    assert {
        path: (issue.expected, issue.received, issue.example) for path, issue in found.items() if path != "citty"
    } == {
        "city": ("string (required)", "nothing", '"text"'),
        "days": ("at most 7", "9", "2"),
        "on": ("text in the format date", '"2025-02-30"', '"2025-01-31"'),
        "unit": ('one of "c", "f"', '"k"', '"c"'),
        "stops[1].at": ("number (required)", "nothing", "1"),
    }
    assert "Did you mean 'city'" in found["citty"].received


def test_unknown_names_pass_only_where_the_schema_speaks_of_them():
    assert one(TEXT, additionalProperties=True).check({"y": 1})[0] == {"y": 1}
    assert one(TEXT, patternProperties={"^y": INTEGER}).check({"y1": 1})[0] == {"y1": 1}
    assert one(TEXT, allOf=[{"properties": {"y": INTEGER}}]).check({"y": "1"})[0] == {"y": 1}
    assert "z" in issues(one(TEXT, allOf=[{"properties": {"y": INTEGER}}]), {"z": 1})


def test_both_drafts():
    tuples = (one({"items": [INTEGER, TEXT]}, **{"$schema": DRAFT7}), one({"prefixItems": [INTEGER, TEXT]}))
    for arguments in tuples:
        assert arguments.check({"x": ["1", "1"]})[0] == {"x": [1, "1"]}
        assert "x[1]" in issues(arguments, {"x": [1, 1]})


def test_defaults_are_filled_at_every_level_and_whole_floats_become_integers():
    row = {"type": "object", "properties": {"n": INTEGER, "unit": {"default": "kg"}, "note": TEXT | {"default": None}}}
    assert repr(one({"items": row}).check({"x": [{"n": 2.0}, {"unit": "g"}]})) == repr(
        ({"x": [{"n": 2, "unit": "kg"}, {"unit": "g"}]}, [])
    )


@pytest.mark.parametrize(
    "field", [INTEGER | {"default": "ten"}, {"items": {"properties": {"n": {"minimum": 1, "default": 0}}}}]
)
def test_a_default_that_breaks_its_schema_is_caught(field):
    with pytest.raises(SkillcellError, match="breaks its own schema"):
        one(field).check_defaults()


@pytest.mark.parametrize(
    "field", [{"$ref": "http://127.0.0.1:9/x"}, {"$ref": "file:///x"}, {"pattern": "(?=a)"}, {"pattern": r"(a)\1"}]
)
def test_a_schema_that_could_fetch_or_backtrack_is_refused(field):
    with pytest.raises(SkillcellError, match="is not valid"):
        one(field)


def test_inputs_that_would_take_exponential_time_are_answered():
    assert issues(one({"pattern": "^(a+)+$"}), {"x": "a" * 100_000 + "b"})
    for tag in (lambda op: {"op": {"const": op}}, lambda op: {}):
        options = [
            {"type": "object", "properties": {"of": {"items": {"$ref": "#/properties/x"}}, **tag(op)}} for op in "ab"
        ]
        value = 1
        for _ in range(60):
            value = {"of": [value], "op": "b"}
        assert issues(one({"anyOf": [*options, TEXT]}), {"x": value})
    assert (
        len(issues(one({"anyOf": [{"type": "array", "items": TEXT}, {"type": "null"}]}), {"x": [0] * 1_000_000})) == 50
    )


def test_a_sensitive_value_is_in_no_message():
    arguments = one({"properties": {"pin": INTEGER | {"writeOnly": True, "maximum": 9999}}, "type": "object"})
    assert "4321" not in str(arguments.check({"x": '{"pin": "4321"}'})[1])
    assert "54321" not in str(issues(arguments, {"x": {"pin": 54321}}))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([1.5, "1", "true", "[1]", '{"x": "1"}', "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=6,
)
SCHEMAS = st.recursive(
    st.sampled_from([INTEGER, NUMBER, TEXT, {"type": "boolean"}, {"type": "null"}, {"enum": [1, "a"]}, {}, False]),
    lambda inner: st.one_of(
        st.builds(lambda item: {"type": "array", "items": item}, inner),
        st.builds(
            lambda x, r: {"type": "object", "properties": {"x": x}, "required": r}, inner, st.sampled_from([[], ["x"]])
        ),
        st.builds(
            lambda key, parts: {key: parts},
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1, max_size=3),
        ),
        st.builds(lambda part: {"not": part}, inner),
    ),
    max_leaves=5,
)


@given(SCHEMAS, st.lists(JSON, min_size=5))
def test_valid_arguments_pass_unchanged_and_nothing_invalid_gets_through(field, values):
    arguments = one(field)
    for args in ({"x": value} for value in values):
        try:
            checked, warnings = arguments.check(args)
        except SkillcellError:
            assert not arguments.accepts(args)
            assert issues(arguments, args)
        else:
            assert arguments.accepts(checked)
            assert (checked == args and not warnings) == arguments.accepts(args)


def test_null_under_a_key_of_the_callers_own_is_not_dropped():
    assert issues(one({"additionalProperties": TEXT}), {"x": {"nickname": None}})["x.nickname"].received == "null"


def test_a_default_that_clashes_stays_out_and_the_others_go_in():
    properties = {"city": TEXT | {"default": "Oslo"}, "zip": INTEGER, "unit": {"default": "c"}}
    arguments = Arguments({"properties": properties, "oneOf": [{"required": ["city"]}, {"required": ["zip"]}]}, "skill")
    assert arguments.clean({"zip": 1}) is None
    assert repr(arguments.check({"zip": 1.0})) == repr(({"zip": 1, "unit": "c"}, []))
    assert arguments.check({"zip": "1"})[0] == {"zip": 1, "unit": "c"}


def test_a_default_is_filled_like_a_given_value():
    options = {"default": {}, "properties": {"n": INTEGER | {"default": 2.0}}}
    assert repr(one(options).check({})[0]) == repr({"x": {"n": 2}})
    assert one({"$ref": "#", "default": {}}).check({})[0] == {"x": {}}


def test_a_default_from_a_ref_must_meet_what_stands_beside_it():
    with pytest.raises(SkillcellError, match="breaks its own schema"):
        one({"$ref": "#/$defs/n", "minimum": 1}, **{"$defs": {"n": INTEGER | {"default": 0}}}).check_defaults()


def test_defaults_that_hold_each_other_come_to_an_end():
    properties = {f"p{n}": {"$ref": "#", "default": {}} for n in range(20)}
    assert Arguments({"properties": properties}, "skill").check({})[0].keys() == properties.keys()
