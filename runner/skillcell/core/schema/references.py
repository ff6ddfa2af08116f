"""Finds and resolves references such as `{{step.data.field}}` in the steps of a plan.

A reference is a path and nothing more: no expression is evaluated. The value that it gives is never searched for
further references, so a skill's result cannot inject one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.errors import SkillcellError, did_you_mean, quote
from skillcell.core.schema.compiled import members
from skillcell.core.schema.tree import Place as Place

# The fields of a step's envelope that a reference can name. `result` is another name for `data`.
FIELDS = ("data", "result", "files", "result_summary", "call_id")
# In a composite skill, these name the parts of the call that was made to it.
INPUTS = ("args", "context", "files")

_PART = r"\.[^\s.\[\]{}]{1,256}|\[[0-9]{1,9}\]|\[\"[^\"]{0,1024}\"\]|\['[^']{0,1024}'\]"
# Its groups are a backslash that escapes it, the root, and the path.
_REFERENCE = re.compile(rf"(\\?)\{{\{{ *([A-Za-z0-9_-]{{1,64}})((?:{_PART}){{0,64}}) *\}}\}}")

# Stands for an argument that a composite skill's caller left out. The property or item that refers to it is dropped.
_ABSENT = object()


@dataclass(frozen=True)
class Reference:
    """One `{{root.path}}`. The root is the id of a step, or one of `INPUTS`."""

    text: str
    root: str
    path: Place
    # Whether it is the whole string. Then its value keeps its type, and otherwise it is inserted as text.
    whole: bool


def _path_step(part: str) -> str | int:
    """Reads `.name`, `[0]` or `["name"]`."""
    if part.startswith("."):
        return part[1:]
    if part[1].isdigit():
        return int(part[1:-1])
    return part[2:-2]


def _parse(match: re.Match[str], roots: Collection[str]) -> Reference | None:
    escaped, root, rest = match.groups()
    path = [_path_step(part) for part in re.findall(_PART, rest)]
    # `{{user.name}}` is text for some other template language, unless `user` is a step.
    if escaped or not (root in roots or (path and path[0] in FIELDS)):
        return None
    if path and path[0] == "result" and root not in INPUTS:
        path[0] = "data"
    return Reference(match[0], root, tuple(path), whole=match[0] == match.string)


def find(value: Any, roots: Collection[str], place: Place = ()) -> Iterator[tuple[Place, Reference]]:
    """Every reference within a value, with the place of the string that holds it."""
    if isinstance(value, str) and "{{" in value:
        yield from ((place, one) for match in _REFERENCE.finditer(value) if (one := _parse(match, roots)))
    for step, item in members(value):
        yield from find(item, roots, (*place, step))


def replace(value: Any, roots: Collection[str], give: Callable[[Place, Reference], Any], place: Place = ()) -> Any:
    """A copy of the value in which each reference is replaced by what `give` returns for it."""
    if isinstance(value, dict):
        filled = ((key, replace(item, roots, give, (*place, key))) for key, item in value.items())
        return {key: item for key, item in filled if item is not _ABSENT}
    if isinstance(value, list | tuple):
        items = (replace(item, roots, give, (*place, at)) for at, item in enumerate(value))
        return [item for item in items if item is not _ABSENT]
    if not isinstance(value, str) or "{{" not in value:
        return value
    if (match := _REFERENCE.fullmatch(value)) and (reference := _parse(match, roots)):
        return give(place, reference)

    def as_text(match: re.Match[str]) -> str:
        reference = _parse(match, roots)
        found = give(place, reference) if reference else match[0].removeprefix("\\")
        return found if isinstance(found, str) else to_json(found).decode()

    return _REFERENCE.sub(as_text, value)


def substitute(value: Any, known: Mapping[str, Any]) -> Any:
    """Resolves every reference. Their values must fit in one request, since each can repeat a large result."""
    by_root: dict[str, Counter[Reference]] = defaultdict(Counter)
    for _, reference in find(value, known):
        by_root[reference.root][reference] += 1
    # One root at a time, because `known` may have to parse a root again each time that it returns to it.
    found, left = {}, limits.REQUEST_BYTES
    for of_one_root in by_root.values():
        for reference, times in of_one_root.items():
            found[reference] = look_up(reference, known)
            if found[reference] is not _ABSENT:
                left -= times * len(to_json(found[reference]))
            if left < 0:
                message = f"Its references hold more than {limits.REQUEST_BYTES // limits.MB} MB."
                raise SkillcellError("too_large", message, "Pass large data as a file.")

    filled = replace(value, known, lambda _, reference: found[reference])
    return None if filled is _ABSENT else filled


def look_up(reference: Reference, known: Mapping[str, Any]) -> Any:
    root = known[reference.root]
    value, path = root, list(reference.path)
    # In a list of files, a step can be a file's name as well as an index.
    at_files = reference.root == "files"
    while path:
        step = path.pop(0)
        if at_files and isinstance(value, list):
            step = _file_named(value, step, path)
        # `items.0` means `items[0]`, unless there is a property named "0".
        if isinstance(step, str) and step.isascii() and step.isdigit() and not _has(value, step):
            step = int(step)
        if _has(value, step):
            at_files = step == "files" and value is root and reference.root not in INPUTS
            value = value[step]
        elif reference.root == "args" and reference.whole:
            return _ABSENT
        else:
            names = list(islice(value, 20)) if isinstance(value, dict) else []
            fallback = f"It has {', '.join(names)}." if names else "Look at that result."
            hint = did_you_mean(str(step), names) or fallback
            raise SkillcellError("invalid_args", f"{reference.text} leads nowhere: there is no {quote(step)}.", hint)
    return value


def _has(value: Any, step: str | int) -> bool:
    if isinstance(value, list):
        return isinstance(step, int) and step < len(value)
    return isinstance(value, dict) and step in value


def _file_named(files: list[Any], step: str | int, rest: list[str | int]) -> str | int:
    """The index of the file that the path names next, or `step` unchanged if there is no such file.

    The parser has split a name such as `report.csv` at its dots. The longest name that matches wins, and its remaining
    pieces are removed from `rest`.
    """
    if isinstance(step, int):
        return step
    numbers = {
        str(file.get("path")): at for at, file in enumerate(files[: limits.CALL_FILES]) if isinstance(file, dict)
    }
    for more in range(len(rest), -1, -1):
        if (name := ".".join(map(str, [step, *rest[:more]]))) in numbers:
            del rest[:more]
            return numbers[name]
    return step
