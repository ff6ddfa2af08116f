"""RFC 9162 trees: hashing one leaf at a time, and proofs from the hashes that each leaf completed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256

HASH_BYTES = 32
# The leaves from one index up to another, under one node.
Span = tuple[int, int]
# Gives what `Frontier.append` returned for each of some leaves.
Nodes = Callable[[Iterable[int]], Mapping[int, bytes]]


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def split(hashes: bytes) -> list[bytes]:
    return [hashes[at : at + HASH_BYTES] for at in range(0, len(hashes), HASH_BYTES)]


def _whole(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The last leaf and the height of each whole subtree of a span, largest first."""
    size = end - start
    for height in reversed(range(size.bit_length())):
        if size >> height & 1:
            start += 1 << height
            yield start - 1, height


def _parts(spans: Sequence[Span], nodes: Nodes) -> list[list[bytes]]:
    stored = nodes({last for span in spans for last, _ in _whole(*span)})
    return [
        [stored.get(last, b"")[height * HASH_BYTES :][:HASH_BYTES] for last, height in _whole(*span)] for span in spans
    ]


def resume(size: int, nodes: Nodes) -> "Frontier":
    return Frontier(size, _parts([(0, size)], nodes)[0])


def _siblings(span: Span, size: int) -> list[Span]:
    """What lies beside the way from a node up to the root, lowest first."""
    start, end, found = 0, size, []
    while (start, end) != span:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        found.append((middle, end) if span[0] < middle else (start, middle))
        start, end = (start, middle) if span[0] < middle else (middle, end)
    return found[::-1]


def _hashes(spans: Sequence[Span], nodes: Nodes) -> list[bytes]:
    return [Frontier(0, parts).root() for parts in _parts(spans, nodes)]


def inclusion(index: int, size: int, nodes: Nodes) -> list[bytes]:
    return _hashes(_siblings((index, index + 1), size), nodes)


def includes(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size or len(spans := _siblings((index, index + 1), size)) != len(proof):
        return False
    found = leaf_hash(leaf)
    for (start, _), sibling in zip(spans, proof, strict=True):
        found = node_hash(sibling, found) if start < index else node_hash(found, sibling)
    return found == root


def _bridge(old: int, new: int) -> list[Span]:
    """The old tree's last whole subtree, and the way up from it in the new tree."""
    last = (old - (old & -old), old)
    return [last, *_siblings(last, new)]


def consistency(old: int, new: int, nodes: Nodes) -> list[bytes]:
    if not 0 < old < new:
        return []
    spans = _bridge(old, new)
    # Whoever verifies has the old root already.
    return _hashes(spans[spans[0] == (0, old) :], nodes)


def extends(old: int, old_root: bytes, new: int, new_root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 < old < new:
        return not proof and (old == 0 or (old, old_root) == (new, new_root))
    spans = _bridge(old, new)
    if len(hashes := [*[old_root] * (spans[0] == (0, old)), *proof]) != len(spans):
        return False
    before = after = hashes[0]
    for (start, _), sibling in zip(spans[1:], hashes[1:], strict=True):
        before = node_hash(sibling, before) if start < old else before
        after = node_hash(sibling, after) if start < old else node_hash(after, sibling)
    return (before, after) == (old_root, new_root)


class Frontier:
    """The roots of a tree's whole subtrees, which are all that it takes to extend it."""

    def __init__(self, size: int = 0, roots: list[bytes] | None = None) -> None:
        self.size = size
        self._roots = roots or []

    def append(self, leaf: bytes) -> bytes:
        """Returns the hashes that this leaf completes, lowest first, joined."""
        return self.append_hash(leaf_hash(leaf))

    def append_hash(self, hashed: bytes) -> bytes:
        made, count = [hashed], self.size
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
