from copy import deepcopy
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillcell.contract import SkillcellError
from skillcell.contract.manifest import Manifest
from skillcell.core.schema import changes, contracts, marks

TEXT, WHOLE, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
OK, BREAKS, UNKNOWN = "compatible", "breaking", "undecided"


def manifest(parameters=None, **more):
    stated = {"name": "s", "description": "d", "version": "1.0.0", "domain": "d", "tenant": "t", "kind": "function"}
    return Manifest(**stated, parameters=parameters or {}, source_hash="sha256:" + "0" * 64, **more)


def judged(old, new):
    found = dict(changes.findings(old, new))
    return BREAKS if any(found.values()) else UNKNOWN if found else OK, "; ".join(found)


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def closed(required=(), **properties):
    return shape(required, **properties) | {"additionalProperties": False}


def pet(kind, **more):
    return closed(["kind"], kind={"const": kind}, **more)


def tree(value):
    return shape(a={"$ref": "#/$defs/n"}) | {"$defs": {"n": closed(v=value, next={"$ref": "#/$defs/n"})}}


def nodes(**more):
    """Six kinds of node, each of which holds two more."""
    child = {"oneOf": [{"$ref": f"#/$defs/{kind}"} for kind in "uvwxyz"]}
    return shape(a=child, **more) | {
        "$defs": {kind: pet(kind, left=dict(child), right=dict(child)) for kind in "uvwxyz"}
    }


def either(kind):
    options = [shape(default={"$ref": "#/$defs/x"}), shape(other=TEXT) | {"maxProperties": 0}]
    return shape(a={"anyOf": options}) | {"$defs": {"x": kind}}


