"""Validators that fetch nothing and match patterns in linear time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jsonschema_rs

from skillcell.contract.errors import SkillcellError, path_text, shorten
from skillcell.contract.manifest import Schema

_OPTIONS: dict[str, Any] = {"offline": True, "validate_formats": True, "pattern_options": jsonschema_rs.RegexOptions()}


def compile_schema(schema: Schema, what: str) -> jsonschema_rs.Validator:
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
    """A schema's validator, and on demand one for each of its parts."""

    def __init__(self, schema: Schema, what: str) -> None:
        self.schema = schema
        self.accepts = compile_schema(schema, what).is_valid

    @cached_property
    def _parts(self) -> dict[int, Any]:
        validators = jsonschema_rs.validator_map_for(self.schema, **_OPTIONS)
        return {id(part): validators.get(pointer) for pointer, part in _objects("#", self.schema)}

    def knows(self, part: Schema) -> bool:
        return self._parts.get(id(part)) is not None

    def fits(self, part: Any, value: Any) -> bool:
        if not isinstance(part, dict):
            return part is not False
        validator = self._parts.get(id(part))
        return validator is None or bool(validator.is_valid(value))


def _objects(pointer: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield pointer, value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _objects(f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", item)
