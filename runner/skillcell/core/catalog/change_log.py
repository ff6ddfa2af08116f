"""Lets a reader catch up with what has changed, in memory that does not grow with the number of changes."""

from typing import Generic, TypeVar

Key = TypeVar("Key")


class ChangeLog(Generic[Key]):
    """Numbers the changes, and keeps only the newest number of each key. One thread writes, and any may read.

    A reader notes `latest`, then asks for `since` the number that it noted the time before.
    """

    def __init__(self) -> None:
        self.latest = 0
        self._numbers: dict[Key, int] = {}

    def add(self, key: Key) -> None:
        # The key is stored first, so that a reader who sees the new `latest` also finds it.
        self._numbers[key] = self.latest + 1
        self.latest += 1

    def since(self, number: int) -> list[Key]:
        """The keys that changed after that number, in the order in which each was first added."""
        return [key for key, changed in self._numbers.copy().items() if changed > number]

    def copy(self) -> "ChangeLog[Key]":
        copied: ChangeLog[Key] = ChangeLog()
        copied.latest, copied._numbers = self.latest, self._numbers.copy()
        return copied
