"""A tenant's policy: which agent may call which skill, with what permissions, and under what conditions.

Invariants:
- What no rule allows is refused, and each refusal names its rule.
- A condition on arguments only restricts. One that cannot be decided applies.
- A tenant's admin can raise nothing past the operator's ceilings (`ceilings.py`).

Start with `model.py`, which is the policy file, then `rules.py`.
"""
