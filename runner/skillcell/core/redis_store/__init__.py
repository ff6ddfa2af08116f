"""Redis, which Skillcell relies on to keep things but does not trust."""
