"""The worker: the one part of Skillcell that holds the Docker socket."""
