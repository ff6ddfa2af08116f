"""The private OCI registry: its formats, a client and its tokens."""