DEPENDS, ONE = {"dependentRequired": {"a": ["b"]}}, WHOLE | {"default": 1}
CALLS = [
    (nodes(), nodes(b=TEXT), OK, ""),
    (shape() | {"additionalProperties": True}, shape("a", a=ONE) | {"additionalProperties": True}, UNKNOWN, "is new"),
    (either(TEXT), either(WHOLE), UNKNOWN, "anyOf"),
    (shape(a=TEXT, b=ONE) | DEPENDS, shape(a=TEXT, b=WHOLE) | DEPENDS, UNKNOWN, "its default has changed"),
    (shape("a", a=ONE, notes=TEXT) | DEPENDS, shape("a", a=ONE, notes=TEXT, c=TEXT) | DEPENDS, OK, ""),
    (shape(notes=TEXT), shape("a", a=ONE, notes=TEXT), OK, ""),
    (shape(a=TEXT), shape(a=TEXT), OK, ""),
    (shape(a=TEXT), shape(a=TEXT, b=WHOLE), OK, ""),
    (shape(a=TEXT), shape("b", a=TEXT, b=WHOLE), BREAKS, "argument `b` is now required"),
    (shape(a=TEXT), shape("b", a=TEXT, b=WHOLE | {"default": 1}), OK, ""),
    (shape("a", a=WHOLE | {"default": 1}), shape("a", a=WHOLE), BREAKS, "`a` is now required"),
    (shape(a=TEXT), shape("a", a=TEXT), BREAKS, "`a` is now required"),
    (shape("a", a=TEXT), shape(a=TEXT), OK, ""),
    (shape(a=TEXT, b=TEXT), shape(a=TEXT), BREAKS, "`b` is no longer taken"),
    (shape(a=TEXT, b=TEXT), shape(a=TEXT) | {"additionalProperties": True}, OK, ""),
    (shape(a=TEXT) | {"additionalProperties": True}, shape(a=TEXT), BREAKS, "other names"),
    (tree(WHOLE), tree(NUMBER), OK, ""),
    (tree(NUMBER), tree(WHOLE), BREAKS, "`a.v` no longer takes a number with a fraction"),
    (shape(a=TEXT), shape(a={"$ref": "#/$defs/x"}) | {"$defs": {"x": TEXT}}, OK, ""),
    (shape(a=TEXT), shape(a=TEXT) | {"$schema": "http://json-schema.org/draft-07/schema#"}, UNKNOWN, "$schema"),
    (shape(a=TEXT, b=TEXT), shape(a=TEXT, b=TEXT) | {"dependentRequired": {"a": ["b"]}}, UNKNOWN, "dependentRequired"),
]
VALUES = [
    (TEXT, TEXT | {"description": "More prose."}, OK, ""),
    (TEXT, WHOLE, BREAKS, "`a` no longer takes a value of type string"),
    (WHOLE, NUMBER, OK, ""),
    (NUMBER, WHOLE, BREAKS, "fraction"),
    (TEXT, {"type": ["string", "null"]}, OK, ""),
    ({"anyOf": [TEXT, {"type": "null"}]}, TEXT, BREAKS, "no longer takes null"),
    (TEXT, {"anyOf": [WHOLE, TEXT]}, OK, ""),
    (TEXT, {}, OK, ""),
    ({"enum": ["x", "y"]}, {"enum": ["y", "x", "z"]}, OK, ""),
    ({"enum": ["x", "y"]}, {"enum": ["x"]}, BREAKS, 'no longer takes "y"'),
    ({"enum": ["x", "y"]}, TEXT, OK, ""),
    (TEXT, TEXT | {"enum": ["x"]}, BREAKS, "other than"),
    ({"const": 1}, {"const": True}, BREAKS, "takes 1"),
    (WHOLE | {"minimum": 1}, WHOLE | {"minimum": 0}, OK, ""),
    (WHOLE | {"minimum": 0}, WHOLE | {"minimum": 1}, BREAKS, "minimum 1"),
    (WHOLE, WHOLE | {"maximum": 9}, BREAKS, "maximum 9"),
    (NUMBER | {"minimum": 0}, NUMBER | {"exclusiveMinimum": 0}, BREAKS, "exclusiveMinimum 0"),
    (WHOLE | {"exclusiveMinimum": 0}, WHOLE | {"minimum": 1}, OK, ""),
    (WHOLE | {"multipleOf": 4}, WHOLE | {"multipleOf": 2}, OK, ""),
    (WHOLE | {"multipleOf": 2}, WHOLE | {"multipleOf": 4}, BREAKS, "multiple of 4"),
    (TEXT | {"maxLength": 5}, TEXT | {"maxLength": 9, "minLength": 0}, OK, ""),
    (TEXT | {"maxLength": 9}, TEXT | {"maxLength": 5}, BREAKS, "maxLength 5"),
    (TEXT | {"pattern": "^a"}, TEXT, OK, ""),
    (TEXT, TEXT | {"pattern": "^a"}, BREAKS, "pattern"),
    (TEXT | {"pattern": "^a"}, TEXT | {"pattern": "^[ab]"}, UNKNOWN, "its pattern has changed"),
    (TEXT, TEXT | {"format": "date"}, BREAKS, "format"),
    ({"type": "array", "items": WHOLE}, {"type": "array", "items": NUMBER}, OK, ""),
    ({"type": "array", "items": NUMBER}, {"type": "array", "items": WHOLE}, BREAKS, "`a[]`"),
    ({"type": "array"}, {"type": "array", "minItems": 1}, BREAKS, "minItems 1"),
    ({"type": "array"}, {"type": "array", "uniqueItems": True}, BREAKS, "uniqueItems"),
    ({"prefixItems": [TEXT, NUMBER]}, {"prefixItems": [TEXT, WHOLE]}, BREAKS, "`a[1]`"),
    (closed(x=TEXT), closed(x=TEXT, y=TEXT), OK, ""),
    (shape(x=TEXT), shape(x=TEXT, y=TEXT), UNKNOWN, "`a.y`: it is new"),
    (shape(x=TEXT), shape("x", x=TEXT), BREAKS, "`a.x` is now required"),
    ({"oneOf": [pet("cat"), pet("dog")]}, {"oneOf": [pet("cat"), pet("dog", age=WHOLE), pet("eel")]}, OK, ""),
    ({"oneOf": [pet("cat"), pet("dog")]}, {"oneOf": [pet("cat"), pet("eel")]}, BREAKS, '"dog"'),
    (WHOLE, {"oneOf": [WHOLE, NUMBER]}, UNKNOWN, "oneOf"),
    (TEXT | {"not": {"const": "x"}}, TEXT | {"not": {"const": "y"}}, UNKNOWN, "its not has changed"),
    (TEXT | {"not": {"const": "x"}, "maxLength": 1}, TEXT | {"not": {"const": "x"}}, OK, ""),
]
RESULTS = [
    (shape("a", a=TEXT), shape("ab", a=TEXT, b=TEXT), OK, ""),
    (closed("a", a=TEXT), closed("ab", a=TEXT, b=TEXT), OK, ""),
    (shape("ab", a=TEXT, b=TEXT), shape("a", a=TEXT), BREAKS, "result `b` was removed"),
    (shape(a=TEXT, b=TEXT), shape(a=TEXT), BREAKS, "result `b` was removed"),
    (shape("a", a=TEXT), shape(a=TEXT), BREAKS, "`a` may now be missing"),
    (shape(a=NUMBER), shape(a=WHOLE), OK, ""),
    (shape(a=WHOLE), shape(a={"type": ["integer", "null"]}), BREAKS, "`a` may now be null"),
    (shape(a={"enum": [1]}), shape(a={"enum": [1, 2]}), BREAKS, "may now be 2"),
    ({"items": shape(x=TEXT)}, {"items": shape()}, BREAKS, "`[].x` was removed"),
    (None, shape(a=TEXT), OK, ""),
    (shape(a=TEXT), None, UNKNOWN, "no longer has a schema"),
]
TABLE = [
    *((manifest(old), manifest(new), *rest) for old, new, *rest in CALLS),
    *((manifest(shape(a=old)), manifest(shape(a=new)), *rest) for old, new, *rest in VALUES),
    *((manifest(returns=old), manifest(returns=new), *rest) for old, new, *rest in RESULTS),
    (manifest(), manifest(requires=["user"]), BREAKS, "requires user"),
    (manifest(provides=["order"]), manifest(), BREAKS, "no longer provides order"),
]


