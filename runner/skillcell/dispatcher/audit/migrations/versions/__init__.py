"""The revisions of the audit database, one to a file."""
