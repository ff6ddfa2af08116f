"""Turns what came back from a cell into an envelope, and decides whether another attempt could help.

Invariants:
- All that a cell sent is untrusted: it is validated, and shortened before it goes into a message.
- A limit that the supervisor reported explains a failure before anything that the skill said does.
- A failure of the skill keeps whatever data, files and warnings were collected before it.

Start with `envelope.py`. `function.py` and `script.py` read the two forms of result, and `endings.py` the limits.
"""
