import pytest

from skillcell.core.policy.conditions import Condition


@pytest.mark.parametrize(
    ("when", "args", "applies"),
    [
        *(({"amount": {"above": 500}}, {"amount": value}, False) for value in (500, 499.99, -1)),
        *(({"amount": {"above": 500}}, {"amount": value}, True) for value in (500.01, 10**30, "1", True, None, [1])),
        ({"amount": {"above": 500}}, {}, True),
        ({"amount": {"at_least": 1, "below": 5}}, {"amount": 5}, False),
        ({"amount": {"above": 1}, "currency": {"equals": "EUR"}}, {"amount": 2, "currency": "NOK"}, False),
        ({"to.country": {"not_one_of": ["NO"]}}, {"to": {"country": "NO"}}, False),
        ({"to.country": {"not_one_of": ["NO"]}}, {"to": {"country": "no"}}, True),
        ({"to.country": {"one_of": ["XX"]}}, {"to": "XX"}, True),
        ({"force": {"equals": True}}, {"force": False}, False),
        ({"force": {"equals": True}}, {"force": 0}, True),
        ({"lines.*.price": {"above": 9}}, {"lines": [{"price": 1}, {"price": 10}]}, True),
        ({"lines.*.price": {"above": 9}}, {"lines": [{"price": 1}]}, False),
        ({"lines.*.price": {"above": 9}}, {"lines": {"*": {"price": 1}}}, True),
        ({}, {}, True),
    ],
)
def test_a_condition_applies_unless_it_surely_does_not(when, args, applies):
    assert Condition(skills=["refund"], when=when, then="deny").applies(args) is applies
