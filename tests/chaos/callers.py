"""Agents that follow the documented advice: they send a call again only when that is said to be safe."""

import random
import time
from dataclasses import dataclass

from skillcell import Client
from skillcell.contract import Envelope, SkillcellError

_PATIENCE_S, _PAUSE_S = 240, 0.25
_IN_DOUBT = "It is not known whether the call was accepted"


@dataclass
class Call:
    tag: str
    tenant: str
    skill: str
    sleep: float
    keyed: bool
    # The last that its caller saw. None if the caller never learnt whether it was accepted.
    envelope: Envelope | None = None
    ended: float | None = None


def plan(seed, count, tenants):
    draw = random.Random(seed)
    return [
        Call(
            tag=f"c{number}",
            tenant=draw.choice(tenants),
            skill=draw.choice(["pay", "pay", "look"]),
            sleep=draw.choices([0, 0.02, 0.5], [85, 13, 2])[0],
            keyed=draw.random() < 0.5,
        )
        for number in range(count)
    ]


class Callers:
    def __init__(self, urls, tokens):
        self.clients = {tenant: [Client(url, token) for url in urls] for tenant, token in tokens.items()}

    def make(self, call):
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            try:
                call.envelope = self._ask(random.choice(self.clients[call.tenant]), call)
            except SkillcellError as failure:
                in_doubt = failure.error.code == "outcome_unknown"
                if not in_doubt and failure.error.kind != "retryable":
                    raise AssertionError(f"lost or refused for good: {call}") from failure
                if in_doubt and not call.keyed:
                    return
                time.sleep(_PAUSE_S)
                continue
            if call.envelope.status in ("success", "error"):
                call.ended = time.monotonic()
                return
        raise AssertionError(f"never ended: {call}")

    def _ask(self, client, call):
        if call.envelope:
            envelope = client.wait(call.envelope.call_id, 10)
            assert envelope.call_id == call.envelope.call_id, (call, envelope)
        else:
            args, key = {"tag": call.tag, "sleep": call.sleep}, call.tag if call.keyed else None
            envelope = client.call(call.skill, args, idempotency_key=key, wait_s=10)
        # A refusal names no release.
        if envelope.error and (not envelope.digest or envelope.error.message.startswith(_IN_DOUBT)):
            raise SkillcellError.of(envelope.error)
        return envelope
