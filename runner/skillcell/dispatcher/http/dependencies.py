"""How a route gets the services that it uses, and the page that a request asks for."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from fastapi import Depends, Query, Request

from skillcell import limits
from skillcell.contract.paging import PageRequest

Service = TypeVar("Service")


def by_class(services: Iterable[object]) -> dict[type, object]:
    """What the application keeps as `state.injectable`. A service is also found by its base class."""
    exact = {type(one): one for one in services}
    return {base: one for kind, one in exact.items() for base in kind.__bases__} | exact


def lookup(request: Request, kind: type[Service]) -> Service:
    """For use inside a dependency, where each nested `Inject` would add to the cost of every request."""
    found: Service = request.app.state.injectable[kind]
    return found


if TYPE_CHECKING:
    Inject: TypeAlias = Annotated[Service, "injected"]
else:

    class Inject:
        """`results: Inject[Results]` gives a route the application's instance of `Results`."""

        def __class_getitem__(cls, kind: type) -> Any:
            # FastAPI would run a plain function in a thread.
            async def provide(request: Request) -> object:
                return lookup(request, kind)

            return Annotated[kind, Depends(provide)]


async def _paging(
    limit: Annotated[
        int | None,
        Query(ge=1, le=limits.PAGE_ITEMS, description="Items in a page. With no `limit` or `cursor`, the whole list."),
    ] = None,
    cursor: Annotated[str | None, Query(max_length=512, description="The `next_cursor` of the page before.")] = None,
) -> PageRequest:
    return PageRequest(limit, cursor)


Paging = Annotated[PageRequest, Depends(_paging)]
