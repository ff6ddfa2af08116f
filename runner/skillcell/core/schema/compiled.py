"""Validators that fetch nothing and match patterns in linear time."""

from collections.abc import Iterable, Iterator
from typing import Any

import jsonschema_rs

from skillcell.contract.errors import SkillcellError, path_text, shorten
from skillcell.contract.manifest import Schema
from skillcell.core.schema.lazy import LazyProperty

_OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": True, "pattern_options": jsonschema_rs.RegexOptions()}


def compile_schema(schema: Schema, what: str) -> jsonschema_rs.Validator:
    """`what` names the schema's owner in the error, if the schema is not valid."""
    try:
        return jsonschema_rs.validator_for(schema, **_OPTIONS)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        place = path_text(getattr(error, "instance_path", ()))
        raise SkillcellError(
            "invalid_skill",
            f"The schema of {what} is not valid{f' at {place}' if place else ''}: "
            f"{shorten(str(getattr(error, 'message', error)), 400)}.",
            "Use JSON Schema 2020-12, or draft-07 named in $schema, with no remote $ref, "
            "and no look-around or back-reference in a pattern.",
        ) from error


class Compiled:
    """A schema's validator, and on demand one for each of its parts.

    Parts are known by identity, so pass the very objects that are in the schema, and not copies of them.
    """

    def __init__(self, schema: Schema, what: str) -> None:
        self.schema = schema
        self.accepts = compile_schema(schema, what).is_valid

    @LazyProperty
    def _parts(self) -> dict[int, Any]:
        validators = jsonschema_rs.validator_map_for(self.schema, **_OPTIONS)
        return {id(part): validators.get(pointer) for pointer, part in _objects("#", self.schema)}

    def has_validator(self, part: Schema) -> bool:
        return self._parts.get(id(part)) is not None

    def fits(self, part: Any, value: Any) -> bool:
        """Whether one part accepts the value. A part that is absent, or has no validator, accepts anything."""
        if not isinstance(part, dict):
            return part is not False
        validator = self._parts.get(id(part))
        return validator is None or bool(validator.is_valid(value))


def members(value: Any) -> Iterable[tuple[str | int, Any]]:
    """The properties of an object or the items of an array, each with its name or index. Other values have none."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    return ()


def _objects(pointer: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Every object within a value, with its JSON Pointer."""
    if isinstance(value, dict):
        yield pointer, value
    for key, item in members(value):
        yield from _objects(f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", item)
