"""The proxy through which a call reaches the hosts that its skill declared, and nothing else."""
