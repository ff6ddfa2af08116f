"""How a list that can grow is read in pages: the request, the cursor, and what every page has.

A cursor holds the sort key of the last item of its page, and the next page starts after that key. An item's key never
changes. So an item that exists throughout appears exactly once, whatever else is added or removed meanwhile.
"""

import heapq
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from skillcell import limits
from skillcell.contract.errors import SkillcellError

Item = TypeVar("Item")
SortKey = tuple[str, ...]
# Takes the parts of a sort key, and returns what is compared. It raises TypeError or ValueError for a foreign key.
Ordering = Callable[..., Any]

# No part of a key holds it: they are names, versions, ids and numbers.
_SEPARATOR = " "


class PagedResponse(BaseModel):
    """A response that holds a list, or one page of it."""

    next_cursor: str | None = Field(
        default=None,
        exclude_if=lambda cursor: cursor is None,
        description="Pass it as `cursor` for the next page. It is absent when nothing follows.",
    )


def alphabetical(*parts: str) -> SortKey:
    return parts


@dataclass(frozen=True)
class PageRequest:
    """Which part of a list is asked for. With neither a limit nor a cursor, that is all of it."""

    limit: int | None = None
    cursor: str | None = None

    @property
    def whole(self) -> bool:
        return self.limit is None and self.cursor is None

    @property
    def size(self) -> int:
        return self.limit or limits.PAGE_ITEMS

    def select(
        self, items: Iterable[Item], key: Callable[[Item], SortKey], order: Ordering = alphabetical
    ) -> tuple[list[Item], str | None]:
        """The page of `items`, and the next cursor. A request for the whole list gets them in the order given."""
        if self.whole:
            return list(items), None

        def position(item: Item) -> Any:
            return order(*key(item))

        after = self.after(order)
        if after is not None:
            items = (item for item in items if position(item) > after)
        return self.cut(heapq.nsmallest(self.size + 1, items, position), key)

    def after(self, order: Ordering) -> Any:
        """The position after which the page starts, or None for the first page."""
        if self.cursor is None:
            return None
        try:
            text = urlsafe_b64decode(self.cursor + "==").decode()
            parts = tuple(text.split(_SEPARATOR))
            if not text or not text.isprintable() or _cursor(parts) != self.cursor:
                raise ValueError("no page ends with this cursor")
            return order(*parts)
        except (TypeError, ValueError) as error:
            hint = "Pass `next_cursor` as it is, with the other parameters of the request that returned it."
            raise SkillcellError("invalid_request", "The cursor does not belong to this list.", hint) from error

    def cut(self, following: list[Item], key: Callable[[Item], SortKey]) -> tuple[list[Item], str | None]:
        """For a store that sorts by itself. `following` starts after the cursor, and has `size + 1` items if it can."""
        if self.whole or len(following) <= self.size:
            return following, None
        page = following[: self.size]
        return page, _cursor(key(page[-1]))


def _cursor(key: SortKey) -> str:
    return urlsafe_b64encode(_SEPARATOR.join(key).encode()).decode().rstrip("=")
