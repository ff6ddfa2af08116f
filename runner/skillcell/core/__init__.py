"""What the dispatcher and the worker share: the stored formats, and the checks that both of them make.

Invariants:
- Nothing here imports the dispatcher or the worker.
- Redis, the registry and the file store are not trusted. What decides a right is verified by a signature, a hash or
  authenticated encryption when it is read from them.

    queue/          the records of calls in Redis: fair order, leases and retries
    ledger/         the signed, append-only history of admins' changes
    catalog/        the state that the ledger adds up to: policies, tokens, keys and releases
    policy/         a tenant's policy, and the rules that apply it
    schema/         checking arguments and results against JSON Schema, and comparing two schemas
    events/         the types of audit events, and their way through Redis
    proofs/         Merkle trees, checkpoints, and the verification of exports and receipts
    files/          the files that calls take and give
    images/         verifying a release's image, and reading the files in it
    registry/       the client of the OCI registry
    crypto/         encryption and signatures
    redis_store/    connections to Redis, the names of its keys, and Lua scripts

`settings.py` configures both services, and `documents.py` parses the YAML and JSON that people write.

Start with `queue/states.py` for what happens to a call, and with `catalog/state.py` for who may do what.
"""
