"""Rules of the source that keep it easy to enter. Each failure lists the places that break its rule."""

import ast
import re
from functools import cache
from typing import get_args, get_type_hints

from skillcell.contract.kinds import KindName
from skillcell.core.events import types
from tests.support.stack import ROOT

PACKAGES = (ROOT / "runner/skillcell", ROOT / "worker/skillcell_worker")
KEYS = "runner/skillcell/core/redis_store/keys.py"
KINDS = "runner/skillcell/contract/kinds.py"
QUOTED = re.compile(r"`([\w.]+)`")


def files(pattern):
    return {str(path.relative_to(ROOT)): path for package in PACKAGES for path in sorted(package.rglob(pattern))}


@cache
def modules():
    return {name: ast.parse(path.read_text()) for name, path in files("*.py").items()}


def nodes(*node_types):
    for name, module in modules().items():
        for node in ast.walk(module):
            if isinstance(node, node_types):
                yield name, node


def test_redis_keys_are_spelt_only_in_one_module():
    spelt = [
        f"{name}:{node.lineno}"
        for name, node in nodes(ast.Constant)
        # The second form is a key in Lua source that is held in a Python string.
        if name != KEYS and re.search(r"""^b?['"](sc|rq):|['"](sc|rq):""", repr(node.value))
    ]
    spelt += [name for name, path in files("*.lua").items() if re.search(r"""['"](sc|rq):""", path.read_text())]
    assert spelt == []


def names_a_kind(node):
    """Whether an expression is the name of a kind of skill, or a literal collection that has one."""
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(names_a_kind, node.elts))
    return isinstance(node, ast.Constant) and node.value in get_args(KindName)


def compares_with_a_kind(node):
    if isinstance(node, ast.MatchValue):
        return names_a_kind(node.value)
    # `"composite" in event` looks for a key, so the left of `in` does not count.
    is_membership = isinstance(node.ops[0], ast.In | ast.NotIn)
    return any(map(names_a_kind, node.comparators if is_membership else [node.left, *node.comparators]))


def test_code_asks_a_kind_of_skill_for_its_traits_and_never_compares_its_name():
    compared = [
        f"{name}:{node.lineno}"
        for name, node in nodes(ast.Compare, ast.MatchValue)
        if name != KINDS and compares_with_a_kind(node)
    ]
    assert compared == []


def test_every_package_says_what_it_is_for():
    packages = {name.rpartition("/")[0] + "/__init__.py" for name in modules()}
    assert [name for name in sorted(packages) if name not in modules() or not ast.get_docstring(modules()[name])] == []


def test_every_public_class_says_what_it_is_for():
    silent = [
        f"{name}:{node.name}"
        for name, module in modules().items()
        for node in module.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_") and not ast.get_docstring(node)
    ]
    assert silent == []


def test_the_manual_lists_the_types_of_audit_events_and_no_others():
    defined = {name for details in types.Details.__subclasses__() for name in get_args(get_type_hints(details)["type"])}
    manual = (ROOT / "docs/audit.md").read_text()
    section = re.search(r"\| `type` starts with .*?\n\|[-|]+\n(.*?)\n\n(.*?)An `outcome`", manual, re.DOTALL)
    table, others = section.groups()
    documented = set(QUOTED.findall(others))
    # A row has prefixes and endings. Where it has several prefixes, not every pair is a type, but each word is in one.
    for row in table.splitlines():
        prefixes, endings = (set(QUOTED.findall(cell)) for cell in row.split("|")[1:3])
        pairs = [(prefix, ending) for prefix in prefixes for ending in endings if prefix + ending in defined]
        assert {word for pair in pairs for word in pair} == prefixes | endings
        documented |= {prefix + ending for prefix, ending in pairs}
    assert documented == defined
