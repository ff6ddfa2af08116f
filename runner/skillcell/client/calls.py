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
from skillcell.client import files as file_steps
from skillcell.client.steps import Answer, BrokenError, Pause, Request, Steps, segment
from skillcell.contract import Envelope, InputFile, OutputFile, SkillcellError
from skillcell.contract.audit import Receipt
from skillcell.contract.listing import Listing, SkillInfo
from skillcell.contract.plans import PlanEnvelope

# A local file or folder, a file as the API takes it, or an earlier call's output.
Attachment = Path | str | InputFile | OutputFile | dict[str, Any]

Ending = TypeVar("Ending", Envelope, PlanEnvelope)

_TRIES = 5


def _persistent(request: Request) -> Steps[Answer]:
    """For a request that is safe to repeat. It rides out a restart of a dispatcher or of Redis."""
    sent = False
    for attempt in range(_TRIES):
        try:
            answer = yield request
            if answer.status not in (502, 503, 504) or attempt == _TRIES - 1:
                break
        except BrokenError as error:
            error.sent = sent = sent or error.sent
            if attempt == _TRIES - 1:
                raise
        yield Pause(0.2 * 2**attempt * random.uniform(0.8, 1.2))
    return answer


def fetch(model: type[Ending], request: Request) -> Steps[Ending]:
    answer = yield from _persistent(request)
    try:
        return model.model_validate_json(answer.content)
    except ValidationError:
        raise answer.refusal() from None


def _traceparent() -> str | None:
    """The current span, in a program that uses OpenTelemetry."""
    if (trace := sys.modules.get("opentelemetry.trace")) and (
        span := trace.get_current_span().get_span_context()
    ).is_valid:
        return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
    return None


def send(
    model: type[Ending], path: str, body: dict[str, Any], options: dict[str, Any], key: str | None, wait_s: float
) -> Steps[Ending]:
    # With a key, sending it again cannot run it again.
    key = key or f"auto:{os.urandom(16).hex()}"
    body |= {name: value for name, value in options.items() if value}
    if traceparent := _traceparent():
        body["traceparent"] = traceparent
    body |= {"idempotency_key": key, "wait_s": min(wait_s, limits.WAIT_S)}
    try:
        envelope = yield from fetch(model, Request("POST", path, to_json(body)))
    except BrokenError as error:
        if not error.sent:
            raise
        message = f"It is not known whether it was accepted. {error.error.message}"
        raise SkillcellError("outcome_unknown", message, f"Send it again with idempotency_key={key!r}.") from error
    if wait_s > limits.WAIT_S and envelope.status in ("queued", "running"):
        name = envelope.call_id if isinstance(envelope, Envelope) else envelope.plan_id
        return (yield from poll(model, f"{path}/{name}", wait_s - limits.WAIT_S))
    return envelope


def poll(model: type[Ending], path: str, wait_s: float) -> Steps[Ending]:
    deadline = time.monotonic() + wait_s
    while True:
        left = min(max(deadline - time.monotonic(), 0), limits.WAIT_S)
        envelope = yield from fetch(model, Request("GET", path, params={"wait_s": round(left, 3)}))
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
) -> Steps[Envelope]:
    """Waits up to `wait_s`. After that the envelope's status is `queued` or `running`."""
    attached: list[object] = []
    for file in files:
        attached += (yield from file_steps.attach(Path(file))) if isinstance(file, Path | str) else [file]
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
) -> Steps[Envelope]:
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


def wait(call_id: str, wait_s: float = 30) -> Steps[Envelope]:
    """The call's envelope, as soon as it is final or as it stands after `wait_s`."""
    return poll(Envelope, f"/v1/calls/{segment(call_id)}", wait_s)


def cancel(call_id: str) -> Steps[Envelope]:
    """Ends a call that waits or runs. One that has ended keeps its envelope."""
    return fetch(Envelope, Request("POST", f"/v1/calls/{segment(call_id)}/cancel"))


def receipt(call_id: str, *, contents: bool = False) -> Steps[Receipt]:
    """The proof of a call or a plan. With `contents` it holds the input and the envelope that its hashes are of."""
    answer = yield from _persistent(
        Request("GET", f"/v1/calls/{segment(call_id)}/receipt", params={"contents": contents})
    )
    return Receipt.model_validate_json(answer.checked())


def search(
    query: str | None = None,
    *,
    limit: int | None = None,
    domain: str | None = None,
    offset: int | None = None,
    trace_id: str | None = None,
) -> Steps[Listing]:
    """The skills that this agent may call: the best for `query` first, or with none a page of them all."""
    params = {"q": query, "limit": limit, "domain": domain, "offset": offset, "trace_id": trace_id}
    return Listing.model_validate((yield from _persistent(Request("GET", "/v1/skills", params=params))).json())


def describe(skill: str, version: str | None = None) -> Steps[SkillInfo]:
    """A skill with its instructions, its examples, and the files of it that can be read."""
    request = Request("GET", f"/v1/skills/{segment(skill)}", params={"version": version})
    return SkillInfo.model_validate((yield from _persistent(request)).json())


def read(skill: str, path: str, version: str | None = None) -> Steps[bytes]:
    """One of a skill's bundled files."""
    request = Request("GET", f"/v1/skills/{segment(skill)}/files/{segment(path)}", params={"version": version})
    return (yield from _persistent(request)).checked()


def record_choice(trace_id: str, model: str, attempt: int, action: str, skills: list[str]) -> Steps[None]:
    """Adds what a model chose to a trace, also when that was to run nothing."""
    body = to_json({"trace_id": trace_id, "model": model, "attempt": attempt, "action": action, "skills": skills})
    (yield Request("POST", "/v1/choices", body)).checked()
