"""A property that is worked out on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class LazyProperty(Generic[Value]):
    """`functools.cached_property` without its lock, so two threads may each work the value out.

    In Python 3.11 all instances of a class share that lock, and one tenant's slow schema would hold up every other's.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
