from hashlib import sha256

import pytest

from skillcell.audit import merkle
from skillcell.audit.checkpoint import Checkpoint, Signer, Verifier
from skillcell.contract import SkillcellError


def tree_hash(leaves):
    """RFC 9162 section 2.1.1, word for word."""
    if len(leaves) <= 1:
        return sha256(b"\x00" + leaves[0] if leaves else b"").digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\x01" + tree_hash(leaves[:split]) + tree_hash(leaves[split:])).digest()


def test_roots_agree_with_the_rfc_and_a_tree_resumes_from_its_stored_nodes():
    leaves, stored, frontier = [], [], merkle.Frontier()
    for size in range(201):
        resumed = merkle.Frontier(size, [stored[peak][-32:] for peak in merkle.peaks(size)])
        assert frontier.root() == resumed.root() == tree_hash(leaves)
        leaves.append(b"leaf %d" % size)
        stored.append(frontier.append(leaves[-1]))


def test_a_checkpoint_opens_only_whole_and_under_its_own_key():
    signer, checkpoint = Signer("00" * 32, "here", "acme"), Checkpoint(7, bytes(32))
    note, verifier = signer.sign(checkpoint), Verifier.parse(str(signer.verifier))
    assert verifier.open(note) == checkpoint
    for bad in (note.replace("\n7\n", "\n6\n"), Signer("00" * 32, "here", "other").sign(checkpoint), "", note[:40]):
        with pytest.raises(SkillcellError, match="not signed"):
            verifier.open(bad)
