"""A real Chromium, the one on PATH."""

import contextlib
import shutil

from playwright import sync_api

from harness import parts

WITHOUT_THE_INTERNET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
PATIENCE_MS = 40_000


@contextlib.contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        parts.unavailable("Chromium is not installed.")
    sync_api.expect.set_options(timeout=PATIENCE_MS)
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*WITHOUT_THE_INTERNET, "--no-proxy-server"])
        with contextlib.closing(browser):
            yield browser


def open_page(browser, url, **options):
    """As a new person. Its `faults` are the page's uncaught errors, breaches of its policy, and foreign requests."""
    page = browser.new_context(**options).new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.faults = []
    origin = "/".join(url.split("/")[:3])
    page.on("pageerror", lambda error: page.faults.append(error.message))
    page.on("console", lambda said: "Content Security Policy" in said.text and page.faults.append(said.text))
    page.on("request", lambda request: request.url.startswith(f"{origin}/") or page.faults.append(request.url))
    page.goto(url)
    return page
