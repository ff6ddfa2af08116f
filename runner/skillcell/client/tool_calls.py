"""From a model's tool call to its result. Whatever the model got wrong comes back as a result that says so."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from skillcell import limits
from skillcell.client import budget, calls, plans
from skillcell.client.operations import Operation
from skillcell.client.toolbox import (
    BUDGET_CHARS,
    BUILT_IN,
    CALL,
    CONTEXT,
    DESCRIBE,
    FILES,
    PLAN,
    RESULT,
    SEARCH,
    Toolbox,
    describe,
    tool_of,
)
from skillcell.contract import Envelope, SkillcellError
from skillcell.contract.errors import path_text
from skillcell.contract.listing import Listing, SkillInfo


@dataclass(frozen=True)
class ToolResult:
    """The result of one tool call."""

    # What to show the model. It fits the toolbox's budget.
    text: str
    is_error: bool = False
    # The uncut envelope, if a skill was called.
    envelope: Envelope | None = None


class _ToolArguments(BaseModel):
    """The arguments of Skillcell's built-in tools."""

    model_config = ConfigDict(extra="forbid")

    query: str | None = None
    domain: str | None = None
    skill: str = ""
    path: str | None = None
    offset: int | None = Field(None, ge=0)
    args: Any = None
    context: dict[str, Any] | None = None
    # Never a bare string, which would name a file of the agent's own machine.
    files: list[dict[str, Any]] | None = None
    trace_id: str | None = None
    call_id: str = ""
    steps: list[dict[str, Any]] = Field(default_factory=list)
    dry_run: bool = False


def recall(query: str | None) -> Operation[tuple[list[SkillInfo], Listing]]:
    """The skills to show a model: all of a small catalog, or the best matches in a large one."""
    listing = yield from calls.search(query, limit=limits.LISTED_SKILLS)
    if listing.total > limits.LISTED_SKILLS:
        best = listing.skills[: limits.RECALLED_SKILLS] if query else []
        return best, listing
    skills = list(listing.skills)
    found = {skill.name for skill in skills}
    if len(found) < listing.total:
        everything = yield from calls.search(limit=limits.LISTED_SKILLS)
        skills += [skill for skill in everything.skills if skill.name not in found]
    return skills, listing


def tools(
    query: str | None = None,
    *,
    context: dict[str, Any] | None = None,
    budget_chars: int = BUDGET_CHARS,
    wait_s: float = 30,
) -> Operation[Toolbox]:
    """Offers a small catalog whole. Of a large one it offers the best for `query`, and tools to reach the rest."""
    skills, listing = yield from recall(query)
    small = listing.total <= limits.LISTED_SKILLS
    built_in = [BUILT_IN[DESCRIBE], BUILT_IN[PLAN], BUILT_IN[RESULT]] if small else list(BUILT_IN.values())
    return Toolbox([*map(tool_of, skills), *built_in], context or {}, budget_chars, wait_s, listing.trace_id)


