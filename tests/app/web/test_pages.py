"""The reports, the viewer and a calibration's page, as a scientist reads them."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from phytoscan.app.batch.results import Result, plant_folder, read_result, read_rows
from phytoscan.app.batch.run_scans import run
from phytoscan.app.calibrating.saving import save_result
from phytoscan.app.web.report import write_batch_report, write_plant_report
from phytoscan.app.web.viewer import Viewer, view_page
from phytoscan.calibration.projector import solve_projector
from phytoscan.calibration.steps import as_step, as_table_step
from phytoscan.calibration.turntable import solve_turntable
from phytoscan.calibration.verdict import Finding
from phytoscan.core.capture import read_capture
from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import write_cloud
from phytoscan.traits.flags import FLAGS
from tests.app.batch_captures import make_capture
from tests.app.web.plants import LEAVES, TALL, blade_centre, drawn, on_screen, tall_result, touch
from tests.calibration import test_projector_solver as projector
from tests.calibration import test_turntable_solver as table

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    return tall_result(tmp_path_factory.mktemp("tall"))


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    """Three scans of one plant, of which the two of one day sort wrongly as text, an empty booth and a broken scan."""
    folder = tmp_path_factory.mktemp("week")
    for seed, time in enumerate(
        ["2026-05-01T09:00:00+00:00", "2026-05-08T10:00:00+02:00", "2026-05-08T09:00:00-04:00"]
    ):
        make_capture(folder / f"in/{seed}", HOSTILE, seed, time)
    make_capture(folder / "in/empty", "empty", None)
    broken = make_capture(folder / "in/broken", "broken")
    (broken.folder / broken.frames[3].file).write_bytes(b"")
    run(folder / "in", folder / "out", model="tomato", jobs=1, voxel=3)
    return folder


def picture(page, colouring):
    page.select_option("#colouring", colouring)
    found = drawn(page)
    assert found["area"] > 3000
    return found["sum"]


def test_the_report_opens_offline_with_doubtful_plants_first(page, week):
    page.goto((week / "out/report.html").as_uri())
    assert page.locator(".card .badge").all_text_contents()[:2] == ["failed", "empty"]
    page.locator(".card", has_text=HOSTILE).first.click()
    assert page.inner_text("h1") == HOSTILE
    assert len({picture(page, colouring) for colouring in ("colour", "leaf", "class")}) == 3
    assert {"leaf blades", "stem and stalks"} <= set(page.locator("#legend div").all_inner_texts())
    assert "other" not in page.inner_text("#legend")
    assert page.locator("#tools").count() == 0
    assert "flagged as" not in page.inner_text("main")


def test_the_stem_nodes_and_leaves_lie_on_the_plant_in_the_photographs(page, week):
    folder = next(folder for folder in week.glob("out/plants/*") if read_result(folder).capture.endswith("1"))
    capture, leaves = read_capture(week / "in/1"), read_result(folder).headline["leaf_count"][0]
    page.goto((folder / "report.html").as_uri())
    assert page.locator("#views svg").count() == 15
    for index in (2, 7, 11):
        view, image = page.locator(f"#overlay-{index}"), capture.load(capture.select("colour")[index])
        assert view.locator("circle").count() == leaves
        assert view.locator("svg").bounding_box() == page.locator("#views img").nth(index).bounding_box()
        text = " ".join(view.locator("polyline.halo").evaluate_all("lines => lines.map(l => l.getAttribute('points'))"))
        x, y = np.array(re.findall(r"(\S+),(\S+)", text), float).T.astype(int)
        seen = (x >= 0) & (x < image.shape[1]) & (y >= 0) & (y < image.shape[0])
        is_plant = cv2.erode(image[..., 2], np.ones((5, 5))) < 0.7 * np.median(image[..., 2])
        assert is_plant.mean() < 0.35 and is_plant[y[seen], x[seen]].mean() > 0.85
    page.locator("#ranks [data-leaf]").last.click()
    assert page.locator("#views g.picked").count() == 15
    page.locator("#views figure").nth(7).click()
    assert page.locator(".large img").bounding_box()["height"] > 600
    page.keyboard.press("Escape")
    page.uncheck("#show-overlays")
    expect(page.locator("#overlay-7 svg")).to_be_hidden()


def test_charts_over_time_have_axes_and_every_scan_in_order(page, week):
    page.goto((week / "out/report.html").as_uri())
    page.get_by_role("link", name="growth over time").click()
    page.locator("a[href^='growth/']").first.click()
    chart = page.locator("svg[aria-label*='(mm)' i][aria-label*='height' i]").first
    days, heights = np.array(
        chart.locator("circle").evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
    ).T
    assert len(days) == 3 and (np.diff(days) > 0).all() and (np.diff(heights) < 0).all()
    assert chart.locator(".tick").count() >= 6


def test_an_outdated_result_is_marked_on_its_card_its_page_and_its_chart(page, week):
    run(week / "in/0", week / "out", model="tomato", jobs=1, voxel=4)
    page.goto((week / "out/report.html").as_uri())
    outdated = page.locator(".card", has_text="than the latest run")
    assert page.locator(".card", has_text=HOSTILE).count() == 3
    outdated.filter(has_text="05-08").first.click()
    assert "flagged" in page.inner_text("#status") and "than the latest run" in page.inner_text("#status")
    page.goto(next(week.glob("out/growth/*.html")).as_uri())
    marks = page.locator("svg[aria-label*='height' i]").first.locator("circle.doubt title").all_text_contents()
    assert sum("outdated" in mark for mark in marks) == 2


def test_leaves_and_rows_show_each_other_on_one_laptop_screen(page, tall):
    page.goto((tall / "report.html").as_uri())
    whole = picture(page, "leaf")
    numbers, rows = page.locator("#numbers button"), page.locator("#ranks [data-leaf]")
    assert numbers.all_inner_texts() == [str(rank) for rank in range(1, LEAVES + 1)]
    colours = numbers.evaluate_all("all => all.map(node => node.style.borderColor)")
    assert len(set(colours)) == LEAVES
    assert rows.locator(".swatch").evaluate_all("all => all.map(node => node.style.background)") == colours[::-1]
    for node in (page.locator("#stage"), rows.first, rows.last, numbers.first, numbers.last):
        expect(node).to_be_in_viewport(ratio=0.99)

    page.click("#ranks [data-leaf='13']")
    expect(page.locator("#numbers .picked")).to_have_text("13")
    assert drawn(page)["sum"] != whole
    page.tap("#numbers [data-leaf='1']")
    expect(page.locator("#ranks .picked")).to_have_attribute("data-leaf", "1")
    page.select_option("#colouring", "class")
    page.mouse.click(*on_screen(page, blade_centre(14)))
    expect(page.locator("#ranks .picked")).to_have_attribute("data-leaf", "14")
    page.locator("#stage").click(position={"x": 30, "y": 200})
    assert picture(page, "leaf") == whole


def test_touch_wheel_and_keys_zoom_and_pan_and_reset_undoes_them(page, tall):
    page.set_viewport_size({"width": 820, "height": 1100})
    page.goto((tall / "report.html").as_uri())
    home = drawn(page)
    x, y = on_screen(page, TALL.nodes[7])

    def ruler():
        return np.linalg.norm(on_screen(page, (0, 0, 100)) - on_screen(page, (0, 0, 0)))

    def reset(how=lambda: page.click("#reset")):
        assert drawn(page) != home
        how()
        assert drawn(page) == home

    size = ruler()
    touch(page, [(x - gap, y) for gap in (40, 60, 80)], [(x + gap, y) for gap in (40, 60, 80)])
    assert ruler() / size == pytest.approx(2, rel=0.02)
    assert on_screen(page, TALL.nodes[7]) == pytest.approx((x, y), abs=2)
    reset()
    touch(page, *([(x + side + shift, y) for shift in (0, 30, 60)] for side in (-40, 40)))
    assert drawn(page)["left"] - home["left"] == pytest.approx(60, abs=3)
    reset()
    touch(page, [(x + shift, y) for shift in (0, 40, 80, 120)])
    assert drawn(page)["sum"] != home["sum"] and ruler() == pytest.approx(size)
    reset()

    swipe = """([count, deltaY]) => { while (count--) $("stage").dispatchEvent(new WheelEvent("wheel", {deltaY})); }"""
    page.evaluate(swipe, [35, 2])
    assert 0.85 < ruler() / size < 0.95
    page.evaluate(swipe, [300, 100])
    assert ruler() / size == pytest.approx(0.5)
    reset()
    page.mouse.move(x, y)
    page.mouse.wheel(0, -100)
    page.wait_for_function("viewer.view.zoom > 1.1")
    reset()
    page.focus("#stage")
    for key in ("+", "Shift+ArrowRight", "ArrowUp"):
        page.keyboard.press(key)
        reset(lambda: page.keyboard.press("0"))


def test_a_million_points_turn_a_frames_worth_at_a_time_and_end_whole(page, tmp_path):
    xyz = np.random.default_rng(0).normal(size=(1_000_000, 3))
    write_cloud(tmp_path / "ball.ply", Cloud(100 * xyz / np.linalg.norm(xyz, axis=1, keepdims=True)))
    with Viewer(view_page(tmp_path / "ball.ply")) as viewer:
        page.goto(viewer.url)
        drawn(page)
        # A clock by which each point takes 0.1 microseconds stands in for the machine's.
        counts = page.evaluate("""async () => {
            const {view} = viewer, plot = view.plot, counts = [];
            let clock = 0;
            performance.now = () => clock;
            view.plot = (frame, first, last) => (clock += (last - first) / 1e4, plot.call(view, frame, first, last));
            for (let frame = 0; frame < 8; frame++) {
                view.rotate(5, 0);
                await new Promise(requestAnimationFrame);
                counts.push(view.shown.points);
            }
            return counts;
        }""")
        assert counts[-1] == pytest.approx(90_000, rel=0.05)
        drawn(page)
        assert page.evaluate("viewer.view.shown.points") == 1_000_000


def test_flags_are_sentences_with_advice_and_the_severe_come_first(page, tall, tmp_path):
    flags = {("internode_length", 3): "same_node", ("leaf_area", 3): "edited", ("leaf_count", None): "several_plants"}
    rows = [row._replace(flag=flags.get((row.trait, row.rank), "")) for row in read_rows(tall)]
    result = replace(read_result(tall), status="flagged", message="left_out:cam_07; left_out:cam_09; several_plants")
    write_plant_report(tmp_path, result, rows=rows)
    page.goto((tmp_path / "report.html").as_uri())
    notes = page.locator("#notes li").all_inner_texts()
    for note, code in zip(notes, ["several_plants", "same_node", "edited"], strict=True):
        assert FLAGS[code].sentence in note and FLAGS[code].advice.replace("`", "") in note
    assert page.inner_text("#ranks [data-leaf='3'] [data-trait=internode_length] sup") == notes[1].split()[1]
    severe, mild = page.locator("#status li").all_inner_texts()
    assert FLAGS["several_plants"].sentence in severe and "(cam_07, cam_09)" in mild


def test_five_hundred_plants_are_sorted_filtered_and_gone_through(page, tall, tmp_path):
    results = [
        Result(f"p{n}", f"P{n}", "2026-05-01T09:00", "", "", *(("ok", "") if n % 5 else ("flagged", "clipped")))
        for n in range(1, 501)
    ]
    results = [replace(r, headline={"height": [n * 7 % 500, "mm", ""]}) for n, r in enumerate(results, 1)]
    chosen = sorted(results[4::5], key=lambda result: -result.headline["height"][0])[:90]
    write_batch_report(tmp_path, results)
    for result in chosen[70:73]:
        write_plant_report(plant_folder(tmp_path, result.key), result, TALL.cloud)

    page.goto((tmp_path / "report.html").as_uri())
    for name, value in (("#status", "flagged"), ("#sort", "height"), ("#down", "1")):
        page.select_option(name, value)
    page.fill("#least", "50")
    assert page.locator(".card b").all_text_contents() == [result.plant for result in chosen]
    assert page.text_content(".card .sorted") == "height 495 mm"
    card = page.locator(f".card[data-key={chosen[70].key}]")
    card.click()
    page.select_option("#colouring", "leaf")
    page.go_back()
    expect(card).to_be_in_viewport()
    assert page.locator(".card").count() == 90

    card.click()
    page.click("#next")
    expect(page.locator("#place")).to_have_text("72 of 90")
    page.keyboard.press("n")
    expect(page.locator("#place")).to_have_text("73 of 90")
    assert page.inner_text("h1") == chosen[72].plant and page.input_value("#colouring") == "leaf"
    page.click("#all")
    expect(page.locator(f".card[data-key={chosen[72].key}]")).to_be_in_viewport()
    page.fill("#find", "p355")
    assert page.locator(".card b").all_text_contents() == ["P355"]


def test_the_viewer_shows_cameras_and_each_views_colours(page, week):
    with Viewer(view_page(week / "in/0")) as viewer:
        page.goto(viewer.url)
        assert len({picture(page, "view cam_03"), picture(page, "view cam_07"), picture(page, "colour")}) == 3
        close = drawn(page)["area"]
        page.check("#show-cameras")
        assert 0 < drawn(page)["area"] < close / 4


def test_view_writes_a_page_for_a_bare_cloud_an_empty_one_or_a_result(page, cli, tall, tmp_path):
    (tmp_path / "bare.xyz").write_text("1 0 0\n5 0 9\n")
    (tmp_path / "empty.xyz").write_text("x y z\n")
    for source, clouds, leaves in [(tmp_path / "bare.xyz", 1, 0), (tmp_path / "empty.xyz", 0, 0), (tall, 1, LEAVES)]:
        assert cli("view", source, "-o", tmp_path / "page.html").code == 0
        page.goto((tmp_path / "page.html").as_uri())
        assert (page.locator("#cloud").count(), page.locator("#ranks [data-leaf]").count()) == (clouds, leaves)


@pytest.mark.parametrize("output", ["v.ply", "./v.json", "."])
def test_view_replaces_none_of_its_inputs(cli, tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    write_cloud("v.ply", Cloud(np.ones((3, 3))))
    (tmp_path / "v.json").write_text('{"points": 3}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli("view", "v.ply", "-o", output)
    assert outcome.code == 1 and outcome.err.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_calibrations_page_says_what_was_written_and_what_comes_next(page, tmp_path):
    def outcome(name="rig.html"):
        page.goto((tmp_path / name).as_uri())
        return page.inner_text("#verdict"), *page.locator("#outcome td").all_inner_texts()

    file, advice = tmp_path / "rig.json", Finding("good", "Use a ramp to measure the response.")
    optics = solve_projector(projector.BOARD, projector.lit_poses(projector.ten_poses()), 0.0, None)
    optics = save_result(as_step(optics.with_findings(advice), "projector"), file, "poses")
    verdict, written, rig, next_step = outcome()
    assert (verdict, written) == ("incomplete", "rig.json was written.")
    assert "cannot scan" in rig and "phytoscan calibrate turntable" in next_step
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d", page.inner_text("time"))
    assert page.locator("#figures tr", has_text="held-out").locator("td").all_inner_texts()[2:] == [
        "1.000 px",
        "5.000 px",
    ]

    turned = solve_turntable(table.BOARD, table.turned()[1], table.OPTICS)
    save_result(as_table_step(turned, optics.calibration), file, "stops")
    assert outcome()[:3] == ("good", "rig.json was written.", "The rig can scan now.")
    steps = page.locator(".step").all_inner_texts()
    assert steps[0].startswith("Camera and projector") and advice.text in steps[0] and steps[1].startswith("Table")

    with pytest.raises(InputError):
        save_result(turned.with_findings(Finding("refused", "The table slips.")), file, "stops")
    verdict, written, rig, _ = outcome("rig.refused.html")
    assert verdict == "refused" and "was not written" in written and "cannot scan" in rig
    assert "The table slips." in page.inner_text("main")
