"""The kinds of skill, and the traits that set one kind apart from another.

Other code asks a kind about a trait and never compares its name. To add a kind:
1. Add its class and its name here.
2. In `publish/source.py`, say how its folder is recognised and read. `publish/templates.py` has what `init` writes.
3. Only if its code runs in a new way, neither as a function nor as a command: in the worker, add that way to
   `supervisor/process.py`, and a reader of its result to `outcome/`.
"""

from collections.abc import Collection
from typing import Any, Literal

from skillcell.contract.envelope import Envelope

KindName = Literal["function", "script", "instructions", "composite"]

_TEXT = {"type": "string"}
COMMAND_RESULT: dict[str, Any] = {
    "type": "object",
    "properties": {"exit_code": {"type": ["integer", "null"]}, "stdout": _TEXT, "stderr": _TEXT},
}


class SkillKind:
    """The traits of a kind of skill. Each is off unless the kind turns it on."""

    # Its image holds code that a worker runs in a cell.
    runs_code = False
    # That code is `run(args)` in run.py. It is imported and tried when it is published, and agents may not read it.
    runs_function = False
    # That code is a command, which works on the call's files. What it prints is the call's result.
    runs_command = False
    # A dispatcher runs it, as a plan of calls to other skills.
    runs_steps = False
    # Its folder may have been written for another tool, so a harmless setting in another shape is ignored, not refused.
    may_be_foreign = False
    # The schema of its results. With None, its author writes the schemas of both its arguments and its results.
    result_schema: dict[str, Any] | None = None

    @property
    def has_own_schemas(self) -> bool:
        return self.result_schema is None

    @property
    def only_gives_instructions(self) -> bool:
        """Whether a call runs nothing, and so takes no files."""
        return not (self.runs_code or self.runs_steps)

    def normalise_args(self, args: Any, scripts: Collection[str]) -> Any:
        """The arguments as its schema expects them, where callers have several ways to write the same thing."""
        return args

    def blames_caller(self, failed: Envelope) -> bool:
        """Whether a failed call says that it was called wrongly. Such a failure does not count against a canary."""
        return failed.error is not None and failed.error.kind == "correctable"


class FunctionKind(SkillKind):
    """A Python function, with schemas of its own."""

    runs_code = True
    runs_function = True


class ScriptKind(SkillKind):
    """The programs in a skill's `scripts` folder, of which each call names one."""

    runs_code = True
    runs_command = True
    may_be_foreign = True
    result_schema = COMMAND_RESULT

    # How argparse, Click and the shells say that they were called wrongly.
    _USAGE_ERROR = 2

    def normalise_args(self, args: Any, scripts: Collection[str]) -> Any:
        """`./scripts/x.py` is `scripts/x.py`, and `scripts.x` is that file run as a module."""
        name = args.get("script") if isinstance(args, dict) else None
        if not isinstance(name, str) or name in scripts:
            return args
        if name.removeprefix("./") in scripts:
            return args | {"script": name.removeprefix("./")}
        for path in (name.replace(".", "/") + ".py", name.replace(".", "/") + "/__main__.py"):
            if path in scripts and "/" not in name:
                return {"module": True} | args | {"script": path}
        return args

    def blames_caller(self, failed: Envelope) -> bool:
        if failed.error and failed.error.code == "skill_failed" and isinstance(failed.data, dict):
            return failed.data.get("exit_code") == self._USAGE_ERROR
        return super().blames_caller(failed)


class InstructionsKind(SkillKind):
    """Text for a model to follow. A call returns it."""

    may_be_foreign = True
    result_schema = _TEXT


class CompositeKind(SkillKind):
    """A fixed plan that is published and called as one skill."""

    runs_steps = True


_KINDS = {
    "function": FunctionKind(),
    "script": ScriptKind(),
    "instructions": InstructionsKind(),
    "composite": CompositeKind(),
}


def named(name: str) -> SkillKind:
    """A client may hear of a kind that is newer than itself. Such a kind has none of the traits."""
    return _KINDS.get(name) or SkillKind()
