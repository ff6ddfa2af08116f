"""An agent's operations on calls and skills."""

import os
import random
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from skillcell import limits
from skillcell.client import files as file_operations
from skillcell.client.operations import ApiRequest, ApiResponse, NoResponseError, Operation, Pause, segment
from skillcell.contract import Envelope, InputFile, OutputFile, SkillcellError
from skillcell.contract.audit import Receipt
from skillcell.contract.listing import Listing, SkillInfo
from skillcell.contract.plans import PlanEnvelope

# A local file or folder, a file as the API takes it, or an earlier call's output.
Attachment = Path | str | InputFile | OutputFile | dict[str, Any]

EnvelopeT = TypeVar("EnvelopeT", Envelope, PlanEnvelope)

_TRIES = 5


def _with_retries(request: ApiRequest) -> Operation[ApiResponse]:
    """Sends a request that is safe to repeat, and retries for long enough to outlast a restart of a service."""
    sent = False
    for attempt in range(_TRIES):
        try:
            response = yield request
            if response.status not in (502, 503, 504) or attempt == _TRIES - 1:
                break
        except NoResponseError as error:
            # If any attempt may have arrived, the last error must say so.
            sent = sent or error.sent
            error.sent = sent
            if attempt == _TRIES - 1:
                raise
        yield Pause(0.2 * 2**attempt * random.uniform(0.8, 1.2))
    return response


def fetch(model: type[EnvelopeT], request: ApiRequest) -> Operation[EnvelopeT]:
    """The envelope in a response, whatever its status, since a refusal is an envelope too."""
    response = yield from _with_retries(request)
    try:
        return model.model_validate_json(response.content)
    except ValidationError:
        raise response.refusal() from None


def _traceparent() -> str | None:
    """The W3C trace context of the current span, if the program has imported OpenTelemetry."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None:
        return None
    span = trace.get_current_span().get_span_context()
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}" if span.is_valid else None


def send(
    model: type[EnvelopeT], path: str, body: dict[str, Any], options: dict[str, Any], key: str | None, wait_s: float
) -> Operation[EnvelopeT]:
    """Submits a call or a plan, and polls if `wait_s` is longer than one request may wait."""
    # There is always an idempotency key, so that a retry cannot run it twice.
    key = key or f"auto:{os.urandom(16).hex()}"
    body |= {name: value for name, value in options.items() if value}
    if traceparent := _traceparent():
        body["traceparent"] = traceparent
    body |= {"idempotency_key": key, "wait_s": min(wait_s, limits.WAIT_S)}
    try:
        envelope = yield from fetch(model, ApiRequest("POST", path, to_json(body)))
    except NoResponseError as error:
        if not error.sent:
            raise
        message = f"It is not known whether it was accepted. {error.error.message}"
        raise SkillcellError("outcome_unknown", message, f"Send it again with idempotency_key={key!r}.") from error
    if wait_s > limits.WAIT_S and envelope.status in ("queued", "running"):
        name = envelope.call_id if isinstance(envelope, Envelope) else envelope.plan_id
        return (yield from poll(model, f"{path}/{name}", wait_s - limits.WAIT_S))
    return envelope


def poll(model: type[EnvelopeT], path: str, wait_s: float) -> Operation[EnvelopeT]:
    deadline = time.monotonic() + wait_s
    while True:
        left = min(max(deadline - time.monotonic(), 0), limits.WAIT_S)
        envelope = yield from fetch(model, ApiRequest("GET", path, params={"wait_s": round(left, 3)}))
        if envelope.final or deadline - time.monotonic() < 0.1:
            return envelope
        yield Pause(0.05)


def call(
    skill: str,
    args: dict[str, Any] | None = None,
    *,
    version: str | None = None,
    context: dict[str, Any] | None = None,
    files: Iterable[Attachment] = (),
    dry_run: bool = False,
    idempotency_key: str | None = None,
    queue_timeout_s: float | None = None,
    trace_id: str | None = None,
    wait_s: float = 30,
) -> Operation[Envelope]:
    """Waits up to `wait_s`. After that the envelope's status is `queued` or `running`."""
    attached: list[object] = []
    for file in files:
        if isinstance(file, Path | str):
            attached += yield from file_operations.attach(Path(file))
        else:
            attached.append(file)
    body = {"skill": skill, "args": {} if args is None else args, "queue_timeout_s": queue_timeout_s}
    options = {"version": version, "context": context, "files": attached, "dry_run": dry_run, "trace_id": trace_id}
    return (yield from send(Envelope, "/v1/calls", body, options, idempotency_key, wait_s))


def submit(
    skill: str,
    args: dict[str, Any] | None = None,
    *,
    version: str | None = None,
    context: dict[str, Any] | None = None,
    files: Iterable[Attachment] = (),
    idempotency_key: str | None = None,
    queue_timeout_s: float | None = None,
    trace_id: str | None = None,
) -> Operation[Envelope]:
    """Enqueues a call, and returns at once. `wait` gets its result."""
    return call(
        skill,
        args,
        version=version,
        context=context,
        files=files,
        idempotency_key=idempotency_key,
        queue_timeout_s=queue_timeout_s,
        trace_id=trace_id,
        wait_s=0,
    )


def wait(call_id: str, wait_s: float = 30) -> Operation[Envelope]:
    """The call's envelope, as soon as it is final or as it stands after `wait_s`."""
    return poll(Envelope, f"/v1/calls/{segment(call_id)}", wait_s)


def cancel(call_id: str) -> Operation[Envelope]:
    """Ends a call that waits or runs. One that has ended keeps its envelope."""
    return fetch(Envelope, ApiRequest("POST", f"/v1/calls/{segment(call_id)}/cancel"))


def receipt(call_id: str, *, contents: bool = False) -> Operation[Receipt]:
    """The proof of a call or a plan. With `contents` it holds the input and the envelope that its hashes are of."""
    response = yield from _with_retries(
        ApiRequest("GET", f"/v1/calls/{segment(call_id)}/receipt", params={"contents": contents})
    )
    return Receipt.model_validate_json(response.checked())


def search(
    query: str | None = None,
    *,
    limit: int | None = None,
    domain: str | None = None,
    offset: int | None = None,
    trace_id: str | None = None,
) -> Operation[Listing]:
    """The skills that this agent may call: the best for `query` first, or with none a page of them all."""
    params = {"q": query, "limit": limit, "domain": domain, "offset": offset, "trace_id": trace_id}
    response = yield from _with_retries(ApiRequest("GET", "/v1/skills", params=params))
    return Listing.model_validate(response.json())


def describe(skill: str, version: str | None = None) -> Operation[SkillInfo]:
    """A skill with its instructions, its examples, and the files of it that can be read."""
    request = ApiRequest("GET", f"/v1/skills/{segment(skill)}", params={"version": version})
    return SkillInfo.model_validate((yield from _with_retries(request)).json())


def read(skill: str, path: str, version: str | None = None) -> Operation[bytes]:
    """One of a skill's bundled files."""
    request = ApiRequest("GET", f"/v1/skills/{segment(skill)}/files/{segment(path)}", params={"version": version})
    return (yield from _with_retries(request)).checked()


def record_choice(trace_id: str, model: str, attempt: int, action: str, skills: list[str]) -> Operation[None]:
    """Adds what a model chose to a trace, also when that was to run nothing."""
    body = to_json({"trace_id": trace_id, "model": model, "attempt": attempt, "action": action, "skills": skills})
    (yield ApiRequest("POST", "/v1/choices", body)).checked()
