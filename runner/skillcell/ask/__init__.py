"""Answers a request in plain language: a model plans calls to skills, and then answers from their results.

Invariants:
- It runs on the agent's side with the agent's token, so a model can do only what that agent may do.
- A step that has succeeded is never run again when the model corrects its plan.
- A step that failed or has not ended is always reported, whatever the model says.

Start with `ask` in `asking.py`. `choosing.py` has the prompt, and `scoring.py` measures a model's choices.
"""

from skillcell.ask.asking import Answer, ask
from skillcell.ask.model import Model

__all__ = ["Answer", "Model", "ask"]
