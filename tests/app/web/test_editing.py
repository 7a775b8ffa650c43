"""Correcting a plant in the browser."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phytoscan.app.batch.corrections import correct
from phytoscan.app.batch.results import read_result
from phytoscan.app.batch.run_scans import run
from phytoscan.app.capturing.import_views import import_views
from phytoscan.app.web.edits import Edit, Outline, edit_leaves
from phytoscan.app.web.viewer import open_viewer
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE, STICK
from phytoscan.core.formats.clouds.dispatch import read_cloud
from tests.app.batch_captures import rows, tables
from tests.app.web.plants import LEAVES, TALL, blade_centre, on_screen, tall_result, touch

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def plant(page, tmp_path):
    """The folder of a result whose page is open."""
    folder = tall_result(tmp_path)
    with open_viewer(folder / "cloud.ply") as viewer:
        page.goto(viewer.url)
        yield folder


def saving(page, action):
    """Do what sends an edit, and wait until the page shows its outcome."""
    with page.expect_response("**/edit"):
        action()
    expect(page.locator("#tools")).to_have_attribute("aria-busy", "false")
    assert "up to date" in page.inner_text("#hint"), page.inner_text("#hint")


def value(folder, trait, rank=""):
    """As the batch's table has it."""
    (row,) = [
        row for row in rows(folder.parents[1] / "traits.csv") if (row["trait"], row["rank"]) == (trait, str(rank))
    ]
    return float(row["value"])


def number_of(folder, true_rank):
    """The number that most of a true leaf's blade has in the saved cloud."""
    blade = (TALL.cloud.instance == true_rank) & (TALL.cloud.label == FOLIAGE)
    return np.median(read_cloud(folder / "cloud.ply").instance[blade])


def loop(centre, radius):
    turn = np.linspace(0, 2 * np.pi, 13)
    return centre + radius * np.column_stack([np.cos(turn), np.sin(turn)])


def look_along_the_side(page, rank):
    """Turn the plant so that this leaf points to the right."""
    x, y, _ = TALL.directions[rank - 1]
    page.evaluate("turn => Object.assign(viewer.view, {turn}).redraw()", np.arctan2(y, x))


def test_merge_split_delete_and_renumber_with_undo(page, plant):
    before, area = tables(plant.parents[1]), value(plant, "leaf_area", 5)
    expect(page.locator("#undo")).to_be_disabled()

    page.click("#numbers [data-leaf='6']")
    page.click("#merge")
    saving(page, lambda: page.click("#ranks [data-leaf='5']"))
    assert page.locator("#ranks [data-leaf]").count() == value(plant, "leaf_count") == LEAVES - 1
    assert value(plant, "leaf_area", 5) == pytest.approx(2 * area, rel=0.1)
    assert [number_of(plant, rank) for rank in (4, 5, 6, 7, 14)] == [4, 5, 5, 6, 13]
    assert "corrected" in page.inner_text("#status")

    page.click("#ranks [data-leaf='5']")
    page.tap("#split")
    look_along_the_side(page, 6)
    node, tip = on_screen(page, blade_centre(6, 0)), on_screen(page, blade_centre(6, 115))
    outline = [node + np.array([0, 14]), tip + np.array([8, 20]), tip + np.array([8, -20]), node - np.array([0, 14])]
    saving(page, lambda: touch(page, outline))
    assert [number_of(plant, rank) for rank in (5, 6, 7, 14)] == [5, 6, 7, 14]
    assert value(plant, "leaf_area", 6) == pytest.approx(area, rel=0.1)

    page.click("#ranks [data-leaf='2']")
    saving(page, lambda: page.select_option("#renumber", "4"))
    assert [number_of(plant, rank) for rank in (1, 2, 3, 4, 5)] == [1, 4, 2, 3, 5]
    assert value(plant, "node_height", 4) < value(plant, "node_height", 2)

    page.click("#ranks [data-leaf='1']")
    saving(page, lambda: page.click("#delete"))
    assert (number_of(plant, 1), number_of(plant, 14), value(plant, "leaf_count")) == (0, 13, 13)

    saving(page, lambda: page.keyboard.press("Control+z"))
    saving(page, lambda: page.click("#redo"))
    assert value(plant, "leaf_count") == 13
    page.reload()
    for _ in range(4):
        saving(page, lambda: page.click("#undo"))
    expect(page.locator("#undo")).to_be_disabled()
    assert tables(plant.parents[1]) == before and not read_result(plant).edited


