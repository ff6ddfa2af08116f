"""Admins' acts. Each is one signed, audited write to the ledger."""
