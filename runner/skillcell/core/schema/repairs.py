"""Repairs common mistakes of models, such as "3" for 3, where the intended value is certain and nothing is lost."""

import re
from decimal import Decimal
from typing import Any

from skillcell.contract import SkillcellError
from skillcell.core import documents
from skillcell.core.schema import tree
from skillcell.core.schema.problems import Problem
from skillcell.core.schema.tree import Tree
from skillcell.core.schema.wording import type_of

# `repaired` returns DROP for an argument that should be left out, and KEEP for one that it cannot repair.
DROP, KEEP = object(), object()

# Only JSON's own spelling of a number is accepted, so that "007" and "1,000" stay errors.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?([eE][+-]?[0-9]{1,2})?\Z")


def repaired(schema: Tree, problem: Problem) -> Any:
    path, value = problem.path, problem.value
    if value is None and path and isinstance(path[-1], str):
        # Models send null for an optional argument that they mean to leave out. Under an undeclared key, as in a map
        # of changes, a null may mean something, so it stays.
        declared = path[-1] in tree.names(schema.at(path[:-1], maybe=True))
        return DROP if declared and path[-1] not in tree.required(schema.at(path[:-1])) else KEEP
    if not isinstance(value, str):
        return KEEP
    if problem.keyword == "type":
        wanted = set(problem.facts["types"])
    elif problem.keyword == "enum":
        wanted = set(map(type_of, problem.facts["options"]))
    elif problem.keyword == "const":
        wanted = set(map(type_of, problem.facts.values()))
    else:
        return KEEP
    return KEEP if "string" in wanted else _from_text(value, wanted)


def _from_text(text: str, wanted: set[str]) -> Any:
    if "boolean" in wanted and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if wanted & {"integer", "number"} and _NUMBER.match(text):
        exact = Decimal(text)
        if exact == int(exact):
            return int(exact)
        loses_digits = Decimal(repr(float(text))) != exact
        return float(text) if "number" in wanted and not loses_digits else KEEP
    if {"{": "object", "[": "array"}.get(text.lstrip()[:1]) in wanted:
        try:
            return documents.parse_json(text, "", "invalid_args")
        except SkillcellError:
            return KEEP
    return KEEP
