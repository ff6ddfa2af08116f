"""Admins' changes. Each is one signed, audited write to the ledger."""
