"""Headless Chromium, for the tests of pages."""

import shutil

import pytest

PATIENCE_MS = 240_000
LAPTOP = {"width": 1366, "height": 680}


@pytest.fixture(scope="module")
def tab():
    """A tab costs more than most tests, so they share one. Playwright's event loop must not outlast their module."""
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    playwright.expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        shared = driver.chromium.launch(executable_path=path, args=flags).new_page(has_touch=True)
        shared.set_default_timeout(PATIENCE_MS)
        yield shared


@pytest.fixture
def page(tab):
    """A laptop's tab with a touch screen. A script error, an alert or a request that leaves this machine fails."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1:")) or faults.append(r.url),
    }
    tab.set_viewport_size(LAPTOP)
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    yield tab
    if tab.url != "about:blank":
        tab.evaluate("sessionStorage.clear()")
        tab.goto("about:blank")
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert not faults
