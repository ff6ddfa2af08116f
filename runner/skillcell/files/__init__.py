"""The files of calls: bytes in an object store, and a sealed record of each in Redis."""
