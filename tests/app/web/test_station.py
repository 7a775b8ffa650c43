"""The station's page, as an operator uses it."""

import http.client
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from phytoscan.acquisition.drivers.controller import Controller
from phytoscan.acquisition.drivers.steppers import StepperConveyor
from phytoscan.acquisition.opening import open_rig
from phytoscan.acquisition.rig_file import ControllerSettings, ConveyorSettings
from phytoscan.app.web.station import open_station
from phytoscan.app.web.viewer import Viewer
from phytoscan.core.capture import read_capture
from phytoscan.core.formats.images import decode_image
from tests.acquisition import avr_board
from tests.app.batch_captures import rows
from tests.app.web.belt import Belt, read, skip_processing, until

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = "</script><img src=x onerror=alert(1)>"
SMALL = {"model": "tomato", "simulation": {"scale": 0.25}}


@pytest.fixture
def belt(monkeypatch):
    skip_processing(monkeypatch)
    return Belt(monkeypatch)


@pytest.fixture
def station(belt, page, tmp_path):
    with open_station(belt.rig, tmp_path) as site:
        page.goto(site.url)
        yield site


def click(page, label):
    page.get_by_role("button", name=label, exact=True).first.click()


def expect_count(page, count):
    expect(page.locator("#count")).to_have_text(f"{count} scanned today")


def set_clock(page, seconds):
    page.evaluate("seconds => { Date.now = () => 1000 * seconds; }", seconds)


def right(*plants):
    return [(plant, plant) for plant in sorted(plants)]


def test_barcodes_that_come_early_wait_in_view(station, belt, page, tmp_path):
    plants, belt.pause_at = ["P1", "P2", "P3", "P4", "P5"], "settling"
    belt.load(*plants)
    for plant in plants:
        read(page, plant)
    expect(page.locator("#queue .pot")).to_have_text([f"{plant}×" for plant in plants[1:]])  # noqa: RUF001
    page.wait_for_function("document.getElementById('progress').value > 0")
    belt.take_off("P3")
    click(page, "Remove P3")
    expect(page.locator("#queue .pot")).to_have_count(3)
    belt.pause_at = None
    expect_count(page, 4)
    assert belt.saved(tmp_path / "captures") == right("P1", "P2", "P4", "P5")


@pytest.mark.parametrize("trouble", ["Escape", "camera"])
def test_after_an_interruption_the_page_asks_which_pot_is_in_the_booth(station, belt, page, tmp_path, trouble):
    belt.load("P1", "P2")
    belt.pause_at = "settling"
    read(page, "P1")
    until(belt.paused.is_set, page)
    if trouble == "Escape":
        page.keyboard.press("Escape")
    else:
        belt.scene.faults.plan("unplugged_camera", "cam_01")
        belt.pause_at = None
    expect(page.locator("#asked")).to_have_text(
        "P1 is still in the booth, and nothing is saved for it. Which pot is this?"
    )
    belt.pause_at = None
    belt.rig.cameras.plug_in()
    read(page, "P2")
    expect(page.locator("#choices button")).to_have_text(["This is P1", "This is P2", "P1 is taken off"])
    assert not belt.saved(tmp_path / "captures")
    click(page, "This is P1")
    expect_count(page, 2)
    assert belt.saved(tmp_path / "captures") == right("P1", "P2")


def test_the_sensor_contradicts_an_operator_who_only_says_that_the_pot_is_off(station, belt, page, tmp_path):
    belt.load("P1", "P2")
    belt.pause_at = "settling"
    read(page, "P1")
    read(page, "P2")
    until(belt.paused.is_set, page)
    page.keyboard.press("Escape")
    click(page, "P1 is taken off")
    expect(page.locator("#asked")).to_contain_text("A pot stands in the booth already")
    belt.take_off("P1")
    belt.pause_at = None
    click(page, "Another, and I have taken it off")
    expect_count(page, 1)
    assert belt.saved(tmp_path / "captures") == right("P2")


@pytest.mark.parametrize("phase", ["photographed", "leaving", "left"])
def test_escape_after_the_pictures_appear_discards_the_capture(station, belt, page, tmp_path, phase):
    belt.load("P1")
    belt.pause_at = phase
    read(page, "P1")
    expect(page.locator("#tiles img")).to_have_count(2)
    until(belt.paused.is_set, page)
    page.keyboard.press("Escape")
    expect(page.locator("#message")).to_have_text("Stopped. Nothing was saved for P1.")
    expect(page.locator("#asked")).to_contain_text("has left the booth" if phase == "left" else "is still in the booth")
    assert not list(tmp_path.glob("captures/*"))


