"""The audit log: an RFC 9162 Merkle tree for each tenant, with signed checkpoints."""
