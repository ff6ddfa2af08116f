"""PID 1 of a cell. The worker sends these files to it at start; they use the standard library only."""