def test_a_region_is_narrowed_and_relabelled_and_the_soil_is_set(page, plant):
    height, area = value(plant, "height"), value(plant, "total_leaf_area")
    for rank in (13, 14):  # The second outline, from another side, leaves out what lay behind the blade.
        look_along_the_side(page, rank)
        page.click("#region")
        touch(page, loop(on_screen(page, blade_centre(14)), 34))
    marked = page.evaluate("viewer.marked.reduce((sum, one) => sum + one, 0)")
    saving(page, lambda: page.select_option("#relabel", label="stick"))
    changed = read_cloud(plant / "cloud.ply").label == STICK
    assert changed.sum() == pytest.approx(marked, rel=0.05) and set(TALL.cloud.instance[changed]) == {14}
    assert value(plant, "total_leaf_area") == pytest.approx(area * 13 / 14, rel=0.02)
    saving(page, lambda: page.click("#undo"))

    page.click("#soil")
    saving(page, lambda: page.mouse.click(*on_screen(page, (0, 0, 20))))
    assert value(plant, "height") == pytest.approx(height - 20, abs=3)
    page.click("#soil")
    page.fill("#soil-level", "-30")
    saving(page, lambda: page.keyboard.press("Enter"))
    assert value(plant, "height") == pytest.approx(height + 30, abs=1)
    assert page.inner_text("#traits [data-trait=height]").startswith(f"{value(plant, 'height'):.0f} mm")


def test_an_edit_that_cannot_be_made_changes_nothing_and_says_why(page, plant):
    before = tables(plant.parents[1])
    page.click("#soil")
    page.fill("#soil-level", "9000")
    page.keyboard.press("Enter")
    expect(page.locator("#hint.refused")).to_contain_text("soil")
    page.click("#ranks [data-leaf='3']")
    page.click("#split")
    touch(page, loop(on_screen(page, (0, 0, 400)), 20))
    expect(page.locator("#hint.refused")).to_contain_text("No point lies there")
    assert tables(plant.parents[1]) == before

    correct(plant, soil=5)
    page.click("#delete")
    expect(page.locator("#hint.refused")).to_contain_text("has changed since")
    assert value(plant, "leaf_count") == LEAVES


def test_the_real_tomatos_leaves_are_corrected_and_stay_so_after_a_rerun(page, real_data, tmp_path):
    data, output = real_data("maxi-marvin-tomato"), tmp_path / "results"
    capture = import_views(data / "camera_poses", tmp_path / "tomato", data / "images", data / "annotations")
    settings = {"voxel": 2, "bounds": (0, 0, 0, 400, 400, 700), "model": "tomato", "jobs": 1}
    run(capture.folder, output, **settings)
    folder = next(output.glob("plants/*"))
    leaves, areas = value(folder, "leaf_count"), [value(folder, "leaf_area", rank) for rank in (2, 3)]
    with open_viewer(output) as viewer:
        page.goto(viewer.url)
        page.click(".card")
        before = tables(output)
        page.click("#ranks [data-leaf='1']")
        saving(page, lambda: page.click("#delete"))
        saving(page, lambda: page.click("#undo"))
        assert tables(output) == before
        page.click("#ranks [data-leaf='2']")
        page.click("#merge")
        saving(page, lambda: page.click("#ranks [data-leaf='3']"))
        assert page.locator("#overlay-7 circle").count() == leaves - 1
        page.locator("#views figure").nth(7).click()
        page.wait_for_function("document.querySelector('.large img').naturalHeight === 1920")
    (output / "traits.csv").unlink()
    run(capture.folder, output, soil=70, **settings)
    assert value(folder, "leaf_count") == leaves - 1
    assert value(folder, "leaf_area", 2) == pytest.approx(sum(areas), rel=0.05)


@given(st.lists(st.integers(-1, 9), min_size=1), st.sampled_from(["merge", "delete", "renumber"]), st.data())
def test_an_edit_keeps_the_other_leaves_whole_and_in_order(numbers, action, data):
    before = np.array([*numbers, 3, 7])
    leaf, to = data.draw(st.permutations(sorted(set(before[before > 0].tolist()))))[:2]
    cloud = Cloud(np.zeros((len(before), 3)), label=np.full(len(before), FOLIAGE), instance=before)
    after = edit_leaves(cloud, Edit(action=action, leaf=leaf, to=to), None).arrays["instance"]
    others = before != leaf
    assert (np.sign(before[others, None] - before[others]) == np.sign(after[others, None] - after[others])).all()
    assert (after[before <= 0] == before[before <= 0]).all()
    assert set(after[~others]) == {{"merge": after[before == to][0], "delete": 0, "renumber": to}[action]}
    assert (to in after[others]) <= (action != "renumber")


@given(st.floats(-300, 300), st.floats(-300, 300))
def test_an_outline_holds_the_points_within_it_at_any_depth(x, z):
    outline = Outline(
        screen_from_world=[[2, 0, 0, 100], [0, 0, -2, 100]], pixels=[(20, 20), (180, 20), (180, 140), (20, 140)]
    )
    inside_by = min(40 - abs(x), 30 - abs(z - 10))
    if abs(inside_by) > 1:
        assert outline.holds(np.array([[x, -1000, z], [x, 1000, z]])).tolist() == [inside_by > 0] * 2
