"""Calls a function skill's `run`, and turns its return value or exception into JSON."""

import sys
import time
from types import CodeType, ModuleType

from . import codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _to_json_value(value: "Any") -> object:
    """Convert a value that JSON lacks, if it has one obvious JSON form."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "__dataclass_fields__"):
        return sys.modules["dataclasses"].asdict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    package = type(value).__module__.partition(".")[0]
    if package == "numpy":
        return value.tolist()
    if package in ("decimal", "uuid", "pathlib"):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if hasattr(value, "_value_"):
        return value.value
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


def _is_typed(annotation: "Any") -> bool:
    """Whether an annotation is a pydantic model or a container of one, so that pydantic can give its schema."""
    return hasattr(annotation, "model_validate") or any(map(_is_typed, getattr(annotation, "__args__", ())))


class FunctionRunner:
    """Imports run.py before a call arrives, and then answers that one call."""

    def __init__(self, skill_dir: str, library: ModuleType) -> None:
        self._skill_dir = skill_dir
        self._library = library
        self._module = ModuleType("run")
        self._import_failure: dict[str, object] | None = None

    def load(self, code: CodeType | Exception) -> None:
        started = time.monotonic()
        self._module.__file__ = f"{self._skill_dir}/run.py"
        sys.modules["run"] = self._module
        try:
            if isinstance(code, Exception):
                raise code
            exec(code, vars(self._module))
            self._run = inner = self._module.run
            while hasattr(inner, "__wrapped__"):
                inner = inner.__wrapped__
            self._parameter_names = inner.__code__.co_varnames[: inner.__code__.co_argcount]
            self._annotations = inner.__annotations__
            self._args_model = self._annotation(self._parameter_names[0]) if self._parameter_names else None
        except BaseException as error:
            self._import_failure = self._failure("import", error)
        self._import_ms = round((time.monotonic() - started) * 1000)

    def answer(self, request: "dict[str, Any]") -> tuple[bool, bytes]:
        """Returns whether the call succeeded, and the reply that `outcome/reply.py` describes."""
        stage = "run"
        try:
            if self._import_failure:
                reply = self._import_failure
            elif request["describe"]:
                reply = self._describe()
            else:
                reply = self._call(request)
            reply["import_ms"] = self._import_ms
            stage = "result"
            text = codec.dumps(reply, _to_json_value)
        except BaseException as error:
            reply = self._failure(stage, error) | {"import_ms": self._import_ms}
            text = codec.dumps(reply, _to_json_value)
        return "failure" not in reply, text.encode(errors="surrogatepass")

    def _annotation(self, name: str) -> "Any":
        annotation = self._annotations.get(name)
        if isinstance(annotation, str):
            try:
                return eval(annotation, vars(self._module))
            except NameError:
                return None  # Imported for type checkers only.
        return annotation

    def _call(self, request: "dict[str, Any]") -> dict[str, object]:
        args = request["input"]["args"]
        if hasattr(self._args_model, "model_validate_json"):
            try:
                args = self._args_model.model_validate_json(codec.dumps(args))  # type: ignore[union-attr]
            except sys.modules["pydantic"].ValidationError as error:
                issues = [{"path": list(e["loc"]), "message": e["msg"]} for e in error.errors()]
                return {"failure": {"stage": "args", "issues": issues}}
        context = self._library.Context(request["input"]["context"])
        vars(context).update(request["caller"])
        # `run` may take both, only `args`, or nothing.
        arguments = (args, context)[: len(self._parameter_names)]
        value = self._run(*arguments)
        if hasattr(value, "__await__"):
            value = __import__("asyncio").run(value)
        if isinstance(value, self._library.Result):
            return {"data": value.data, "summary": value.summary, "next_steps": value.next_steps}
        return {"data": value}

    def _describe(self) -> dict[str, object]:
        """The schemas that the annotations of `run` give, for a publisher."""
        returned = self._annotation("return")
        if getattr(returned, "__origin__", None) is self._library.Result:
            returned = returned.__args__[0]
        schemas = {}
        if hasattr(self._args_model, "model_json_schema"):
            schemas["parameters"] = self._args_model.model_json_schema()  # type: ignore[union-attr]
        if _is_typed(returned):
            schemas["returns"] = sys.modules["pydantic"].TypeAdapter(returned).json_schema(mode="serialization")
        return {"data": schemas}

    def _failure(self, stage: str, error: BaseException) -> dict[str, object]:
        failure: dict[str, object] = {"stage": stage, "type": type(error).__name__, "message": str(error)[:4000]}
        if isinstance(error, self._library.SkillError):
            failure.update(kind=error.kind, hint=str(error.hint)[:4000], no_effect=bool(error.no_effect))
        frame = error.__traceback__
        while frame:
            if (path := frame.tb_frame.f_code.co_filename).startswith(self._skill_dir + "/"):
                failure["where"] = f"{path[len(self._skill_dir) + 1 :]} line {frame.tb_lineno}"
            frame = frame.tb_next
        # Libraries wrap an OSError in their own exceptions, but its errno is what explains a denial by the sandbox.
        cause: BaseException | None = error
        for _ in range(16):
            if isinstance(cause, OSError) and isinstance(cause.errno, int):
                failure["errno"] = cause.errno
            if cause:
                cause = cause.__cause__ or cause.__context__
        return {"failure": failure}
