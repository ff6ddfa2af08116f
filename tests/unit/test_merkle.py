"""Beside a second implementation that follows the text of RFC 9162 section 2.1, with no stored state."""

from functools import cache
from hashlib import sha256

import pytest

from skillcell.contract import SkillcellError
from skillcell.core.proofs import merkle
from skillcell.core.proofs.checkpoint import Checkpoint, Signer, VerifierKey

LEAVES = tuple(b"leaf %d" % number for number in range(200))
_FRONTIER = merkle.Frontier()
STORED = [_FRONTIER.append(leaf) for leaf in LEAVES]


def nodes(wanted):
    return {index: STORED[index] for index in wanted}


def below(n):
    return max(1 << bit for bit in range(9) if 1 << bit < n)


@cache
def tree_hash(d):
    if len(d) <= 1:
        return sha256(b"\x00" + d[0] if d else b"").digest()
    k = below(len(d))
    return sha256(b"\x01" + tree_hash(d[:k]) + tree_hash(d[k:])).digest()


def path(m, d):
    if len(d) == 1:
        return []
    k = below(len(d))
    return [*path(m, d[:k]), tree_hash(d[k:])] if m < k else [*path(m - k, d[k:]), tree_hash(d[:k])]


def subproof(m, d, whole=True):
    if m == len(d):
        return [] if whole else [tree_hash(d)]
    k = below(len(d))
    if m <= k:
        return [*subproof(m, d[:k], whole), tree_hash(d[k:])]
    return [*subproof(m - k, d[k:], False), tree_hash(d[:k])]


def test_roots_and_proofs_agree_with_the_rfc_for_every_size():
    frontier = merkle.Frontier()
    assert frontier.root() == merkle.resume(0, nodes).root() == tree_hash(())
    for size in range(1, 201):
        frontier.append(LEAVES[size - 1])
        root = tree_hash(LEAVES[:size])
        assert frontier.root() == merkle.resume(size, nodes).root() == root
        for m in range(size):
            proof = merkle.inclusion(m, size, nodes)
            assert proof == path(m, LEAVES[:size])
            assert merkle.includes(LEAVES[m], m, size, root, proof)
            proof = merkle.consistency(m + 1, size, nodes)
            assert proof == subproof(m + 1, LEAVES[:size])
            assert merkle.extends(m + 1, tree_hash(LEAVES[: m + 1]), size, root, proof)


def test_no_altered_proof_holds():
    def altered(proof):
        yield from ([*proof[:at], bytes(32), *proof[at + 1 :]] for at in range(len(proof)))
        yield from ([*proof, bytes(32)], proof[:-1], proof[1:])

    for size in range(2, 34):
        root = tree_hash(LEAVES[:size])
        for m in range(1, size):
            proof, old = merkle.inclusion(m, size, nodes), tree_hash(LEAVES[:m])
            assert not any(merkle.includes(LEAVES[m], m, size, root, bad) for bad in altered(proof))
            assert not any(merkle.includes(LEAVES[m], other, size, root, proof) for other in (m - 1, m + 1, -1))
            proof = merkle.consistency(m, size, nodes)
            assert not any(merkle.extends(m, old, size, root, bad) for bad in altered(proof))
            assert not merkle.extends(m, bytes(32), size, root, proof)
            assert not merkle.extends(size, root, m, old, [])


def test_a_checkpoint_opens_only_whole_and_under_its_own_key():
    signer = Signer("00" * 32, "here", "acme")
    note, verifier = signer.sign(7, bytes(32)), VerifierKey.parse(str(signer.verifier))
    assert verifier.open(note) == Checkpoint(7, bytes(32))
    for bad in (note.replace("\n7\n", "\n6\n"), Signer("00" * 32, "here", "other").sign(7, bytes(32)), "", note[:40]):
        with pytest.raises(SkillcellError, match="not signed"):
            verifier.open(bad)


def test_only_a_key_itself_names_its_successor():
    old, new, thief = (Signer(seed * 32, "here", "acme") for seed in ("00", "11", "22"))
    notes = [thief.sign(1, bytes(32), thief), old.sign(2, bytes(32), new), old.sign(3, bytes(32), thief)]
    assert str(old.verifier.after(notes)) == str(new.verifier.after(notes)) == str(new.verifier)
