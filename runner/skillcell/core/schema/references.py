"""`{{step.data.field}}`. A reference is only ever looked up, and what it gives is never read for more."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from pydantic_core import to_json

from skillcell import limits
from skillcell.contract.errors import SkillcellError, did_you_mean, quote

# What a reference can name of a step. `result` is `data`.
FIELDS = ("data", "result", "files", "result_summary", "call_id")
# What a composite skill's own call brought.
INPUTS = ("args", "context", "files")

_PART = r"\.[^\s.\[\]{}]{1,256}|\[[0-9]{1,9}\]|\[\"[^\"]{0,1024}\"\]|\['[^']{0,1024}'\]"
_REFERENCE = re.compile(rf"(\\?)\{{\{{ *([A-Za-z0-9_-]{{1,64}})((?:{_PART}){{0,64}}) *\}}\}}")

Place = tuple[str | int, ...]
# An argument that a composite skill's caller left out.
_ABSENT = object()


@dataclass(frozen=True)
class Reference:
    text: str
    root: str
    path: Place
    # Whether it is all of its string, and so keeps its value's type.
    whole: bool


def _parse(match: re.Match[str], roots: Collection[str]) -> Reference | None:
    parts = re.findall(_PART, match[3])
    path = [part[1:] if part[0] == "." else int(part[1:-1]) if part[1].isdigit() else part[2:-2] for part in parts]
    # `{{user.name}}` is somebody's template, unless `user` is a step.
    if match[1] or not (match[2] in roots or (path and path[0] in FIELDS)):
        return None
    if path and path[0] == "result" and match[2] not in INPUTS:
        path[0] = "data"
    return Reference(match[0], match[2], tuple(path), match[0] == match.string)


def find(value: Any, roots: Collection[str], place: Place = ()) -> Iterator[tuple[Place, Reference]]:
    if isinstance(value, str) and "{{" in value:
        yield from ((place, one) for match in _REFERENCE.finditer(value) if (one := _parse(match, roots)))
    for step, item in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    ):
        yield from find(item, roots, (*place, step))


def replace(value: Any, roots: Collection[str], give: Callable[[Place, Reference], Any], place: Place = ()) -> Any:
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
    """Within the size of one request, since a few references can multiply a large result."""
    left = limits.REQUEST_BYTES

    def give(_: Place, reference: Reference) -> Any:
        nonlocal left
        found = look_up(reference, known)
        if found is not _ABSENT and (left := left - len(to_json(found))) < 0:
            message = f"Its references hold more than {limits.REQUEST_BYTES // limits.MB} MB."
            raise SkillcellError("too_large", message, "Pass large data as a file.")
        return found

    filled = replace(value, known, give)
    return None if filled is _ABSENT else filled


def look_up(reference: Reference, known: Mapping[str, Any]) -> Any:
    value, path = known[reference.root], list(reference.path)
    files = reference.root == "files"
    while path:
        step = path.pop(0)
        if files and isinstance(value, list):
            step = _file_named(value, step, path)
        if (
            isinstance(step, str)
            and step.isascii()
            and step.isdigit()
            and not (isinstance(value, dict) and step in value)
        ):
            step = int(step)
        if step in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            files = step == "files" and value is known[reference.root] and reference.root not in INPUTS
            value = value[step]
        elif reference.root == "args" and reference.whole:
            return _ABSENT
        else:
            names = list(islice(value, 20)) if isinstance(value, dict) else []
            hint = did_you_mean(str(step), names) or (
                f"It has {', '.join(names)}." if names else "Look at that result."
            )
            raise SkillcellError("invalid_args", f"{reference.text} leads nowhere: there is no {quote(step)}.", hint)
    return value


def _file_named(files: list[Any], step: str | int, rest: list[str | int]) -> str | int:
    """The number of the file that the path goes on to name, which is taken off `rest`. A name has dots of its own."""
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
