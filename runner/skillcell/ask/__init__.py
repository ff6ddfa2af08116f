"""From a request to a grounded answer, on the agent's side and with the agent's token."""

from skillcell.ask.asking import Answer, ask
from skillcell.ask.model import Model

__all__ = ["Answer", "Model", "ask"]
