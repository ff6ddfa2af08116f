"""Turns a skill's folder into a signed image and a release. It runs on the publisher's machine.

Invariants:
- None of the skill's code, and none of its packages' code, runs here. It is parsed here and tried only in a cell.
- The same inputs give the same image, byte for byte, so that publishing twice changes nothing.
- Nothing can be called until the last request, so a failure leaves nothing half-published.
- `source.py` alone decides a folder's kind. All other code asks about the kind's traits.

Start with `source.py`, which reads and checks a folder. Then read `publisher.py`, which takes a loaded skill through
its steps: `builder.py` builds and signs it, `image.py` assembles its layers, and `trials.py` judges its trial.
"""
