"""A checked plan as it is stored. It is the input in the plan's record."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainValidator

from skillcell.contract.plans import Step
from skillcell.contract.strict import read_stored
from skillcell.dispatcher.identity import Credentials


def _stored_step(step: object) -> Step:
    """A step that was accepted stays readable, even if the rules for new steps have become stricter."""
    return step if isinstance(step, Step) else read_stored(Step, step)


class PinnedStep(BaseModel):
    """A step with everything that was decided about it when the plan was accepted."""

    # Its `version` is the exact one that was checked.
    step: Annotated[Step, PlainValidator(_stored_step)]
    # The ids of the steps that it waits for.
    needs: list[str]
    # For each name that it requires in its context, the id of the step that provides it.
    providers: dict[str, str]
    # Chosen now, so that whoever resumes the plan finds the calls that were made.
    call_id: str


class Program(BaseModel):
    """All that a dispatcher needs to run a plan, or to resume one that another dispatcher began."""

    format: Literal[1] = 1
    steps: list[PinnedStep]
    context: dict[str, Any]
    # What references can name other than steps, such as a composite skill's `args`.
    given: dict[str, Any]
    max_parallel: int
    # Each step is authenticated anew, so revoking the token stops the rest.
    credentials: Credentials
    # For a composite skill: its arguments, for an approver and for conditions.
    args: Any = None
