from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field, ValidationError, model_validator
from pydantic_core import from_json, to_json

from skillcell.contract.strict import Strict, read_stored
from skillcell.core.policy.model import Policy

AGENT, DOMAIN, SKILL = (st.sampled_from(names) for names in (["ann", "bob"], ["orders", "legal"], ["one", "two"]))
NUMBER = st.integers(-(10**20), 10**20) | st.floats(allow_nan=False, allow_infinity=False)
SCALAR = st.booleans() | NUMBER | st.text(max_size=4) | st.just("1")
HOSTS = st.lists(st.sampled_from(["API.example.com", "*.example.org:8443", "10.0.0.1"]), max_size=2)


def record(required=None, **optional):
    return st.fixed_dictionaries(required or {}, optional=optional)


COMPARISON = st.one_of(
    record({"above": NUMBER}), record({"equals": SCALAR}), record({"one_of": st.lists(SCALAR, min_size=1)})
)
CONDITION = record(
    {"skills": SKILL, "then": st.sampled_from(["deny", "require_approval"])},
    agents=st.lists(AGENT, max_size=2),
    when=st.dictionaries(st.sampled_from(["amount", "items.*.price"]), COMPARISON),
)
GRANT = record({"to": AGENT, "skills": SKILL}, expires_at=st.datetimes() | st.just("2030-01-01T00:00:00+05:30"))
A_DOMAIN = st.none() | record(
    permissions=record(network=HOSTS, secrets=st.just("KEY")),
    limits=record(cpus=st.floats(0.1, 64) | st.integers(1, 64)),
    grants=st.lists(GRANT, max_size=2),
    conditions=st.lists(CONDITION, max_size=2),
    weights=st.dictionaries(SKILL, st.floats(0.1, 10)),
)
AN_AGENT = st.none() | record(
    domains=DOMAIN | st.lists(DOMAIN, max_size=2),
    pins=st.dictionaries(SKILL, st.sampled_from([1, "~1.2.0"])),
    quotas=record(concurrency=st.none() | st.integers(1, 9)),
)
POLICY = record(
    {
        "tenant": st.just("shop"),
        "agents": record({"ann": AN_AGENT, "bob": AN_AGENT}),
        "domains": record({"orders": A_DOMAIN, "legal": A_DOMAIN}),
    },
    internal=HOSTS,
    payload_retention_days=st.floats(0.5, 100),
)


@given(POLICY)
def test_a_valid_policy_is_read_back_equal(written):
    policy = Policy.model_validate(written)
    read = read_stored(Policy, from_json(to_json(policy)))
    assert read == policy
    # Python takes True for 1, and a condition does not.
    assert to_json(read) == to_json(Policy.model_validate(from_json(to_json(policy))))


class Inner(Strict):
    size: int = Field(le=5)

    @classmethod
    def migrate(cls, stored):
        return {"size": stored["length"]} if "length" in stored else stored


class Outer(Strict):
    parts: dict[Annotated[str, Field(pattern="^[a-z]$")], tuple[Inner, ...]] | None
    added_later: str = "default"

    @model_validator(mode="after")
    def _refuses_all(self):
        raise ValueError("nothing")


def test_bounds_patterns_and_validators_do_not_apply_to_what_is_stored():
    read = read_stored(Outer, {"parts": {"NAME": [{"size": 9}]}})
    assert (read.parts["NAME"][0].size, read.added_later) == (9, "default")


def test_a_migration_applies_at_any_depth_and_only_to_what_is_stored():
    assert read_stored(Outer, {"parts": {"a": [{"length": 3}]}}).parts == {"a": (Inner(size=3),)}
    with pytest.raises(ValidationError):
        Inner.model_validate({"length": 3})


@pytest.mark.parametrize("stored", [{}, {"parts": 1}, {"parts": {"a": [{"size": 1, "unknown": 1}]}}])
def test_a_missing_key_a_wrong_type_or_an_unknown_key_is_still_refused(stored):
    with pytest.raises(ValidationError):
        read_stored(Outer, stored)
