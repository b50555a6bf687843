import pytest

from tests.system.site import Site


@pytest.fixture
def site(tmp_path):
    """No pool is running yet. One that the test starts is stopped afterwards."""
    site = Site(tmp_path)
    yield site
    site.run("lull", "down")
