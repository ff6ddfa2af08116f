"""Describes skills as a model's tools, in the formats of OpenAI and Anthropic. It does no I/O."""

from dataclasses import dataclass, field
from typing import Any

from skillcell.contract import kinds
from skillcell.contract.errors import shorten
from skillcell.contract.listing import SkillInfo

# The built-in tools. No skill's name can have two underscores in a row, so these never clash with one.
SEARCH = "skillcell__search"
DESCRIBE = "skillcell__describe"
CALL = "skillcell__call"
PLAN = "skillcell__plan"
RESULT = "skillcell__result"
# Arguments that are added to a skill's tool. The underscore sets them apart from the skill's own.
FILES = "_files"
CONTEXT = "_context"

BUDGET_CHARS = 8000
# The most that OpenAI's API takes.
_DESCRIPTION_CHARS = 1024

_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_FILES = {
    "type": "array",
    "description": "Files for its working folder: each a path with its text, or with the ref of an earlier output.",
    "items": {"type": "object", "properties": {"path": _TEXT, "text": _TEXT, "ref": _TEXT}, "required": ["path"]},
}
_OFFSET = {"type": "integer", "minimum": 0, "description": "Where to go on, in characters."}


@dataclass(frozen=True)
class Tool:
    """One tool that a model may call: a skill, or one of the built-in tools."""

    name: str
    description: str
    parameters: dict[str, Any]
    # None for a built-in tool.
    skill: SkillInfo | None = None


def _built_in(name: str, description: str, required: list[str], **properties: dict[str, Any]) -> Tool:
    return Tool(name, description, {"type": "object", "properties": properties, "required": required})


BUILT_IN = {
    SEARCH: _built_in(
        SEARCH,
        "Find the skills that fit a request. Do this first. With a domain and no query, it lists that domain.",
        [],
        query={"type": "string", "description": "What the user wants, in their words."},
        domain=_TEXT,
    ),
    DESCRIBE: _built_in(
        DESCRIBE,
        "Read a skill's instructions, schema and examples, or with `path` one of its bundled files.",
        ["skill"],
        skill=_TEXT,
        path=_TEXT,
        offset=_OFFSET,
    ),
    CALL: _built_in(
        CALL,
        "Call a skill that a search has found.",
        ["skill"],
        skill=_TEXT,
        args={"type": "object", "description": "As the skill's parameters say."},
        context={"type": "object", "description": "What the skill requires."},
        files=_FILES,
        trace_id={"type": "string", "description": "From the search."},
    ),
    PLAN: _built_in(
        PLAN,
        "Run several skills at once. In `args` or `files`, {{ID.data.FIELD}} and {{ID.files}} stand for an earlier "
        "step's result. The plan is checked whole before any step runs.",
        ["steps"],
        steps={
            "type": "array",
            "items": {
                "type": "object",
                "properties": {
                    "id": _TEXT,
                    "skill": _TEXT,
                    "args": {"type": "object"},
                    "after": _TEXTS,
                    "files": _TEXTS,
                },
                "required": ["id", "skill"],
            },
        },
        context={"type": "object", "description": "What the skills require."},
        dry_run={"type": "boolean"},
        trace_id={"type": "string", "description": "From the search."},
    ),
    RESULT: _built_in(
        RESULT,
        "Wait for a call or plan that has not ended. With `offset`, read on in a result that was cut.",
        ["call_id"],
        call_id=_TEXT,
        offset=_OFFSET,
    ),
}


def describe(skill: SkillInfo) -> str:
    """A tool's description. Each part is shortened separately, so that a long one cannot push out the notes."""
    notes = [
        f"{label} {shorten(text.strip(), 240)}"
        for label, text in (
            ("Use it when:", skill.when_to_use),
            ("Do not use it for:", skill.when_not_to_use),
            ("Note:", skill.deprecated or ""),
        )
        if text.strip()
    ]
    if kinds.named(skill.kind).runs_command:
        notes.append(f"Read how to use it with {DESCRIBE} first.")
    room = _DESCRIPTION_CHARS - sum(len(note) + 1 for note in notes)
    return "\n".join([shorten(skill.description.strip(), room), *notes])


def tool_of(skill: SkillInfo) -> Tool:
    # Model APIs refuse these keywords at the top of a schema, so the properties of the options are merged instead.
    # The dispatcher still checks the call against the real schema.
    schema = {
        key: value for key, value in skill.parameters.items() if key not in ("anyOf", "oneOf", "allOf", "not", "enum")
    }
    properties = dict(schema.get("properties", {}))
    for option in (one for key in ("anyOf", "oneOf", "allOf") for one in skill.parameters.get(key, ())):
        properties = {**(option.get("properties", {}) if isinstance(option, dict) else {}), **properties}
    if kinds.named(skill.kind).runs_command:
        properties[FILES] = _FILES
    if skill.requires:
        properties[CONTEXT] = {"type": "object", "description": f"It requires {', '.join(skill.requires)}."}
    return Tool(skill.name, describe(skill), {**schema, "type": "object", "properties": properties}, skill)


@dataclass
class Toolbox:
    """The tools that a model is offered in one conversation, and the settings with which they are run."""

    tools: list[Tool]
    # It is sent with every call, and overrides any context that the model gives.
    context: dict[str, Any] = field(default_factory=dict)
    # How much of a result the model is shown at once.
    budget_chars: int = BUDGET_CHARS
    wait_s: float = 30
    # The trace of the latest search, under which the following calls are recorded.
    trace_id: str | None = None

    def openai(self) -> list[dict[str, Any]]:
        """For the Chat Completions API."""
        return [{"type": "function", "function": _named(tool, "parameters")} for tool in self.tools]

    def openai_responses(self) -> list[dict[str, Any]]:
        return [{"type": "function", **_named(tool, "parameters"), "strict": False} for tool in self.tools]

    def anthropic(self) -> list[dict[str, Any]]:
        return [_named(tool, "input_schema") for tool in self.tools]


def _named(tool: Tool, schema_key: str) -> dict[str, Any]:
    return {"name": tool.name, "description": tool.description, schema_key: tool.parameters}