def test_escape_a_moment_too_late_sets_the_scan_aside(station, belt, page, tmp_path):
    set_clock(page, 0)
    belt.load("P1")
    belt.pause_at = "leaving"
    read(page, "P1")
    expect(page.locator("#tiles img")).to_have_count(2)
    belt.pause_at = None
    expect_count(page, 1)
    page.keyboard.press("Escape")
    expect(page.locator("#notice")).to_have_text("P1 had just been scanned, and is set aside.")
    assert belt.saved(tmp_path / "set-aside") == right("P1")
    click(page, "Put back")
    expect_count(page, 1)
    set_clock(page, 60)
    page.keyboard.press("Escape")
    expect(page.locator("#notice")).to_contain_text("Nothing is being scanned")
    assert belt.saved(tmp_path / "captures") == right("P1")


def test_the_same_id_twice_gives_a_notice_and_later_a_question(station, belt, page, tmp_path):
    belt.load("P1", "P2")
    belt.pause_at = "settling"
    read(page, "P1")
    read(page, "P1")
    expect(page.locator("#notice")).to_have_text("P1 was read twice in a row. It counts once.")
    belt.pause_at = None
    expect_count(page, 1)
    read(page, "P1")
    read(page, "P2")
    expect(page.locator("#asked")).to_contain_text("P1 has been read before today")
    click(page, "No pot goes with it")
    expect_count(page, 2)
    belt.load("P1")
    read(page, "P1")
    click(page, "Scan P1 again")
    expect_count(page, 3)
    assert belt.saved(tmp_path / "captures") == right("P1", "P1", "P2")


def test_a_barcode_that_is_read_while_renaming_keeps_its_place(station, belt, page, tmp_path):
    belt.load("P1", "P2", "P3")
    read(page, "P1")
    click(page, "Rename")
    read(page, "P2")
    read(page, "P3")
    click(page, "No, P2 is the next pot on the belt")
    expect_count(page, 3)
    assert belt.saved(tmp_path / "captures") == right("P1", "P2", "P3")


@pytest.mark.parametrize("ending", [("Enter", "Enter"), ("Enter", "Control+j")])
def test_a_failure_shows_and_leaves_a_card_and_a_row(station, belt, page, tmp_path, ending):
    belt.load("P1")
    belt.scene.faults.plan("unplugged_camera", "cam_01")
    read(page, "P1", ending)
    expect(page.locator("#error")).to_contain_text("P1 was not scanned: ")
    assert "cam_01" in page.inner_text("#error") and "its cable" in page.inner_text("#error")
    expect(page.locator(".scan .badge")).to_have_text("failed")
    table = tmp_path / "results/status.csv"
    (row,) = until(lambda: table.exists() and rows(table), page)
    assert (row["plant"], row["status"]) == ("P1", "failed") and "cam_01" in row["message"]
    belt.rig.cameras.plug_in()
    read(page, "P1", ending)
    expect_count(page, 1)
    expect(page.locator("#error")).to_be_hidden()
    until(lambda: not rows(table), page)


def test_connecting_anew_does_not_repeat_the_same_faults(page, tmp_path, monkeypatch):
    skip_processing(monkeypatch)
    belt = Belt(monkeypatch, faults={"unplugged_camera": 0.5}, seed=2)
    belt.load("P1")
    with open_station(belt.rig, tmp_path) as station:
        page.goto(station.url)
        read(page, "P1")
        for tries in range(1, 100):  # noqa: B007
            until(lambda: station.scanner.state()["question"] or belt.saved(tmp_path / "captures"), page)
            if belt.saved(tmp_path / "captures"):
                break
            with page.expect_response("**/answer"):
                click(page, "This is P1")
        expect(page.locator("body")).to_contain_text("P1 is scanned", timeout=120_000)
    assert tries > 1 and belt.saved(tmp_path / "captures") == right("P1")


