"""All the work on a call's arguments and context, as plain functions that give bytes.

The same code runs on the event loop, in a thread or in a helper process, as `checker.py` chooses. A helper imports
this module, so it imports nothing of the server.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from skillcell import limits
from skillcell.contract import CallRequest, SkillcellError, kinds
from skillcell.contract.manifest import missing_facts
from skillcell.core.policy import rules
from skillcell.core.policy.conditions import Condition
from skillcell.core.schema.arguments import Arguments
from skillcell.dispatcher.calls.request_body import parse_fields

# In a helper process, the request whose head it read last. It is usually asked to check that one next.
_last_read: dict[bytes, CallRequest] = {}


class RequestHead(CallRequest):
    """A request without its arguments, and with no more of its context than the `conversation_id`."""


class Demands(NamedTuple):
    """What the release and the policy ask of a call's values, and which forms of them its ticket needs."""

    skill: str
    kind: str
    scripts: dict[str, tuple[str, ...]]
    requires: tuple[str, ...]
    conditions: rules.Conditions
    is_cached: bool
    has_idempotency_key: bool
    # For a dry run, the arguments of the skill's examples.
    examples: list[dict[str, Any]]


@dataclass(slots=True)
class CheckedValues:
    """What the checks made of a call's values. Each of the bytes is JSON."""

    # As the skill gets them, with repairs and defaults, and as the audit log does.
    args: bytes
    audited_args: bytes
    context: bytes
    warnings: list[str]
    # The names that the skill requires and the context lacks.
    missing: list[str]
    # The condition that asks for an approval, with its rule.
    restriction: tuple[str, Condition] | None
    # The arguments of the first example that the call matches.
    example_args: dict[str, Any] | None
    # In canonical form, and only where a fingerprint needs them.
    canonical_args: bytes = b""
    canonical_given_args: bytes = b""
    canonical_context: bytes = b""


def canonical(value: object) -> bytes:
    """Stored fingerprints were made from this form, so it must never change."""
    return json.dumps(value, sort_keys=True).encode()


def check_clean(arguments: Arguments, demands: Demands, given: Any, context: dict[str, Any]) -> CheckedValues | None:
    """None if the arguments need repairing or explaining, which is slow."""
    args = arguments.clean(kinds.named(demands.kind).normalise_args(given, demands.scripts))
    return None if args is None else _conclude(arguments, demands, given, context, args, [])


def check(arguments: Arguments, demands: Demands, given: Any, context: dict[str, Any]) -> CheckedValues:
    args, warnings = arguments.check(kinds.named(demands.kind).normalise_args(given, demands.scripts))
    return _conclude(arguments, demands, given, context, args, warnings)


def _conclude(
    arguments: Arguments, demands: Demands, given: Any, context: dict[str, Any], args: Any, warnings: list[str]
) -> CheckedValues:
    args_json, context_json = to_json(args), to_json(context)
    if len(args_json) + len(context_json) > limits.REQUEST_BYTES:
        message = (
            f"The arguments and context of {demands.skill} are larger than {limits.REQUEST_BYTES // limits.MB} MB "
            "once defaults are filled in and numbers are written in full."
        )
        raise SkillcellError("too_large", message, "Send less in each call, or pass the data as a file.")
    missing = missing_facts(demands.requires, context)
    checked = CheckedValues(
        args=args_json,
        audited_args=to_json(arguments.redacted(args)) if arguments.has_secrets else args_json,
        context=context_json,
        warnings=warnings,
        missing=missing,
        # A call that lacks context is refused for that, whatever the conditions say.
        restriction=None if missing else rules.restriction(demands.conditions, demands.skill, args),
        example_args=next((example for example in demands.examples if example.items() <= args.items()), None),
    )
    if demands.is_cached:
        checked.canonical_args = canonical(args)
    if demands.has_idempotency_key:
        checked.canonical_given_args = canonical(given)
    if demands.is_cached or demands.has_idempotency_key:
        checked.canonical_context = canonical(context)
    return checked


def conversation_of(request: CallRequest) -> Any:
    """The `conversation_id`, or its hash if it is long. A request and its head give the same."""
    conversation = request.context.get("conversation_id")
    text = to_json(conversation)
    return hashlib.sha256(text).hexdigest() if len(text) > limits.KB else conversation


def read_head(parse: Callable[[], CallRequest], body: bytes) -> RequestHead:
    """For a helper process: parses and validates a whole request, and returns its small part."""
    _last_read.clear()
    request = _last_read[body] = parse()
    small: dict[str, Any] = {"args": {}, "context": {"conversation_id": conversation_of(request)}}
    return RequestHead.model_construct(**dict(request) | small)


def check_body(schema: bytes, fill: bool, demands: Demands, body: bytes) -> CheckedValues:
    """For a helper process: checks the values in a request that is known to be well formed."""
    request = _last_read.pop(body, None)
    fields = parse_fields(body) if request is None else dict(request)
    return check(_compiled(schema, demands.skill, fill), demands, fields.get("args", {}), fields.get("context", {}))


def check_args(schema: bytes, skill: str, fill: bool, args: bytes) -> bytes:
    """For a helper process: the arguments as the skill would get them."""
    return to_json(_compiled(schema, skill, fill).check(from_json(args))[0])


@lru_cache(32)
def _compiled(schema: bytes, skill: str, fill: bool) -> Arguments:
    return Arguments(from_json(schema), skill, fill)
