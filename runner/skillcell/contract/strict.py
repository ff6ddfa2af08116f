"""The base of every model that reads input from outside, and how such a model is read back from signed storage."""

from functools import cache
from types import UnionType
from typing import Annotated, Any, NotRequired, TypeVar, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    TypeAdapter,
    model_validator,
    with_config,
)
from pydantic_core import CoreSchema
from typing_extensions import TypedDict

from skillcell import limits

_INNER = ("schema", "items_schema", "values_schema", "choices")


def _fail_fast(schema: Any) -> None:
    """Stop at a collection's first wrong item. Listing a million would take seconds, even with a `max_length`."""
    if isinstance(schema, list):
        for one in schema:
            _fail_fast(one)
    elif isinstance(schema, dict):
        if schema["type"] in ("list", "tuple", "dict"):
            schema["fail_fast"] = True
        _fail_fast([*map(schema.get, _INNER), *schema.get("fields", {}).values()])


class Strict(BaseModel):
    """An immutable model for which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        _fail_fast(handler.resolve_ref_schema(schema))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, data: Any) -> Any:
        """Refuse a flood of unknown keys with one error, since listing each would take seconds."""
        if isinstance(data, dict) and len(data) > len(cls.__pydantic_fields__) + limits.ISSUES:
            raise ValueError("only the known keys")
        return data

    @classmethod
    def migrate(cls, stored: Any) -> Any:
        """Turn the JSON of an earlier format into today's. Only `read_stored` calls it, at any depth.

        Override it when a stored field is renamed, removed or changes its type. A new field with a default needs
        nothing. It is also given today's format, which it must return unchanged.
        """
        return stored


Model = TypeVar("Model", bound=Strict)


def read_stored(model: type[Model], stored: object) -> Model:
    """Read parsed JSON that was validated when it was written, and has been signed or encrypted since.

    Only its structure is checked: keys, types and literals. Validators, bounds and patterns are rules for new input,
    and making one stricter must not make history unreadable. An unknown key still raises `ValidationError`, because
    it may be a restriction that a newer Skillcell added.
    """
    instance: Model = _stored_reader(model).validate_python(stored)
    return instance


@cache
def _stored_reader(model: type[Strict]) -> TypeAdapter[Any]:
    return TypeAdapter(_structure(model))


def _structure(annotation: Any) -> Any:
    """The same type without its input rules."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _structure(parts[0])
    if origin in (Union, UnionType):
        return Union[tuple(map(_structure, parts))]  # noqa: UP007
    if origin in (tuple, list, dict):
        return origin[tuple(map(_structure, parts))]
    if isinstance(annotation, type) and issubclass(annotation, Strict):
        return _model_structure(annotation)
    return annotation


def _model_structure(model: type[Strict]) -> Any:
    fields = {}
    for name, field in model.model_fields.items():
        structure = _structure(field.annotation)
        fields[field.alias or name] = structure if field.is_required() else NotRequired[structure]
    plain = with_config(extra="forbid")(TypedDict(model.__name__, fields))  # type: ignore[operator]
    construct = AfterValidator(lambda values: model.model_construct(**values))
    return Annotated[plain, BeforeValidator(model.migrate), construct]
