"""A short `make chaos`, with each fault at least once."""

from tests.chaos.run import run


def test_no_call_is_lost_repeated_or_misdelivered_while_everything_is_killed(tmp_path):
    figures = run(tmp_path, seed=1, count=900, rounds=1)
    # Failing every call would keep the other promises.
    assert figures["answered success"] > figures["calls"] / 2
