import itertools

import pytest
from hypothesis import settings

from tests.support.stack import Stack

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

_numbers = itertools.count()


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """One stack for most tests. A test that stops or reconfigures a service starts its own."""
    with Stack(tmp_path_factory.mktemp("home")).running() as running:
        yield running


@pytest.fixture
def tenant(stack):
    return stack.tenant(f"t{next(_numbers)}")
