import itertools

import pytest
from hypothesis import settings

from tests.support import web
from tests.support.stack import Stack

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

_numbers = itertools.count()


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """One stack for most tests. A test that stops or reconfigures a service starts its own."""
    trusted = web.write_authority(tmp_path_factory.mktemp("authority"))
    with Stack(tmp_path_factory.mktemp("home"), SKILLCELL_EGRESS_CA_FILE=trusted).running() as running:
        yield running


@pytest.fixture(scope="session")
def tight(tmp_path_factory):
    """A stack whose bounds are quickly reached."""
    small = {"POOL_MEMORY_MB": 200, "CELL_IDLE_S": 2, "CELL_AGE_S": 6, "IMAGE_IDLE_S": 4}
    small |= {"FILE_QUOTA_MB": 1, "FILE_RETENTION_S": 3, "RESULT_HOT_S": 1, "RESULT_RETENTION_S": 5}
    environment = {f"SKILLCELL_{name}": value for name, value in small.items()}
    with Stack(tmp_path_factory.mktemp("tight"), **environment).running() as running:
        yield running


@pytest.fixture
def tenant(stack):
    return stack.tenant(f"t{next(_numbers)}")
