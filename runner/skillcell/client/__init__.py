"""The Python SDK."""

from skillcell.client.agent import Client

__all__ = ["Client"]
