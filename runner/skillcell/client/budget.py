"""Cuts a result to the number of characters that a model should be shown, and tells the model how to read the rest."""

from typing import Any

from pydantic_core import to_json

from skillcell.client.toolbox import RESULT
from skillcell.contract import Envelope

# No value is cut to fewer characters than this.
_MIN_ROOM = 16


def as_text(value: Any) -> str:
    return to_json(value).decode()


def essence(envelope: Envelope) -> dict[str, Any]:
    """The fields of an envelope that a model needs, without those that are empty."""
    fields: dict[str, Any] = {"status": envelope.status, "result_summary": envelope.result_summary}
    if envelope.data is not None:
        fields["data"] = envelope.data
    if envelope.error:
        fields["error"] = envelope.error.model_dump(exclude={"message"}, exclude_defaults=True)
    if envelope.files:
        fields["files"] = [file.model_dump(include={"path", "size", "ref"}) for file in envelope.files]
    if envelope.warnings:
        fields["warnings"] = envelope.warnings
    if not envelope.final:
        fields["next_steps"] = [f"Wait for it with {RESULT}."]
    elif envelope.next_steps:
        fields["next_steps"] = envelope.next_steps
    return fields


def shown(envelope: Envelope, budget_chars: int) -> dict[str, Any]:
    """Valid JSON within the budget. The start of each part is kept, so the shape of the data still shows."""
    whole = essence(envelope)
    identity = {"call_id": envelope.call_id}
    if len(as_text(whole | identity)) <= budget_chars:
        return whole | identity
    size = len(as_text(envelope.data))
    identity["cut"] = (
        f"This is not all of it. {RESULT} with this call_id and an offset reads its {size} characters of data."
    )
    # Data that is cut gets another name, since it no longer fits the schema that the skill promises.
    whole = {"data_preview" if name == "data" else name: value for name, value in whole.items()}
    return fitted(whole, budget_chars - len(as_text(identity))) | identity


def fitted(value: dict[str, Any], budget_chars: int) -> dict[str, Any]:
    """Cuts ever shorter until the value fits. It cuts the data alone if that is enough, and otherwise every field."""
    for names in (("data_preview",), tuple(value)):
        room = budget_chars
        while room >= _MIN_ROOM:
            cut = {name: _cut(part, room) if name in names else part for name, part in value.items()}
            if len(as_text(cut)) <= budget_chars:
                return cut
            room = room * 2 // 3
    return {name: part for name, part in value.items() if name == "status"}


def _cut(value: Any, room: int) -> Any:
    """Cuts a value to about `room` characters, and notes in it how much is missing."""
    if isinstance(value, str) and len(value) > room:
        return f"{value[:room]}… ({len(value) - room} more characters)"
    if isinstance(value, list):
        return _cut_list(value, room)
    if isinstance(value, dict):
        return _cut_object(value, room)
    return value


def _cut_list(items: list[Any], room: int) -> list[Any]:
    """Keeps the first items, as whole as possible, for as long as there is room."""
    kept: list[Any] = []
    left = room
    for index, item in enumerate(items):
        if left <= 0:
            return [*kept, f"… ({len(items) - index} more items)"]
        kept.append(_cut(item, room))
        left -= len(as_text((index, kept[-1])))
    return kept


def _cut_object(fields: dict[str, Any], room: int) -> dict[str, Any]:
    """No field may take all the room. Once it is used up, some more fields still show how they start."""
    kept: dict[str, Any] = {}
    left = room
    share = max(room // 2, _MIN_ROOM) if len(fields) > 1 else room
    for name, item in fields.items():
        if left <= 0 and len(kept) >= room // _MIN_ROOM:
            return kept | {"…": f"{len(fields) - len(kept)} more fields"}
        kept[name] = _cut(item, share if left > 0 else _MIN_ROOM)
        left -= len(as_text((name, kept[name])))
    return kept


def page(text: str, offset: int, budget_chars: int) -> str:
    """One page of a long text. Some of the budget is set aside for the note that says where the next one starts."""
    end = offset + max(budget_chars - 100, 1)
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[Cut. Go on with offset {end}; there are {len(text)} characters.]"
