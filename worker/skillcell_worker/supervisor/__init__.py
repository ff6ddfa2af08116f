"""PID 1 of a cell: it forks a fresh process for each call, relays the call, and cleans up after it.

The worker sends these files to a cell when it starts (`cells/boot.py`), and itself imports those that both ends share.

Invariants:
- Only the standard library is imported, and little of that. Most of a warm call's CPU time goes on copying pages after
  the fork, so each module that PID 1 loads makes every call slower. That is why typing is imported only for type
  checkers, and C modules such as `_socket` are used without their Python wrappers.
- PID 1 runs none of the skill's own code, and no call's data is on its heap, which the next call would inherit.
- Every process of a call is killed before its end is reported.
- A cell serves another call only if its scratch space is shown to be empty again.

Start with the loop in `main.py`. `monitor.py` is PID 1's side of a call, `process.py` is the fork's, and `wire.py`
defines what crosses the stream.
"""
