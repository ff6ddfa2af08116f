"""A checked plan as it is stored: the input of its own call record."""

from typing import Any, Literal

from pydantic import BaseModel

from skillcell.contract.plans import Step
from skillcell.dispatcher.identity import Credentials


class PinnedStep(BaseModel):
    # With the exact version that was checked.
    step: Step
    needs: list[str]
    providers: dict[str, str]
    # Chosen now, so that whoever resumes the plan finds the calls that were made.
    call_id: str


class Program(BaseModel):
    format: Literal[1] = 1
    steps: list[PinnedStep]
    context: dict[str, Any]
    # What references can name beside the steps.
    given: dict[str, Any]
    max_parallel: int
    # Each step is authenticated anew, so revoking the token stops the rest.
    credentials: Credentials
    # For a composite skill: its arguments, for an approver and for conditions.
    args: Any = None