def test_the_whole_day_outlasts_a_restart_and_an_open_tab_reconnects(belt, page, tmp_path):
    plants = [f"P{number}" for number in range(1, 16)]
    belt.load(*plants)
    with open_station(belt.rig, tmp_path) as station:
        page.goto(station.url)
        for plant in plants[:13]:
            read(page, plant)
        expect_count(page, 13)
        belt.pause_at = "settling"
        read(page, "P14")
        until(belt.paused.is_set, page)
    belt.pause_at = None
    expect(page.locator("#offline")).to_contain_text("does not answer")
    read(page, "P15")
    expect(page.locator("#queue")).to_contain_text("P15")
    with open_station(belt.rig, tmp_path) as again:
        assert again.url == station.url
        expect(page.locator("#choices button")).to_have_text(["This is P14", "This is P15", "P14 is taken off"])
        click(page, "This is P14")
        expect_count(page, 15)
        page.reload()
        expect(page.locator(".scan b")).to_have_text(plants[::-1])
        assert all(time.count(":") == 2 for time in page.locator(".scan time").all_text_contents())
    assert belt.saved(tmp_path / "captures") == right(*plants)


def test_results_reports_and_withdrawals(page, tmp_path):
    """With real processing, on a narrow window."""
    results, captures = tmp_path / "results", tmp_path / "captures"

    def listed():
        return [row["plant"] for row in rows(results / "status.csv")]

    page.set_viewport_size({"width": 800, "height": 600})
    with open_station("booth-sim", tmp_path, **SMALL) as station:
        page.goto(station.url)
        read(page, HOSTILE)
        expect(page.locator("#history")).to_contain_text("leaf count")
        assert page.inner_text("#history b") == HOSTILE and listed() == [HOSTILE]
        page.locator("#tiles img").last.scroll_into_view_if_needed()
        page.wait_for_function("[...document.querySelectorAll('#tiles img')].filter(i => i.naturalWidth).length === 15")
        for name in ("#stop", "#message", "#last"):
            expect(page.locator(name)).to_be_in_viewport(ratio=1)
        assert "height" in page.inner_text("#last")
        assert page.locator("#history").bounding_box()["y"] < page.locator("#tiles").bounding_box()["y"]

    with open_station("booth-sim", tmp_path, **SMALL) as station:
        page.reload()
        assert "height" in page.request.get(station.url + page.get_attribute("text=traits.csv", "href")).text()
        page.click("#history a")
        report = page.frame_locator("#report")
        report.locator("#ranks tr[data-leaf='2']").click()
        report.locator("#delete").click()
        expect(report.locator("#status")).to_contain_text("corrected")
        leaves = report.locator("#traits [data-trait=leaf_count]").inner_text()
        click(page, "Close the report")

        click(page, "Rename")
        read(page, "Q1")
        click(page, f"Rename {HOSTILE} to Q1")
        expect(page.locator("#history a")).to_have_text("Q1")
        click(page, "Set aside")
        expect(page.locator("#history .badge")).to_have_text("set aside")
        until(lambda: not listed(), page)
        assert not list(captures.iterdir())
        click(page, "Put back")
        page.click("#history a")
        expect(report.locator("h1")).to_have_text("Q1")
        expect(report.locator("#status")).to_contain_text("corrected")
        assert report.locator("#traits [data-trait=leaf_count]").inner_text() == leaves
        assert listed() == [read_capture(folder).plant for folder in captures.iterdir()] == ["Q1"]

        shutil.rmtree(next(results.glob("plants/*")))
        report.locator("#stage").click()
        read(page, "Q-2.0")  # The viewer has its own uses for two of these keys.
        until(lambda: listed() == ["Q-2.0"], page)
    with open_station("booth-sim", tmp_path, **SMALL) as station:
        page.reload()
        expect(page.locator("#history .badge").last).to_have_text("result deleted")
    assert listed() == ["Q-2.0"]


def test_typing_always_reaches_the_id_box(station, belt, page, tmp_path):
    set_clock(page, 0)
    belt.load("P0")
    read(page, "P0")
    expect_count(page, 1)
    for number, target in enumerate(["#stop", "#tiles img", "#tables a", "#close-report", "#scan", "#count"], 1):
        set_clock(page, 60 * number)
        if target == "#tables a":
            page.locator("#tables").evaluate("links => links.hidden = false")  # No result is made in this test.
        page.locator(target).first.click()
        belt.load(f"pot {number}")
        read(page, f"pot {number}", ["Tab" if number == 6 else "Enter"])
        expect_count(page, number + 1)
    assert belt.saved(tmp_path / "captures") == right(*belt.pots)


