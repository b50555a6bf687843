import os

import psutil
import pytest

from tests import real_redis

# These files take a minute or more. They start first, so that none is left to run alone at the end.
_LONGEST = ("windows", "chaos", "failover", "faults", "transfer", "packaging", "shared_pool")
# A file's first test also pays for its fixtures, which may start machines and fetch programs.
_SYSTEM_TIMEOUT_S = 300
_SIDE_BY_SIDE = "PYTEST_XDIST_WORKER" in os.environ


def pytest_configure():
    # Several pools with CPU cgroups at once have brought a kernel down: see docs/contributing.md.
    if _SIDE_BY_SIDE:
        os.environ["_CONDOR_BASE_CGROUP"] = ""


def pytest_runtest_setup(item):
    if _SIDE_BY_SIDE and item.get_closest_marker("cgroups"):
        pytest.fail("This test needs cgroups. Run it without --numprocesses.", pytrace=False)


def pytest_collection_modifyitems(items):
    """Puts the quick tests last, and gives the tests of whole pools more time."""

    def place(item):
        if item.path.parent.name != "system":
            return len(_LONGEST) + 1
        name = item.path.stem.removeprefix("test_")
        return _LONGEST.index(name) if name in _LONGEST else len(_LONGEST)

    items.sort(key=place)
    for item in items:
        if item.path.parent.name == "system" and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(_SYSTEM_TIMEOUT_S))


@pytest.fixture(autouse=True)
def _no_remembered_processes():
    """Process ids come round again within a run, and psutil would take them for the old ones."""
    psutil.process_iter.cache_clear()


@pytest.fixture(scope="session")
def _redis_server(tmp_path_factory):
    with real_redis.started(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis(_redis_server):
    """An empty Redis with no principals."""
    _redis_server.reset()
    return _redis_server
