"""Checks values against JSON Schemas, and compares the schemas of two releases.

Invariants:
- Nothing here does I/O. A schema cannot fetch a remote reference, and its patterns match in linear time.
- A value that its schema marks as sensitive (`writeOnly`) never appears in a message.
- An argument is repaired only when the value that the caller meant is certain.
- A change is called compatible only when that is proved. What cannot be decided is reported as uncertain.

Words: a *part* is one subschema, and `parts` are those that apply to the same value. A *step* of a path is a property
name or an array index. A *mark* is `writeOnly: true`.

Everything builds on `tree.py`, which finds the parts that apply at a path. From there:
- To check a call, start at `arguments.py`. `problems.py` finds what is wrong, `checker.py` and `wording.py` put it in
  words, `repairs.py` corrects it where that is safe, and `defaults.py` fills in what was left out.
  `cost.py` says beforehand how slow that could be.
- To compare releases, start at `changes.py`. `subset.py` has the proof, over the alternatives that `shapes.py` makes.
  `marks.py` finds arguments that are no longer sensitive.
- `contracts.py` checks a manifest against itself, and `references.py` resolves `{{step.data.field}}` in plans.
"""
