"""What every page does while it is open: refreshing, Back, the pointer and the keyboard."""

import psutil
from playwright.sync_api import expect

from tests.browser import PHONE, assert_accessible, column, tab
from tests.isolation import free_port
from tests.screenshot import simulated_pool

PUBLIC = "PUBLIC_UTILISATION = True"
DESKTOPS = {"desk1": "NUM_CPUS = 1", "desk2": "NUM_CPUS = 1"}
HELD = {"executable": "/bin/true", "hold": True}


def test_after_back_the_filter_is_that_of_the_list(page, link):
    page.goto(link)
    page.goto("/machines")
    box = page.get_by_label("Part of a name")
    for name in ("desk1", "desk2"):
        box.fill(name)
        box.press("Enter")
        expect(column(page, 1)).to_have_text([name])
    for name, listed in (("desk1", ["desk1"]), ("", ["desk1", "desk2"])):
        page.go_back()
        expect(column(page, 1)).to_have_text(listed)
        expect(box).to_have_value(name)


def test_a_row_stays_under_the_pointer(pool, page, link):
    cluster = pool.submit(HELD, count=10).id
    page.goto(link)
    page.goto("/jobs")
    page.get_by_role("link", name=f"{cluster}.5", exact=True).hover()
    pool.remove(f"{cluster}.9")  # which is below it
    expect(column(page, 1)).to_have_count(9)
    pool.remove(f"{cluster}.0")
    expect(page.locator("#live")).to_contain_text("Paused under the pointer")
    page.mouse.down()
    page.mouse.up()
    expect(page).to_have_url(f"/jobs/{cluster}.5")

    page.go_back()
    page.get_by_role("link", name=f"{cluster}.5", exact=True).hover()
    pool.remove(f"{cluster}.5")
    expect(page.locator("#live")).to_contain_text("Paused")
    page.locator("h1").hover()
    expect(column(page, 1)).to_have_count(7)
    expect(page.locator("#live")).to_have_text("Live")


def test_the_focus_is_never_under_the_header(pool, page, link):
    pool.submit(HELD, count=50)
    page.goto(link)
    is_on_top = """() => {
        const box = document.activeElement.getClientRects()[0];
        const top = document.elementFromPoint(box.x + 2, box.y + 2);
        return document.activeElement.contains(top);
    }"""
    for size in (PHONE, {"width": 1000, "height": 500}):
        page.set_viewport_size(size)
        page.goto("/jobs")
        column(page, 1).last.get_by_role("link").first.focus()
        for _ in range(45):
            page.keyboard.press("Shift+Tab")
            assert page.evaluate(is_on_top)


def test_a_large_total_is_whole_on_a_phone(page, link):
    page.set_viewport_size(PHONE)
    page.goto(link)
    lines_and_width = """(figure) => {
        figure.textContent = "12,345,678,901.25";
        const text = document.createRange();
        text.selectNodeContents(figure);
        const fits = text.getBoundingClientRect().right <= figure.getBoundingClientRect().right + 1;
        return [text.getClientRects().length, fits, document.documentElement.scrollWidth];
    }"""
    assert page.locator(".figures dd").first.evaluate(lines_and_width) == [1, True, PHONE["width"]]


def test_the_public_view_owns_up_to_old_figures_and_clears_when_switched_off(shared, page):
    shared.up(PUBLIC, **DESKTOPS)
    page.goto("/public")
    expect(page.locator("#live")).to_have_text("Live")
    assert_accessible(page)
    (projections := psutil.Process(shared.pid("projections"))).suspend()
    try:
        expect(page.locator("#live")).to_contain_text("not answering")
        assert page.request.get("/public").status == 503
    finally:
        projections.resume()
    expect(page.locator("#live")).to_have_text("Live")

    shared.up("PUBLIC_UTILISATION = False", **DESKTOPS)
    expect(page.locator("main")).to_contain_text("This pool has no public view")
    expect(page.locator(".figures, .chart")).to_have_count(0)
    expect(page.locator("#live")).to_be_empty()
    shared.up(PUBLIC, **DESKTOPS)
    expect(page.locator(".chart")).to_have_count(2)


def test_a_forgotten_desktop_is_gone(shared, pool, page, link):
    page.goto(link)
    expect(page.locator(".desks strong")).to_have_text(["desk1", "desk2"])
    shared.run("lull", "up", "--detach", "--forget", "desk2")
    expect(page.locator(".desks strong")).to_have_text(["desk1"])
    assert page.request.get("/machines/desk2").status == 404
    job = pool.submit({"executable": "/bin/true", "requirements": "Memory > 99999999"}).id
    assert " 1 machine" in shared.run("lull", "why", str(job)).stdout
    shared.up(**DESKTOPS)
    expect(page.locator(".desks strong")).to_have_text(["desk1", "desk2"])


def test_a_shared_pool_without_desktops_says_how_one_joins(site, browser):
    where = ("--host", "127.0.0.1", "--listen", "127.0.0.1")
    site.run("lull", "server", "init", *where, "--port", free_port(), "--web-port", free_port())
    site.run("lull", "server", "run", "--detach")
    with tab(browser, link := site.json("--pool", "lull", "web")["url"]) as page:
        page.goto(link)
        for path in ("/", "/machines"):
            page.goto(path)
            commands = page.locator(".empty").first.locator("code")
            expect(commands).to_have_text(["lull machine add > token", "sudo lull join - < token"])
            assert_accessible(page)


def test_the_pages_of_a_busy_pool_pass_axe(browser):
    """Workflows' pages, the pinning page and the public one have theirs in their own tests."""
    paths = ("/", "/jobs", "/jobs?state=finished", "/jobs/1.0", "/clusters/1", "/machines")
    with simulated_pool(desktops=30) as (server, link), tab(browser, link) as page:
        # The page of a frozen job's desktop asks the scheduler why, and nobody turns this one.
        jobs_on = server.state.jobs_by_machine()
        desk = min(name for name in jobs_on if [one.status for one in jobs_on[name]] == ["running"])
        assert page.goto("/").status == 401
        assert_accessible(page)
        page.goto(link)
        for path in (*paths, f"/machines/{desk}", "/accounting", "/nowhere"):
            assert page.goto(path).status == (404 if path == "/nowhere" else 200)
            assert_accessible(page)