def use(toolbox: Toolbox, name: str, arguments: dict[str, Any] | str | None) -> Operation[ToolResult]:
    """Runs one tool."""
    try:
        given = from_json(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
        if not isinstance(given, dict):
            raise ValueError("they are not an object")
        if name not in BUILT_IN:
            args = {key: value for key, value in given.items() if key not in (FILES, CONTEXT)}
            given = {"skill": name, "args": args, "files": given.get(FILES), "context": given.get(CONTEXT)}
        elif missing := [one for one in BUILT_IN[name].parameters["required"] if not given.get(one)]:
            raise ValueError(f"{missing[0]} is required")
        parsed = _ToolArguments.model_validate(given)
    except ValueError as error:
        problem = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            problem = f"{path_text(first['loc'])}: {first['msg']}"
        return _failed(
            SkillcellError("invalid_args", f"The arguments are not usable: {problem}.", "Send a JSON object.")
        )
    try:
        return (yield from _run(toolbox, name if name in BUILT_IN else CALL, parsed))
    except SkillcellError as error:
        # The model cannot correct a wrong token or an unreachable dispatcher, so the host must hear of those.
        if error.error.code in ("unauthenticated", "unavailable"):
            raise
        return _failed(error)


def _failed(error: SkillcellError) -> ToolResult:
    return ToolResult(budget.as_text({"status": "error", "error": error.error.model_dump(exclude_defaults=True)}), True)


def _run(toolbox: Toolbox, name: str, given: _ToolArguments) -> Operation[ToolResult]:
    if name == SEARCH:
        listing = yield from calls.search(
            given.query, domain=given.domain, limit=limits.RECALLED_SKILLS if given.query else 50
        )
        toolbox.trace_id = listing.trace_id or toolbox.trace_id
        return ToolResult(_found(listing, toolbox.budget_chars))
    if name == DESCRIBE:
        if given.path:
            text = (yield from calls.read(given.skill, given.path)).decode(errors="replace")
        else:
            info = yield from calls.describe(given.skill)
            text = f"{info.model_dump_json(exclude={'instructions'}, exclude_defaults=True)}\n\n{info.instructions}"
        return ToolResult(budget.page(text, given.offset or 0, toolbox.budget_chars))
    if name == RESULT:
        envelope = yield from calls.wait(given.call_id, toolbox.wait_s)
        if envelope.final and given.offset is not None:
            return ToolResult(budget.page(budget.as_text(envelope.data), given.offset, toolbox.budget_chars))
    elif name == PLAN:
        steps = plans.without_host_context(toolbox.context, given.steps)
        context, trace_id = (given.context or {}) | toolbox.context, given.trace_id or toolbox.trace_id
        plan = yield from plans.plan(
            steps, context=context, dry_run=given.dry_run, trace_id=trace_id, wait_s=toolbox.wait_s
        )
        data = {name: budget.essence(step) for name, step in plan.steps.items()} or None
        envelope = Envelope(call_id=plan.plan_id, data=data, **plan.model_dump(exclude={"plan_id", "steps"}))
    else:
        envelope = yield from calls.call(
            given.skill,
            given.args,
            context=(given.context or {}) | toolbox.context,
            files=given.files or (),
            trace_id=given.trace_id or toolbox.trace_id,
            wait_s=toolbox.wait_s,
        )
    if envelope.error and envelope.error.code == "unauthenticated":
        raise SkillcellError.of(envelope.error)
    return ToolResult(
        budget.as_text(budget.shown(envelope, toolbox.budget_chars)), envelope.status == "error", envelope
    )


def _found(listing: Listing, budget_chars: int) -> str:
    """A search result for a model. Schemas are included while there is room, which saves it a call to describe."""
    head = listing.model_dump(include={"verdict", "clarify", "trace_id", "total", "domains"}, exclude_none=True)
    entries = [{"name": one.name, "description": describe(one)} for one in listing.skills]
    left = budget_chars - len(budget.as_text(head | {"skills": entries}))
    for entry, skill in zip(entries, listing.skills, strict=True):
        more = skill.model_dump(include={"parameters", "requires"}, exclude_defaults=True)
        if (left := left - len(budget.as_text(more))) > 0:
            entry.update(more)
    return budget.as_text(budget.fitted(head | {"skills": entries}, budget_chars))


def answer(toolbox: Toolbox, tool_call: Any) -> Operation[dict[str, Any]]:
    """Takes a tool call as OpenAI's or Anthropic's API gave it, and returns what to send back to that API."""
    given = tool_call.model_dump() if hasattr(tool_call, "model_dump") else tool_call
    if given.get("type") == "tool_use":
        result = yield from use(toolbox, given["name"], given["input"])
        return {"type": "tool_result", "tool_use_id": given["id"], "content": result.text, "is_error": result.is_error}
    if given.get("type") == "function_call":
        result = yield from use(toolbox, given["name"], given["arguments"])
        return {"type": "function_call_output", "call_id": given["call_id"], "output": result.text}
    result = yield from use(toolbox, given["function"]["name"], given["function"]["arguments"])
    return {"role": "tool", "tool_call_id": given["id"], "content": result.text}
