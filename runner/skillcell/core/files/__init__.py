"""The files of calls: bytes in an object store, and a encrypted record of each in Redis."""
