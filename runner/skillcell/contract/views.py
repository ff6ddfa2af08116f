"""The base of the models by which a response shows a stored record."""

from typing import Any, Self, cast

from pydantic import BaseModel


class RecordView(BaseModel):
    """The part of a stored record that a response shows. The record can change its format, and the response stay."""

    @classmethod
    def of(cls, record: object, **given: Any) -> Self:
        """Copies the view's fields from `record`, except those that are `given`.

        Nothing is validated: the record met the rules of the day on which it was written, and today's may be stricter.
        """
        copied = {name: getattr(record, name) for name in cls.model_fields if name not in given}
        return cast(Self, cls.model_construct(**copied, **given))
