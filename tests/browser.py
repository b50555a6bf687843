"""Chromium from PATH, driven by Playwright."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.programs import require

PHONE = {"width": 360, "height": 740}
_KEEP_TO_ITSELF = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@contextlib.contextmanager
def chromium():
    program = require("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_KEEP_TO_ITSELF)
        with contextlib.closing(browser):
            yield browser
