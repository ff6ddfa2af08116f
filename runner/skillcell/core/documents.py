"""Reads the YAML and JSON files that people write, and explains what is wrong with them.

`source` names the document in a message, and `code` is the code of the `SkillcellError` that is raised.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from skillcell import limits
from skillcell.contract.errors import Issue, SkillcellError, did_you_mean, path_text, quote, shorten

ModelT = TypeVar("ModelT", bound=BaseModel)

_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.S | re.M)


class _SpelledFloat(float):
    """A float that remembers its spelling, since version 1.10 is not 1.1."""

    text: str


class _Constructor(SafeConstructor):
    def decimal(self, node: Any) -> _SpelledFloat:
        number = _SpelledFloat(self.construct_yaml_float(node))
        number.text = node.value
        return number


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.decimal)
# JSON has no dates and no counterpart of YAML's bare `=`, so both stay text.
for _tag in ("timestamp", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_scalar)


def read_text(path: Path, code: str, max_bytes: int = limits.DOCUMENT_BYTES) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise SkillcellError(code, f"{path} is larger than {max_bytes // limits.MB} MB.", "Split it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise SkillcellError(code, f"{path} is not UTF-8 text (byte {error.start}).", "Save it as UTF-8.") from error
    except OSError as error:
        raise SkillcellError(code, f"{path} cannot be read: {error.strerror}.", "Check the path.") from error


def split_front_matter(text: str) -> tuple[str, str]:
    """A Markdown file's YAML and its body. The YAML is padded with blank lines, so errors name the file's own lines."""
    if fenced := _FRONT_MATTER.match(text):
        return "\n" * (fenced[1].count("\n") + 1) + fenced[2], text[fenced.end() :]
    return "", text


def parse_yaml(text: str, source: object, code: str) -> list[Any]:
    """Each document in `text` that is not empty, as plain JSON values."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return [_JsonCopier().of(document, ()) for document in yaml.load_all(text) if document is not None]
    except (YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = "it nests too deeply" if isinstance(error, RecursionError) else getattr(error, "problem", error)
        raise SkillcellError(
            code,
            f"{source}{f' line {mark.line + 1}' if mark else ''} is not valid YAML: {shorten(str(problem))}.",
            _paste_hint(text)
            or "Indent with spaces, write each key once, and quote text that has ': ' or starts with a symbol.",
        ) from error


def parse_json(text: str, source: object, code: str) -> Any:
    try:
        return _JsonCopier().of(json.loads(text, object_pairs_hook=_unique), ())
    except (ValueError, RecursionError) as error:
        hint = _paste_hint(text) or "JSON has double quotes, no comments and no comma before a closing bracket."
        raise SkillcellError(code, f"{source} is not valid JSON: {shorten(str(error))}.", hint) from error


def _paste_hint(text: str) -> str:
    """A hint about the faults that come from copying out of a web page or a chat, which are hard to see."""
    if text.lstrip().startswith("```"):
        return "Remove the ``` lines around it."
    return "It has non-breaking spaces: replace them with plain ones." if "\xa0" in text else ""


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {quote(key)} appears twice")
        found[key] = value
    return found


class _JsonCopier:
    """Copies a parsed document as plain JSON values. It limits the size, because YAML aliases can multiply it."""

    def __init__(self) -> None:
        self._left = limits.DOCUMENT_VALUES

    def of(self, value: Any, path: tuple[str, ...]) -> Any:
        self._left -= 1
        if isinstance(value, str):
            # A long string counts as many values.
            self._left -= len(value) // 32
        if self._left < 0 or len(path) > limits.DOCUMENT_DEPTH:
            raise ValueError(f"it has more than {limits.DOCUMENT_VALUES} values or {limits.DOCUMENT_DEPTH} levels")
        if isinstance(value, dict):
            return _unique((self.of(str(key), path), self.of(item, (*path, str(key)))) for key, item in value.items())
        if isinstance(value, list):
            return [self.of(item, (*path, "")) for item in value]
        if isinstance(value, _SpelledFloat) and path in (("version",), ("metadata", "version")):
            return value.text
        if isinstance(value, float) and math.isfinite(value):
            return float(value)
        if isinstance(value, str):
            value.encode()  # Raises for a lone surrogate, which an escape such as \ud800 can produce.
            return value
        if value is None or isinstance(value, int):
            return value
        raise ValueError(f"the value of {'.'.join(path)} has no JSON form")


def validate(model: type[ModelT], data: object, source: object, code: str) -> ModelT:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise explain(error.errors(), source, code, model) from error


def explain(
    errors: Iterable[Mapping[str, Any]], source: object, code: str, model: type[BaseModel] | None = None
) -> SkillcellError:
    """Turns pydantic's errors into one of ours. With `model`, it suggests a known key for a misspelt one."""
    issues, hints = [], []
    found = list(errors)[: limits.ISSUES]
    parents = {tuple(one["loc"][:end]) for one in found for end in range(len(one["loc"]))}
    for error in found:
        if error["type"] == "too_short" and tuple(error["loc"]) in parents:
            # Pydantic does not count invalid items, so it calls their list too short as well. That would mislead.
            continue
        place = [part for part in error["loc"] if part != "[key]"]
        expected = error["msg"].removeprefix("Value error, ").removeprefix("Input should be ")
        received = quote(error["input"])
        if error["type"] == "missing":
            expected, received = "a value", "nothing"
        elif error["type"] == "extra_forbidden":
            expected, received = "no such key", "an unknown key"
            hints.append(did_you_mean(str(place[-1]), _keys(model)) if model else "")
        elif error["type"] in ("model_type", "dict_type"):
            expected = "keys with values"
        elif error["type"] == "tuple_type":
            expected = "a list"
        issues.append(Issue(path=path_text(place), expected=expected, received=received))
    hint = " ".join(filter(None, dict.fromkeys(hints))) or "Correct it and try again."
    return SkillcellError(code, f"{source}: {'; '.join(map(str, issues[:5]))}.", hint, issues=issues)


def _keys(model: type[BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", ())}
