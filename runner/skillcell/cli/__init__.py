"""The `skillcell` command: it reads options, asks a dispatcher or the local tools to do the work, and prints.

Invariants:
- A command imports what it needs inside its function, so that `--help` and every other command start quickly.
- Results go to standard output, as JSON with `--json`. Progress and errors go to standard error.
- Text that a skill or a user wrote is printed with terminal controls escaped.

Start with `main.py`, which gathers the commands, and `common.py`, which has the options and output that they share.
A new top-level command also needs a place in `sections.py`.
"""
