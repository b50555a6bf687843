import pytest

from tests.services.bench import Bench
from tests.services.server import Server


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def server(redis, tmp_path):
    started = Server(redis, tmp_path)
    yield started
    started.store.close()
