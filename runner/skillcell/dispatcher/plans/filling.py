"""Fills in the references of a step, or of a composite skill's result, from values that are held as JSON."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import CallRequest, Envelope
from skillcell.contract.manifest import find_fact, provided_facts
from skillcell.core import documents
from skillcell.core.queue.job import Job
from skillcell.core.schema import references
from skillcell.dispatcher.calls.request_body import RequestBody
from skillcell.dispatcher.plans.steps import CompactStep


class Referable(Mapping[str, Any]):
    """What references can name. A value is parsed when it is asked for, and only the last one is kept."""

    def __init__(self, roots: frozenset[str], given: Mapping[str, bytes], envelopes: Mapping[str, bytes]) -> None:
        """`roots` has every step's id too, and `envelopes` only those that will be read."""
        self._roots, self._given, self.envelopes = roots, given, envelopes
        self._last: dict[str, Any] = {}

    def __getitem__(self, root: str) -> Any:
        if root not in self._last:
            self._last.clear()
            self._last[root] = self._parse(root)
        return self._last[root]

    def _parse(self, root: str) -> Any:
        if root in self._given:
            return from_json(self._given[root])
        envelope = from_json(self.envelopes[root])
        return {field: envelope[field] for field in ("data", "files", "result_summary", "call_id")}

    def __contains__(self, root: object) -> bool:
        return root in self._roots

    def __iter__(self) -> Iterator[str]:
        return iter(self._roots)

    def __len__(self) -> int:
        return len(self._roots)


def request_of(plan: Job, step: CompactStep, plan_context: bytes, known: Referable) -> Callable[[], CallRequest]:
    """The step's request, in the form that `Dispatcher.call` takes."""
    filled = references.substitute(from_json(step.template), known)
    context = from_json(plan_context) | filled["context"]
    for name, provider in step.providers.items():
        source = Envelope.model_validate_json(known.envelopes[provider])
        facts = provided_facts(source.data, source.files)
        # A name with dots may be one key, such as a file's name.
        path = [name] if name in facts else name.split(".")
        context = _with_value_at(context, path, find_fact(facts, name))
    fields = {
        "skill": step.call.skill,
        "version": step.call.version,
        "args": filled.get("args", {}),
        "context": context,
        # A reference to all of a step's files stands for each of them.
        "files": [file for item in filled["files"] for file in (item if isinstance(item, list) else [item])],
        # A dispatcher that has lost the lease may not know it yet, so two of them could send this step.
        "idempotency_key": f"plan:{step.call.call_id}",
        "trace_id": plan.trace_id,
        "traceparent": plan.traceparent,
        # It is waited for afterwards, when neither the request nor its turn is held any more.
        "wait_s": 0,
    }
    request = documents.validate(CallRequest, fields, f"Step {step.id}", "invalid_args")
    body = to_json(fields)
    # As bytes, a large one goes to a helper process without being touched on the event loop.
    return RequestBody(CallRequest, body) if len(body) > limits.INLINE_BYTES else lambda: request


def _with_value_at(context: Any, path: list[str], value: Any) -> dict[str, Any]:
    """A copy of `context` with `value` at `path`, and everything else unchanged."""
    existing = context if isinstance(context, dict) else {}
    key, *deeper = path
    if deeper:
        value = _with_value_at(existing.get(key), deeper, value)
    return existing | {key: value}
