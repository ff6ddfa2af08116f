"""Reads the audit events of a trace, and explains which skill an agent chose and why."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from skillcell.dispatcher.search.cases import Case

Cause = Literal["right", "not_called", "no_search", "recall", "ranking", "preference", "choice"]


class Shown(BaseModel):
    """One skill that a search showed, with its scores as they were recorded."""

    name: str
    version: str
    wording: str
    # `score` is after preferences were applied, and `relevance` is before.
    score: float
    relevance: float
    lexical: float
    semantic: float | None = None
    # That release's description. It is not in the event, and is filled in from the catalog.
    description: str | None = None


class TracedCall(BaseModel):
    """One call in a trace, and how it ended."""

    call_id: str
    skill: str | None = None
    version: str | None = None
    outcome: str = "pending"


class TraceStep(BaseModel):
    """A search, and the calls that its agent made before its next one. With no `method` there was no search."""

    time: str
    agent: str | None = None
    query: str | None = None
    domain: str | None = None
    method: str | None = None
    verdict: str | None = None
    offset: int = 0
    candidates: list[Shown] = Field(default_factory=list)
    # What the agent reported of its model, and the plans that were refused.
    notes: list[str] = Field(default_factory=list)
    calls: list[TracedCall] = Field(default_factory=list)


class ChoiceDiagnosis(BaseModel):
    """Why an agent called what it did, and what to change if that was wrong."""

    cause: Cause
    text: str


def steps(events: Iterable[dict[str, Any]]) -> list[TraceStep]:
    """Groups a trace's events by search. A call belongs to the latest search by the same agent."""
    found: list[TraceStep] = []
    latest: dict[str | None, TraceStep] = {}
    calls: dict[str, TracedCall] = {}
    for event in events:
        agent, call_id = event.get("agent"), event.get("call_id")
        if event["type"] == "search":
            latest[agent] = TraceStep.model_validate(event)
            found.append(latest[agent])
        elif event["type"] == "model.chose" and agent in latest:
            latest[agent].notes.append(f"{event['model']}: {' '.join([event['action'], *event['skills']])}")
        elif event["type"] == "plan.refused" and agent in latest:
            latest[agent].notes.append(f"its plan was refused: {event['outcome']}")
        elif call_id and not event["type"].startswith("plan."):
            if agent not in latest and call_id not in calls:
                latest[agent] = TraceStep(time=event["time"], agent=agent)
                found.append(latest[agent])
            if call_id not in calls:
                calls[call_id] = TracedCall(call_id=call_id, skill=event.get("skill"), version=event.get("version"))
                latest[agent].calls.append(calls[call_id])
            if event["type"] in ("call.finished", "call.refused", "call.dry_run"):
                calls[call_id].outcome = event.get("outcome", "dry_run")
    return found


def diagnose(step: TraceStep, expected: str | None = None) -> ChoiceDiagnosis:
    """Where the step's first call came from. With `expected`, why it was not that skill."""
    chosen = step.calls[0].skill if step.calls else None
    if step.method is None:
        return ChoiceDiagnosis(cause="no_search", text="No search by this agent came before the call.")
    places = {one.name: place for place, one in enumerate(step.candidates, step.offset + 1)}
    first = step.candidates[0] if step.candidates else None
    if expected and expected != chosen and first and expected in places and expected != first.name:
        wanted = next(one for one in step.candidates if one.name == expected)
        where = f"{expected} was shown in place {places[expected]}"
        if wanted.relevance > first.relevance:
            text = f"{where}. It fitted better than {first.name}, but a weight, priority, usage or yields_to won."
            return ChoiceDiagnosis(cause="preference", text=text)
        return ChoiceDiagnosis(
            cause="ranking", text=f"{where}, behind {first.name}. Add this request to its `queries`."
        )
    if expected and expected != chosen and expected not in places:
        text = f"{expected} was not shown. Check that the agent may call it, and add this request to its `queries`."
        return ChoiceDiagnosis(cause="recall", text=text)
    if chosen is None:
        return ChoiceDiagnosis(cause="not_called", text="The agent called nothing after this search.")
    if expected == chosen:
        return ChoiceDiagnosis(cause="right", text=f"The agent called {expected}.")
    if first is None or chosen not in places:
        return ChoiceDiagnosis(cause="choice", text=f"The agent called {chosen}, which this search did not show.")
    if chosen != first.name:
        text = f"The agent passed over {first.name} for {chosen}, in place {places[chosen]}."
        return ChoiceDiagnosis(cause="choice", text=f"{text} If that is wrong, give {chosen} a `when_not_to_use`.")
    caveats = {"none": ", though it said that nothing fits", "ambiguous": ", though it offered a choice"}
    text = f"The agent called what the search put first{caveats.get(step.verdict or '', '')}."
    if (best := max(step.candidates, key=lambda one: one.relevance)).relevance > first.relevance:
        return ChoiceDiagnosis(cause="preference", text=f"{text} {best.name} fitted better, but a preference won.")
    return ChoiceDiagnosis(cause="ranking", text=text)


def cases(trace: Iterable[TraceStep]) -> Iterator[Case]:
    """Makes test cases of a trace. Each query is labelled with the first skill that succeeded after it."""
    for step in trace:
        worked = next((call.skill for call in step.calls if call.outcome == "success"), None)
        if step.query and worked:
            yield Case(query=step.query, expected=(worked,))