def test_a_turntable_refuses_early_reads_aloud_and_shows_a_lit_picture(page, tmp_path, monkeypatch):
    skip_processing(monkeypatch)
    rig = open_rig("turntable-sim", simulation={"scale": 0.1}, scan={"stops": 2})
    turn_to = rig.turn_to
    monkeypatch.setattr(rig, "turn_to", lambda degrees: rig.cameras.wait(600) if degrees else turn_to(degrees))
    with open_station(rig, tmp_path) as station:
        page.goto(station.url)
        for plant in ("P1", "P2", "P3"):
            read(page, plant)
            expect(page.locator("#message")).to_contain_text("P1")
        expect(page.locator("#refused")).to_contain_text("Not scanned, because the rig was taken: P2, P3.")
        picture = decode_image(page.request.get(station.url + page.get_attribute("#tiles img", "src")).body(), "tile")
        assert np.ptp(picture, axis=2).max() > 20  # Stripes are grey.
        page.click("#stop")
        expect(page.locator("#asked")).to_contain_text("P1 is still in the rig")
        assert all(device.halted.is_set() for device in rig.devices.values())
        assert not list(tmp_path.glob("captures/*"))
        monkeypatch.setattr(rig, "turn_to", turn_to)
        read(page, "P2")
        expect(page.locator("#choices button")).to_have_text(["This is P1", "This is P2"])
        click(page, "This is P1")
        expect_count(page, 1)
        expect(page.locator("#refused")).to_contain_text("P3, P2")
    assert [read_capture(folder).plant for folder in tmp_path.glob("captures/*")] == ["P1"]


def test_stop_halts_the_step_pulses_of_the_compiled_firmware(page, tmp_path):
    if missing := avr_board.missing_tools():
        pytest.skip(f"needs {missing[0]}: apt install make gcc gcc-avr avr-libc libsimavr-dev libelf-dev")
    board = avr_board.AvrBoard(avr_board.build(tmp_path / "firmware"), fast=False)
    # No pot ever comes, so only Stop ends the belt's run before its million steps.
    conveyor = {"steps_per_mm": 100, "speed": 20, "acceleration": 200, "overrun": 40, "reach": 10_000}
    controller = Controller(ControllerSettings(**board.controller()))
    rig = open_rig("booth-sim", simulation={"scale": 0.02})
    rig.light, rig.conveyor = controller, StepperConveyor(controller, ConveyorSettings(**conveyor))
    try:
        with open_station(rig, tmp_path) as station:
            page.goto(station.url)
            read(page, "P1")
            until(lambda: board.tell()["belt"] > 200, page)
            page.click("#stop")
            expect(page.locator("#asked")).to_contain_text("P1 has not reached the booth")
            steps = board.at_rest()["belt"]
            assert steps < 1_000_000 and board.at_rest()["belt"] == steps
    finally:
        board.close()


def test_the_command_takes_settings_and_a_list(page, tmp_path):
    (tmp_path / "ids.txt").write_text("P1\nP2\n")
    options = ["--set", "simulation.scale=0.02", "--list", tmp_path / "ids.txt", "--no-browser", "-o", tmp_path / "day"]
    command = [sys.executable, "-m", "phytoscan.app", "station", "--rig", "booth-sim", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().split()[1])
            read(page, "4006381333931")
            expect(page.locator("#asked")).to_contain_text("4006381333931 is not on the list")
            click(page, "Scan it as 4006381333931")
            expect_count(page, 1)
        finally:
            process.terminate()
            process.stdout.read()
    assert process.returncode == 0
    assert max(read_capture(next(tmp_path.glob("day/captures/*"))).calibration.cameras[0].size) < 50


def test_another_sites_page_cannot_drive_or_read_the_station(station, page, tmp_path):
    assert station.server_address[0] == "127.0.0.1"
    with Viewer("<p>another site") as other:
        page.goto(other.url)
        attempts = """async url => (await Promise.allSettled([
            fetch(url + "state"), fetch(url + "scan", {method: "POST", mode: "no-cors", body: '{"plant": "x"}'}),
            fetch(url + "scan", {method: "POST", headers: {"X-Token": "guess"}, body: '{"plant": "x"}'}),
        ])).map(attempt => attempt.status)"""
        assert page.evaluate(attempts, station.url) == ["rejected"] * 3

    def ask(path, method="GET", **headers):
        connection = http.client.HTTPConnection(*station.server_address)
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read()

    assert ask("/state", Host="rebound.example")[0] == ask("/results/plants/a/edit", "POST")[0] == 403
    assert (tmp_path / "station/queue.json").exists() and ask("/results/../station/queue.json")[0] == 404
    state = json.loads(ask("/state")[1])
    assert (state["message"], state["queue"]) == ("Ready.", [])
