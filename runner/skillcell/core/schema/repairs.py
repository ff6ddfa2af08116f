"""The slips that models make, where the value that they meant is certain and nothing is lost."""

import re
from decimal import Decimal
from typing import Any

from skillcell.contract import SkillcellError
from skillcell.core import documents
from skillcell.core.schema import tree
from skillcell.core.schema.problems import Problem
from skillcell.core.schema.tree import Tree
from skillcell.core.schema.wording import type_of

# What `repaired` gives for an argument that is left out, and for one that it cannot mend.
DROP, KEEP = object(), object()

# JSON's own spelling, so that "007" and "1,000" stay errors.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,100})?([eE][+-]?[0-9]{1,2})?\Z")


def repaired(schema: Tree, problem: Problem) -> Any:
    path, value = problem.path, problem.value
    if value is None and path and isinstance(path[-1], str):
        # A key that the caller chose, as in a map of changes, is data even if its value is null.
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
        return float(text) if "number" in wanted and Decimal(repr(float(text))) == exact else KEEP
    if {"{": "object", "[": "array"}.get(text.lstrip()[:1]) in wanted:
        try:
            return documents.parse_json(text, "", "invalid_args")
        except SkillcellError:
            return KEEP
    return KEEP
