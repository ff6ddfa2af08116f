"""Expands the short form that `parameters` and `returns` may have into JSON Schema."""

from typing import Any

from skillcell.contract.errors import quote
from skillcell.contract.manifest import Schema
from skillcell.publish.folder import invalid

_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_ALIASES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "dict": "object"}


def expand(short: Any, setting: str) -> Schema:
    """`{name: type}` or `{name: schema}` as a JSON Schema. A name is required unless it has a default or says not."""
    # Other tools write a list of `{name: city, type: string}`.
    if isinstance(short, list) and all(isinstance(one, dict) and isinstance(one.get("name"), str) for one in short):
        short = {one["name"]: {key: value for key, value in one.items() if key != "name"} for one in short}
    if isinstance(short, str):
        return _field(short, setting)
    if not isinstance(short, dict):
        raise invalid(f"`{setting}` is neither a JSON Schema nor names with types.", "Write `name: string` for each.")
    if _is_schema(short, scalar=setting == "returns"):
        return short
    properties = {}
    required = []
    for name, spec in short.items():
        field = properties[name] = _field(spec, f"{setting}.{name}")
        needed = field.pop("required") if isinstance(field.get("required"), bool) else "default" not in field
        if needed:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required}


def _is_schema(value: dict[str, Any], scalar: bool) -> bool:
    """Whether a mapping is a JSON Schema already, and not the short form.

    The key `type` does not settle it, since an argument may have that name, as in `{type: string, size: integer}`.
    With `scalar`, a schema of any type is possible, and not only that of an object or an array.
    """
    if any(key in value for key in ("$schema", "$ref", "anyOf", "oneOf", "allOf")):
        return True
    named = value.get("properties")
    if "type" not in value and isinstance(named, dict) and named and all(isinstance(v, dict) for v in named.values()):
        return True
    others = [spec for key, spec in value.items() if key != "type"]
    others_are_types = any(isinstance(spec, str) and _ALIASES.get(spec, spec) in _TYPES for spec in others)
    schema_types = _TYPES if scalar else ("object", "array")
    has_schema_type = isinstance(value.get("type"), list) or value.get("type") in schema_types
    return has_schema_type and not others_are_types


def _field(spec: Any, path: str) -> Schema:
    field = dict(spec) if isinstance(spec, dict) else {"type": spec}
    if isinstance(kind := field.get("type"), str):
        field["type"] = kind = _ALIASES.get(kind, kind)
    if "type" in field and not isinstance(kind, list) and kind not in _TYPES:
        raise invalid(f"`{path}` has the type {quote(kind)}.", f"Use one of {', '.join(_TYPES)}.")
    return field
