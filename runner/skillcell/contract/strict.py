"""The base of every model that reads input from outside."""

from typing import Any

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema

from skillcell import limits

_INNER = ("schema", "items_schema", "values_schema", "choices")


def _fail_fast(schema: Any) -> None:
    """Listing a million wrong items would take seconds, and a `max_length` does not prevent that."""
    if isinstance(schema, list):
        for one in schema:
            _fail_fast(one)
    elif isinstance(schema, dict):
        if schema["type"] in ("list", "tuple", "dict"):
            schema["fail_fast"] = True
        _fail_fast([*map(schema.get, _INNER), *schema.get("fields", {}).values()])


class Strict(BaseModel):
    # An unknown key is an error.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        _fail_fast(handler.resolve_ref_schema(schema))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, data: Any) -> Any:
        """The same goes for unknown keys."""
        if isinstance(data, dict) and len(data) > len(cls.__pydantic_fields__) + limits.ISSUES:
            raise ValueError("only the known keys")
        return data
