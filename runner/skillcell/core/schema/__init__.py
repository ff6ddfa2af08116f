"""Checks arguments and results against JSON Schemas. Nothing here does I/O."""
