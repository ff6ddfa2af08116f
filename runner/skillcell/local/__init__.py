"""A whole stack on one machine: Redis, the registry, a dispatcher and workers."""
