import pytest

from tests.system.site import Site


@pytest.fixture
def site(tmp_path):
    """No pool is running yet. One that the test starts is stopped afterwards."""
    site = Site(tmp_path)
    yield site
    site.stop()


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    """As `site`, for the tests of one file to share."""
    site = Site(tmp_path_factory.mktemp("site"))
    yield site
    site.stop()


@pytest.fixture(scope="module")
def _running_site(module_site, request):
    module_site.up(**getattr(request.module, "DESKTOPS", {}))
    return module_site


@pytest.fixture
def shared(_running_site):
    """A running pool with an empty queue, shared by a file. Its DESKTOPS are those of `Site.up`."""
    yield _running_site
    _running_site.empty_queue()


@pytest.fixture
def pool(shared, monkeypatch):
    """The Python client of the shared pool."""
    return shared.connect(monkeypatch)


@pytest.fixture(scope="module")
def browser():
    from tests.browser import chromium  # Playwright is slow to import, and few tests need it

    with chromium() as started:
        yield started


@pytest.fixture
def link(shared):
    return shared.json("web")["url"]


@pytest.fixture
def page(browser, link):
    """A tab for the shared pool, not yet signed in."""
    from tests.browser import tab

    with tab(browser, link) as opened:
        yield opened
