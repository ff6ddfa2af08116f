import math
import random

import pytest

from skillcell.contract.releases import CanaryRequest
from skillcell.core.queue.canary_counts import Tally
from skillcell.dispatcher.admin.judging import judge


def outcome(draw, old, new):
    """Runs a canary on a tenth of the calls. Each side is a failure rate and a typical time."""
    tallies = [Tally(), Tally()]
    for number in range(20_000):
        side = draw.random() < 0.1
        (rate, ms), was = (old, new)[side], tallies[side]
        log = math.log1p(ms * draw.lognormvariate(0, 0.5))
        failed = draw.random() < rate
        more = (0, 1, 0, 0, 0, 0) if failed else (1, 0, 0, log, log * log, 0)
        tallies[side] = Tally(*map(sum, zip(vars(was).values(), more, strict=True)))
        if number % 20 == 0 and (verdict := judge(CanaryRequest(), tallies[1], tallies[0])[0]) != "wait":
            return verdict
    return "wait"


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ((0, 50), (0, 50), "promote"),
        ((0.2, 50), (0.2, 50), "promote"),
        ((1, 50), (0, 50), "promote"),
        ((0, 1), (0, 8), "promote"),
        ((0, 50), (1, 50), "roll_back"),
        ((0, 50), (0.1, 50), "roll_back"),
        ((0.2, 50), (0.5, 50), "roll_back"),
        ((0, 50), (0, 200), "roll_back"),
    ],
)
def test_the_verdict_is_nearly_always_right(old, new, verdict):
    draw = random.Random(1)
    assert [outcome(draw, old, new) for _ in range(20)].count(verdict) >= 18


def test_a_canary_that_turns_a_few_conversations_down_again_and_again_is_not_promoted():
    def verdict(ours, theirs):
        return judge(CanaryRequest(), Tally(106, declined=ours, stuck=ours), Tally(900, declined=theirs, stuck=theirs))[
            0
        ]

    assert [verdict(1, 0), verdict(3, 1)] == ["wait", "wait"]
    # They have gone to the baseline, which turns them down too.
    assert verdict(2, 2) == "promote"
