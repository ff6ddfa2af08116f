"""Skillcell runs AI agents' skills: signed, sandboxed and audited."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from skillcell.client import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> object:
    # Lazy, so that `skillcell.skill` and `--help` load no HTTP stack.
    if name in __all__:
        import skillcell.client

        return getattr(skillcell.client, name)
    raise AttributeError(f"module 'skillcell' has no attribute {name!r}")