@pytest.mark.parametrize(("old", "new", "verdict", "words"), TABLE)
def test_each_change_gets_its_verdict_and_is_named(old, new, verdict, words):
    found, text = judged(old, new)
    assert (found, words in text) == (verdict, True), text


def test_a_schema_that_multiplies_is_given_up_on():
    levels = {f"l{n}": {"allOf": [{"$ref": f"#/$defs/l{n + 1}"} for _ in range(6)]} for n in range(9)}
    old = shape(a={"$ref": "#/$defs/l0"}) | {"$defs": levels | {"l9": TEXT}}
    assert judged(manifest(old), manifest(old | {"title": "New"}))[0] == UNKNOWN


def test_an_argument_that_loses_its_mark_is_named():
    marked = TEXT | {"writeOnly": True}
    old = manifest(shape(a=marked, b=marked, c=shape(key=marked)))
    assert marks.unmarked(old, manifest(shape(a=marked, c=shape(key=TEXT)))) == ["c.key"]


MARKED = TEXT | {"writeOnly": True}


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (shape(key=MARKED), shape(), ["a.key"]),
        (shape(key=MARKED), closed(), []),
        (shape(inner=shape(key=MARKED)), shape(), ["a.inner.key"]),
        ({"additionalProperties": MARKED}, {"additionalProperties": TEXT}, ["a.*"]),
        ({"additionalProperties": MARKED}, shape(key=TEXT) | {"additionalProperties": MARKED}, ["a.key"]),
        ({"prefixItems": [TEXT, MARKED]}, {"prefixItems": [TEXT, TEXT]}, ["a[1]"]),
        ({"items": MARKED}, {"prefixItems": [MARKED], "items": TEXT}, ["a[1]"]),
        ({"patternProperties": {"^k": MARKED}}, {"patternProperties": {"^k": TEXT}}, ["a.*"]),
        ({"patternProperties": {"^k": MARKED}}, {"patternProperties": {"^k": MARKED | {"title": "Key"}}}, []),
        ({"unevaluatedProperties": MARKED}, shape(key=TEXT) | {"unevaluatedProperties": MARKED}, ["a.key"]),
        (shape(**{"*": TEXT}) | {"additionalProperties": MARKED}, shape(**{"*": TEXT}), ["a.**"]),
        ({"patternProperties": {"^k": MARKED}}, {"patternProperties": {"^k": MARKED}, "maxProperties": 9}, []),
    ],
)
def test_a_mark_is_missed_wherever_it_stood(old, new, named):
    assert marks.unmarked(manifest(shape(a=old)), manifest(shape(a=new))) == named


def test_a_mark_is_followed_through_references_however_many():
    def linked(key):
        links = {f"m{n}": {"$ref": f"#/$defs/m{n}"} for n in range(40)}
        models = {name: shape(**links, more={"patternProperties": {"^k": {"$ref": "#/$defs/key"}}}) for name in links}
        return manifest(shape(**links) | {"$defs": models | {"key": key}})

    assert marks.unmarked(linked(MARKED), linked(MARKED | {"title": "Key"})) == []
    assert {path.rpartition(".more")[2] for path in marks.unmarked(linked(MARKED), linked(TEXT))} == {".*"}


def test_a_name_that_a_marked_pattern_covers_stays_hidden_when_it_is_listed_too():
    old, new = (
        manifest(shape(**named) | {"patternProperties": {"^k": MARKED}}) for named in ({}, {"key": TEXT, "b": TEXT})
    )
    assert marks.unmarked(old, new) == []
    assert contracts.arguments_of(new).redacted({"key": "x", "b": "y"}) == {"key": "(hidden)", "b": "y"}


