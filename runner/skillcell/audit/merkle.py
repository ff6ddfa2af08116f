"""RFC 9162 tree hashing, one leaf at a time."""

from collections.abc import Iterator
from hashlib import sha256

HASH_BYTES = 32


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def peaks(size: int) -> Iterator[int]:
    """The index of the last leaf of each whole subtree, largest first."""
    end = 0
    for bit in reversed(range(size.bit_length())):
        if size >> bit & 1:
            end += 1 << bit
            yield end - 1


class Frontier:
    """The roots of a tree's whole subtrees, which are all that it takes to extend it."""

    def __init__(self, size: int = 0, roots: list[bytes] | None = None) -> None:
        self.size = size
        self._roots = roots or []

    def append(self, leaf: bytes) -> bytes:
        """Returns the hashes that this leaf completes, lowest first, joined."""
        made, count = [leaf_hash(leaf)], self.size
        while count & 1:
            made.append(node_hash(self._roots.pop(), made[-1]))
            count >>= 1
        self._roots.append(made[-1])
        self.size += 1
        return b"".join(made)

    def root(self) -> bytes:
        if not self._roots:
            return sha256().digest()
        root = self._roots[-1]
        for left in reversed(self._roots[:-1]):
            root = node_hash(left, root)
        return root
