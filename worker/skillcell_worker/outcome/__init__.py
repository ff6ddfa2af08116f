"""Turns what came back from a cell into an envelope. All of it is untrusted."""
