"""Results cut to what a model should be shown, with the way to the rest."""

from typing import Any

from pydantic_core import to_json

from skillcell.client.toolbox import RESULT
from skillcell.contract import Envelope


def as_text(value: Any) -> str:
    return to_json(value).decode()


def essence(envelope: Envelope) -> dict[str, Any]:
    """What a model needs of an envelope."""
    whole: dict[str, Any] = {"status": envelope.status, "result_summary": envelope.result_summary}
    rest = {
        "data": envelope.data,
        "error": envelope.error and envelope.error.model_dump(exclude={"message"}, exclude_defaults=True),
        "files": [file.model_dump(include={"path", "size", "ref"}) for file in envelope.files] or None,
        "warnings": envelope.warnings or None,
        "next_steps": (envelope.next_steps or None) if envelope.final else [f"Wait for it with {RESULT}."],
    }
    return whole | {name: value for name, value in rest.items() if value is not None}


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
    # Under another name, since it no longer has the shape that the skill promises.
    whole = {"data_preview" if name == "data" else name: value for name, value in whole.items()}
    return fitted(whole, budget_chars - len(as_text(identity))) | identity


def fitted(value: dict[str, Any], budget_chars: int) -> dict[str, Any]:
    """The data gives way first, and the words about it only if they must."""
    for names in (("data_preview",), tuple(value)):
        room = budget_chars
        while room >= 16:
            cut = {name: _cut(part, room) if name in names else part for name, part in value.items()}
            if len(as_text(cut)) <= budget_chars:
                return cut
            room = room * 2 // 3
    return {name: part for name, part in value.items() if name == "status"}


def _cut(value: Any, room: int) -> Any:
    if isinstance(value, str):
        return value if len(value) <= room else f"{value[:room]}… ({len(value) - room} more characters)"
    if not isinstance(value, list | dict):
        return value
    kept: list[tuple[Any, Any]] = []
    left = room
    # Each field of an object gets a share; the items of a list are kept whole for as long as there is room.
    share = max(room // 2, 16) if isinstance(value, dict) and len(value) > 1 else room
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if left <= 0 and (isinstance(value, list) or len(kept) >= room // 16):
            break
        kept.append((name, _cut(item, share if left > 0 else 16)))
        left -= len(as_text(kept[-1]))
    more = len(value) - len(kept)
    if isinstance(value, dict):
        return dict(kept) | ({"…": f"{more} more fields"} if more else {})
    return [item for _, item in kept] + [f"… ({more} more items)"] * bool(more)


def page(text: str, offset: int, budget_chars: int) -> str:
    end = offset + max(budget_chars - 100, 1)
    return text[offset:end] + (
        f"\n[Cut. Go on with offset {end}; there are {len(text)} characters.]" if end < len(text) else ""
    )
