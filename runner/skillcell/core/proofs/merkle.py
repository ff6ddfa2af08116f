r"""The Merkle tree of RFC 9162, section 2.1: appending leaves, and making and checking proofs.

A tree of any size is a row of *perfect* subtrees, one for each bit that is set in its size. With 6 leaves (110 in
binary) they have 4 and 2 leaves:

            root
          /      \
         m        k
       /   \     / \
      i     j   4   5
     / \   / \
    0   1 2   3

A perfect subtree never changes once its last leaf is there. So the log stores, with each leaf, the hashes that this
leaf completed, lowest first: leaf 2 has only its own, and leaf 3 has its own, j and m. Any other node is computed from
those, so a proof reads only a few rows however long the log is.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256

HASH_BYTES = 32
# Names a node by the leaves under it: from the first index up to, but not including, the second.
Span = tuple[int, int]
# Reads from storage, for each leaf index that it is given, the hashes that `Frontier.append` returned for that leaf.
ReadNodes = Callable[[Iterable[int]], Mapping[int, bytes]]


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def split(hashes: bytes) -> list[bytes]:
    return [hashes[at : at + HASH_BYTES] for at in range(0, len(hashes), HASH_BYTES)]


def _perfect_subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The index of the last leaf, and the height, of each perfect subtree in a span, from left to right."""
    size = end - start
    for height in reversed(range(size.bit_length())):
        leaves = 1 << height
        if size & leaves:
            start += leaves
            yield start - 1, height


def _subtree_roots(spans: Sequence[Span], nodes: ReadNodes) -> list[list[bytes]]:
    """For each span, the hashes of its perfect subtrees. All are fetched in one read."""
    stored = nodes({last for span in spans for last, _ in _perfect_subtrees(*span)})

    def root_of(last: int, height: int) -> bytes:
        # A row that is missing gives an empty hash, which then fails to match the signed root.
        return stored.get(last, b"")[height * HASH_BYTES : (height + 1) * HASH_BYTES]

    return [[root_of(last, height) for last, height in _perfect_subtrees(*span)] for span in spans]


def resume(size: int, nodes: ReadNodes) -> "Frontier":
    """The frontier of a stored tree of `size` leaves, to which more can be appended."""
    return Frontier(size, _subtree_roots([(0, size)], nodes)[0])


def _siblings(span: Span, size: int) -> list[Span]:
    """The sibling of each node on the path from `span` up to the root, lowest first."""
    siblings = []
    start, end = 0, size
    while (start, end) != span:
        # A node's left child has the largest power of two that is less than the node's number of leaves.
        left_leaves = 1 << ((end - start - 1).bit_length() - 1)
        middle = start + left_leaves
        if span[0] < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return siblings[::-1]


def _span_hashes(spans: Sequence[Span], nodes: ReadNodes) -> list[bytes]:
    return [_combine(roots) for roots in _subtree_roots(spans, nodes)]


def _combine(roots: Sequence[bytes]) -> bytes:
    """The hash of the tree that a row of perfect subtrees makes. They are joined from the right."""
    if not roots:
        return sha256().digest()
    root = roots[-1]
    for left in reversed(roots[:-1]):
        root = node_hash(left, root)
    return root


def inclusion(index: int, size: int, nodes: ReadNodes) -> list[bytes]:
    """Makes the proof that leaf `index` is in the tree of the first `size` leaves."""
    return _span_hashes(_siblings((index, index + 1), size), nodes)


def includes(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """Checks a proof that `inclusion` made."""
    if not 0 <= index < size:
        return False
    spans = _siblings((index, index + 1), size)
    if len(spans) != len(proof):
        return False
    computed = leaf_hash(leaf)
    for (start, _), sibling in zip(spans, proof, strict=True):
        computed = node_hash(sibling, computed) if start < index else node_hash(computed, sibling)
    return computed == root


def _consistency_spans(old: int, new: int) -> list[Span]:
    """The old tree's last perfect subtree, which both trees share, and the siblings of its path up the new tree."""
    lowest_set_bit = old & -old
    shared = (old - lowest_set_bit, old)
    return [shared, *_siblings(shared, new)]


def consistency(old: int, new: int, nodes: ReadNodes) -> list[bytes]:
    """Makes the proof that the tree of `new` leaves begins with the tree of `old` leaves."""
    if not 0 < old < new:
        return []
    spans = _consistency_spans(old, new)
    if spans[0] == (0, old):
        # The shared subtree is the whole old tree. The verifier has its root already, so the proof leaves it out.
        spans = spans[1:]
    return _span_hashes(spans, nodes)


def extends(old: int, old_root: bytes, new: int, new_root: bytes, proof: Sequence[bytes]) -> bool:
    """Checks a proof that `consistency` made, by computing both roots from the same hashes."""
    if not 0 < old < new:
        # Every tree extends the empty tree and itself, and neither takes a proof.
        return not proof and (old == 0 or (old, old_root) == (new, new_root))
    spans = _consistency_spans(old, new)
    hashes = [old_root, *proof] if spans[0] == (0, old) else list(proof)
    if len(hashes) != len(spans):
        return False
    computed_old = computed_new = hashes[0]
    for (start, _), sibling in zip(spans[1:], hashes[1:], strict=True):
        if start < old:
            # A sibling on the left is in both trees. One on the right is only in the new tree.
            computed_old = node_hash(sibling, computed_old)
            computed_new = node_hash(sibling, computed_new)
        else:
            computed_new = node_hash(computed_new, sibling)
    return (computed_old, computed_new) == (old_root, new_root)


class Frontier:
    """The roots of a tree's perfect subtrees, which are all that it takes to append a leaf or compute the root."""

    def __init__(self, size: int = 0, roots: list[bytes] | None = None) -> None:
        self.size = size
        self._roots = roots or []

    def append(self, leaf: bytes) -> bytes:
        """Returns the hashes that this leaf completes, lowest first, joined."""
        return self.append_hash(leaf_hash(leaf))

    def append_hash(self, hashed: bytes) -> bytes:
        completed = [hashed]
        # Like a carry in binary addition: each trailing 1 in the size is a subtree as tall as the newest one, and the
        # two merge.
        carry = self.size
        while carry & 1:
            completed.append(node_hash(self._roots.pop(), completed[-1]))
            carry >>= 1
        self._roots.append(completed[-1])
        self.size += 1
        return b"".join(completed)

    def root(self) -> bytes:
        return _combine(self._roots)