# A small world, so that schemas and values often meet.
NAMES, SCALARS = "ab", [None, True, False, -1, 0, 1, 2, 3, 1.5, "", "x", "y", "xy"]
_SOME = [*SCALARS, [], {}, *([one] for one in SCALARS), [1, 1], [1, "x"], ["x", 1, 2]]
_SOME += [{name: one} for name in "abc" for one in (None, 1, 1.5, "x", [], {})] + [{"a": 1, "b": "x"}]
ARGUMENTS = [{}, *({name: one} for name in "abc" for one in _SOME), *({"a": one, "b": 1} for one in _SOME)]
_KINDS = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
_names = st.lists(st.sampled_from(NAMES), unique=True)
_PLAIN = {
    "type": _KINDS | st.lists(_KINDS, min_size=1, max_size=3, unique=True),
    "enum": st.lists(st.sampled_from(SCALARS), min_size=1, max_size=3),
    "const": st.sampled_from(SCALARS),
    "default": st.sampled_from(SCALARS),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), st.sampled_from([0, 1, 1.5, 2])),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties"), st.integers(0, 2)),
    "multipleOf": st.sampled_from([0.5, 1, 2]),
    "pattern": st.sampled_from(["^x", "y$"]),
    "uniqueItems": st.booleans(),
    "required": _names,
    "dependentRequired": st.just({"a": ["b"]}),
    "$ref": st.just("#/$defs/d"),
}


def _keywords(below):
    options = st.lists(below, min_size=1, max_size=2)
    nested = dict.fromkeys(("items", "additionalProperties", "not", "contains", "if", "then"), below)
    nested |= dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), options)
    nested |= {"properties": st.dictionaries(st.sampled_from(NAMES), below)}
    return _PLAIN | nested | {"patternProperties": st.dictionaries(st.sampled_from(["^a", "^c"]), below)}


def _of(keywords):
    chosen = st.lists(st.sampled_from(sorted(keywords)), max_size=2, unique=True)
    return chosen.flatmap(lambda keys: st.fixed_dictionaries({key: keywords[key] for key in keys}))


_LEAVES = _of({key: values for key, values in _PLAIN.items() if key != "$ref"})
_PARTS = _of(_keywords(_of(_keywords(_LEAVES)) | st.booleans()))


def _objects(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)


@st.composite
def _pairs(draw):
    """A schema, and the same with one part of it edited."""
    old = shape(draw(_names), a=draw(_PARTS), b=draw(_LEAVES)) | {"$defs": {"d": draw(_LEAVES)}}
    new = deepcopy(old)
    new["required"] = draw(st.just(new["required"]) | _names)
    edited = draw(st.sampled_from([*_objects(new["properties"]["a"]), new["properties"]["b"], new["$defs"]["d"]]))
    if edited and draw(st.booleans()):
        del edited[draw(st.sampled_from(sorted(edited)))]
    if not edited.keys() & {"a", "b", "^a", "^c"}:
        edited.update(draw(_LEAVES))
    return draw(st.permutations([old, new]))


def test_whatever_is_judged_compatible_takes_all_that_was_valid_before():
    compatible = []

    @given(_pairs())
    @settings(max_examples=700)
    def check(pair):
        old, new = map(manifest, pair)
        try:
            for one in (old, new):
                contracts.check(one)
        except SkillcellError:
            return
        if not any(changes.findings(old, new)):
            compatible.append(pair[0] != pair[1])
            before, after = map(contracts.arguments_of, (old, new))
            lost = [args for args in ARGUMENTS if before.completed(args) is not None and after.completed(args) is None]
            assert lost == []

    check()
    assert sum(compatible) > 100


def _around(below):
    by_name = {"properties": st.dictionaries(st.sampled_from("ab"), below)}
    by_name["patternProperties"] = st.dictionaries(st.sampled_from(["^a", "^c"]), below)
    others = dict.fromkeys(("additionalProperties", "items", "contains"), below)
    return st.fixed_dictionaries(
        {}, optional=by_name | others | {"prefixItems": st.lists(below, min_size=1, max_size=2)}
    )


_MARKING = st.recursive(st.sampled_from([{}, {"writeOnly": True}]).map(dict), _around, max_leaves=5)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(_MARKING, _MARKING)
def test_without_consent_what_was_marked_stays_hidden(old, new):
    old, new = (manifest(shape(x=one)) for one in (old, new))
    if marks.unmarked(old, new):
        return
    before, after = contracts.arguments_of(old).tree, contracts.arguments_of(new)
    for steps in (steps for depth in range(4) for steps in product(("a", "b", "c", 0, 1, 2), repeat=depth)):
        if before.sensitive(before.at(("x", *steps), maybe=True)):
            value = "secret"
            for step in reversed(("x", *steps)):
                value = {step: value} if isinstance(step, str) else [None] * step + [value]
            assert "secret" not in str(after.redacted(value))
