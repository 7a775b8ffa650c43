"""The report, the viewer and the station, in headless Chromium."""

import http.client
import json
import shutil

import pytest

from phytoscan.app.batch.runner import run
from phytoscan.app.web.station import open_station
from phytoscan.app.web.viewer import Viewer, view_page
from phytoscan.core.capture import read_capture
from phytoscan.core.errors import DeviceError
from tests.app.batch_captures import five_plants, make_capture, rows

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=240_000)

HOSTILE = "</script><img src=x onerror=alert(1)>"
SMALL = {"simulation": {"scale": 0.25}}
PAINTED = """canvas => {
    const pixels = new Uint32Array(canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    const drawn = pixels.filter(pixel => pixel !== 0xffffffff);
    return [drawn.length, pixels.reduce((sum, pixel) => (sum * 31 + pixel) % 1e9)];
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser):
    """A tab that fails the test on a script error, an alert or a request that leaves this machine."""
    tab, faults = browser.new_page(), []
    tab.set_default_timeout(240_000)
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1:")) or faults.append(r.url))
    yield tab
    tab.close()
    assert not faults


def picture(page, colouring):
    page.select_option("#colouring", label=colouring)
    expect(page.locator("#cloud")).to_have_attribute("data-drawn", colouring)
    painted, fingerprint = page.locator("#cloud").evaluate(PAINTED)
    assert painted > 5000
    return fingerprint


def test_the_report_opens_offline_with_doubtful_plants_first(page, tmp_path):
    five_plants(tmp_path / "in")
    make_capture(tmp_path / "in/later", "p0", 1, "2026-05-08T09:00:00+00:00")
    make_capture(tmp_path / "in/hostile", HOSTILE)
    page.goto(run(tmp_path / "in", tmp_path / "out", jobs=1).report.as_uri())
    assert page.locator(".card .badge").all_inner_texts()[:2] == ["failed", "empty"]
    assert page.locator("svg[aria-label='height (mm)'] circle").count() == 2
    page.get_by_text(HOSTILE).click()
    assert page.locator("h1").inner_text().startswith(HOSTILE)
    assert len({picture(page, colouring) for colouring in ("colour", "leaf", "class")}) == 3
    assert "stemwork" in page.locator("#legend").inner_text()
    assert page.locator(".tiles img").count() == 15
    assert "leaf count" in page.locator("#traits").inner_text()


def test_the_viewer_turns_and_shows_cameras_and_each_views_colours(page, tmp_path):
    with Viewer(view_page(make_capture(tmp_path / "a", "a").folder)) as viewer:
        page.goto(viewer.url)
        seen = {picture(page, "view cam_03"), picture(page, "view cam_07"), picture(page, "colour")}
        page.locator("#cloud").drag_to(page.locator("#colouring"))
        seen.add(picture(page, "view cam_03"))
        page.check("#show-cameras")
        page.select_option("#colouring", label="colour")
        expect(page.locator("#cloud")).to_have_attribute("data-drawn", "colour")
        seen.add(page.locator("#cloud").evaluate(PAINTED)[1])
    assert len(seen) >= 4


def test_view_writes_a_page_for_a_bare_or_empty_cloud(page, cli, tmp_path):
    for name, text, canvases in [("bare", "0 0 0\n5 0 9\n", 1), ("empty", "x y z\n", 0)]:
        (tmp_path / f"{name}.xyz").write_text(text)
        assert cli("view", tmp_path / f"{name}.xyz", "-o", tmp_path / "page.html").code == 0
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("canvas").count() == canvases


def test_an_operator_scans_a_plant_and_recovers_from_a_fault(page, tmp_path, monkeypatch):
    with open_station("booth-sim", tmp_path, **SMALL) as station:
        page.goto(station.url)

        def unplugged():
            raise DeviceError("cam_07: unplugged")

        monkeypatch.setattr(station.connect().cameras, "grab", unplugged)
        page.fill("#plant", "first")
        page.click("#scan")
        expect(page.locator("#error")).to_contain_text("first was not scanned: cam_07")
        expect(page.locator("#scan")).to_be_enabled()
        page.fill("#plant", HOSTILE)
        page.keyboard.press("Enter")
        expect(page.locator("#history")).to_contain_text("leaf count")
        assert page.locator("#history b").inner_text() == HOSTILE
        page.wait_for_function("[...document.images].filter(image => image.naturalWidth).length === 16")
        assert page.request.get(station.url + page.locator("#history a").get_attribute("href")).ok
    assert [read_capture(folder).plant for folder in (tmp_path / "captures").iterdir()] == [HOSTILE]
    assert [row["plant"] for row in rows(tmp_path / "results/status.csv")] == [HOSTILE]


def test_stop_stops_the_rig_and_keeps_nothing(page, tmp_path):
    with open_station("turntable-sim", tmp_path, scan={"settle_s": 50}, **SMALL) as station:
        rig = station.connect()
        page.goto(station.url)
        page.fill("#plant", "a")
        page.click("#scan")
        expect(page.locator("#scan")).to_be_disabled()
        assert not rig.turntable.halted.is_set()
        page.click("#stop")
        expect(page.locator("#message")).to_contain_text("Stopped")
        assert all(device.halted.is_set() for device in rig.devices.values())
    assert not list(tmp_path.glob("captures/*"))


def test_another_sites_page_cannot_drive_or_read_the_station(page, tmp_path):
    with open_station("booth-sim", tmp_path, **SMALL) as station, Viewer("<p>another site") as other:
        assert station.server_address[0] == "127.0.0.1"
        page.goto(other.url)
        attempts = """async url => (await Promise.allSettled([
            fetch(url), fetch(url + "scan", {method: "POST", mode: "no-cors", body: '{"plant": "x"}'}),
            fetch(url + "scan", {method: "POST", headers: {"X-Token": "guess"}, body: '{"plant": "x"}'}),
        ])).map(attempt => attempt.status)"""
        assert page.evaluate(attempts, station.url) == ["rejected"] * 3

        def ask(path, **headers):
            connection = http.client.HTTPConnection(*station.server_address)
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

        assert ask("/", Host="rebound.example")[0] == 403
        assert ask("/plants/../../results/status.csv")[0] == 404
        assert json.loads(ask("/state")[1])["message"] == "Ready."
