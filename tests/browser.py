"""Chromium from PATH, driven by Playwright."""

import contextlib
from urllib.parse import urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.programs import require

PHONE = {"width": 360, "height": 740}
_KEEP_TO_ITSELF = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def chromium(machine=None):
    """Given a machine of an institute, the browser uses that one's network."""
    program = require("chromium")
    if machine:
        script = f'#!/bin/sh\nexec nsenter --target={machine.pid} --net {program} "$@"\n'
        (program := machine.folder / "chromium").write_text(script)
        program.chmod(0o755)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_KEEP_TO_ITSELF)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def tab(browser, link):
    """A tab of a new profile. It must break no rule of the policy, and ask no other host."""
    address, hosts, faults = urlsplit(link), set(), []
    base_url = f"{address.scheme}://{address.netloc}"
    with browser.new_context(base_url=base_url, ignore_https_errors=True) as context:
        page = context.new_page()
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        yield page
    assert (hosts, faults) == ({address.netloc}, [])


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})")


def assert_fits_a_phone(page, *paths):
    page.set_viewport_size(PHONE)
    for path in paths:
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], path


def assert_accessible(page):
    """Runs axe-core on the page as it is now, in both colour schemes."""
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(page)
        assert not found.violations_count, f"{page.url}, {scheme}:\n{found.generate_report()}"
