"""Finds the right skill for a request, and measures how well that works.

Invariants:
- A caller is shown only skills that it may call, and the others have no effect on its scores.
- The embedding model runs in this process, so no query is sent elsewhere. Without a model, search is lexical alone.
- Priority, usage and cost only reorder skills that fit about equally well. Not even an admin's weight lifts a skill
  that does not fit above one that does.

Words: a *card* is the text that search knows of a skill, and a *slot* is that skill's row in an index.

Start with `service.py`. It keeps a `tenant_index.py` for each tenant, where `index.py` blends the scores of
`lexical.py` and `model.py`, and then `ranking.py` orders the hits. `decisions.py` explains a recorded search,
`evaluation.py` scores test queries, and `overlap.py` warns a publisher of a description that competes with another.
"""
