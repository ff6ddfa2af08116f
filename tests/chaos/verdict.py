"""What must be true after a chaos run. Each check returns its counts."""

from collections import Counter

from skillcell.contract import SkillcellError


def _outcome(envelope):
    return envelope.error.code if envelope.error else "success"


def audit(stack, tenant, calls, client):
    """The log verifies, and holds one start and one end for each accepted call and for nothing else."""
    stack.cli("audit", "verify", "--tenant", tenant)
    events = stack.events(tenant)
    accepted = Counter(one["call_id"] for one in events if one["type"] == "call.accepted")
    finished = [one for one in events if one["type"] == "call.finished"]
    assert set(accepted.values()) == {1}
    assert Counter(one["call_id"] for one in finished) == accepted, "an accepted call did not end exactly once"

    logged = {one["call_id"]: one["outcome"] for one in finished}
    known = [call.envelope for call in calls if call.envelope]
    for envelope in known:
        assert logged.pop(envelope.call_id, None) == _outcome(envelope), f"the log disagrees with {envelope}"
    # The rest were accepted as their caller's connection broke.
    in_doubt = {call.tag for call in calls if not call.envelope}
    assert len(logged) <= len(in_doubt), "the log has calls that nobody made"
    for call_id, outcome in logged.items():
        envelope = client.wait(call_id)
        assert _outcome(envelope) == outcome
        if envelope.status == "success":
            in_doubt.remove(envelope.data["tag"])
    return Counter(
        {"accepted, and ended once in the log": len(accepted), "accepted unknown to the caller": len(logged)}
    )


def results(calls, stranger):
    """`stranger` gives another tenant's client."""
    answered = [call for call in calls if call.envelope]
    for call in answered:
        envelope = call.envelope
        assert envelope.skill == call.skill
        assert _outcome(envelope) in ("success", "outcome_unknown", "unavailable"), envelope
        if envelope.status == "success":
            assert envelope.data == {"tag": call.tag, "tenant": call.tenant, "call_id": envelope.call_id}
    for call in answered[-20:]:
        try:
            seen = stranger(call.tenant).wait(call.envelope.call_id).error
        except SkillcellError as failure:
            seen = failure.error
        assert seen.code == "not_found"
    counts = Counter(f"answered {_outcome(call.envelope)}" for call in answered)
    return counts + Counter({"acceptance in doubt, and not sent again": len(calls) - len(answered)})


def runs(calls, witnesses):
    given = Counter(tag for one in witnesses for tag in one.given)
    ran = Counter(tag for one in witnesses for tag in one.ran)
    for call in calls:
        outcome = call.envelope and _outcome(call.envelope)
        if outcome == "success":
            assert given[call.tag] >= ran[call.tag] >= 1, f"the witness missed {call}"
        if call.skill == "pay":
            assert max(given[call.tag], ran[call.tag]) <= 1, f"ran twice: {call}"
            assert outcome != "unavailable" or not ran[call.tag], f"ran, but is said to be safe to repeat: {call}"
    twice = Counter(call.skill for call in calls if ran[call.tag] > 1)
    return {
        "runs witnessed": ran.total(),
        "idempotent calls run again": twice["look"],
        "non-idempotent calls run again": twice["pay"],
    }
