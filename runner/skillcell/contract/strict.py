"""The base of every model that reads input from outside."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from skillcell import limits


class Strict(BaseModel):
    # An unknown key is an error.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, data: Any) -> Any:
        """Listing a million unknown keys would take seconds."""
        if isinstance(data, dict) and len(data) > len(cls.__pydantic_fields__) + limits.ISSUES:
            raise ValueError("only the known keys")
        return data
