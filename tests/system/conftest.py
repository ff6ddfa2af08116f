import docker
import pytest

from tests.system import images


@pytest.fixture(scope="session")
def machine_engine():
    return docker.from_env(timeout=600)


@pytest.fixture(scope="session")
def stand_ins(machine_engine):
    with images.stand_ins(machine_engine) as made:
        yield made
