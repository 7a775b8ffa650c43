"""Headless Chromium, for the tests of pages."""

import shutil

import pytest

PATIENCE_MS = 240_000
LAPTOP = {"width": 1366, "height": 680}


@pytest.fixture(scope="module")
def browser():
    """One for each module, since Playwright's event loop must not outlast these tests."""
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    """A laptop's tab with a touch screen. A script error, an alert or a request that leaves this machine fails."""
    tab, faults = browser.new_page(viewport=LAPTOP, has_touch=True), []
    tab.set_default_timeout(PATIENCE_MS)
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1:")) or faults.append(r.url))
    yield tab
    tab.close()
    assert not faults
