import re
import shutil
import xml.etree.ElementTree as ElementTree
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from phytoscan.app.batch import labelling
from phytoscan.app.batch.corrections import correct
from phytoscan.app.batch.run_scans import run
from phytoscan.app.experiments.following import read_series
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from tests.app.batch_captures import rows, tables
from tests.traits.tracking.growing_plants import as_scanned, grown, numbers_of

RATES = {"a": 6.0, "b": 7.0, "c": 9.0, "d": 11.0}
LIGHT = {"a": "sun", "b": "sun", "c": "<shade>", "d": "<shade>"}
DAYS = (0, 1, 2, 4)


def truth(plant, day):
    """The lowest leaf of the first plant has fallen by the last day."""
    return grown(day, list(RATES).index(plant), RATES[plant], without=(1,) if (plant, day) == ("a", 4) else ())


def write_sheet(folder, scans):
    lines = [f"scans/{plant}{day}.ply,{plant},{day},{LIGHT[plant]}" for plant, day in scans]
    (folder / "design.csv").write_text("\n".join(["file,plant,day,treatment", *lines]))
    return folder / "design.csv"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("experiment"), np.random.default_rng(0)
    scans = [(plant, day) for plant in RATES for day in DAYS]
    for plant, day in scans:
        write_cloud(folder / f"scans/{plant}{day}.ply", as_scanned(truth(plant, day), rng))
    assert not run(None, folder / "out", design=write_sheet(folder, scans), jobs=1).failed
    return folder


@pytest.fixture
def experiment(finished, tmp_path):
    """A copy to change."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path


def folder_of(out, plant, day):
    return out / next(r["folder"] for r in rows(out / "status.csv") if (r["plant"], r["day"]) == (plant, str(day)))


def test_blades_and_leaves_keep_their_numbers_and_points_their_order(finished):
    for plant in RATES:
        blades = {}
        for day in DAYS:
            cloud, true = read_cloud(folder_of(finished / "out", plant, day) / "cloud.ply"), truth(plant, day)
            assert np.array_equal(cloud.xyz, read_cloud(finished / f"scans/{plant}{day}.ply").xyz)
            assert all(rank == found for rank, found in numbers_of(true.blade, cloud.instance).items())
            assert all(blades.setdefault(n, found) == found for n, found in numbers_of(true.blade, cloud.blade).items())
    areas = [
        r for r in rows(finished / "out/traits.csv") if (r["plant"], r["day"], r["trait"]) == ("a", "4", "leaf_area")
    ]
    assert [(row["rank"], row["treatment"]) for row in areas] == [(rank, "sun") for rank in "2345"]


def test_a_plants_days_are_read_in_one_frame(finished):
    series = read_series(finished / "out", "b")
    assert [day for day, _ in series] == list(DAYS)
    centres = [cloud.xyz[cloud.instance == 1].mean(axis=0) for _, cloud in series]
    assert np.linalg.norm(np.diff(centres, axis=0), axis=1).max() < 4


def test_rates_means_and_the_day_each_leaf_appeared(finished):
    out = finished / "out"
    growth = rows(out / "growth.csv")
    assert list(growth[0]) == ["plant", "organ", "rank", "trait", "rate", "unit", "treatment"]
    heights = {row["plant"]: float(row["rate"]) for row in growth if row["trait"] == "height"}
    assert heights == pytest.approx(RATES, abs=0.15)
    areas = [r for r in rows(out / "traits.csv") if (r["plant"], r["rank"], r["trait"]) == ("a", "3", "leaf_area")]
    (rate,) = (r for r in growth if (r["plant"], r["rank"], r["trait"]) == ("a", "3", "leaf_area"))
    assert float(rate["rate"]) == pytest.approx(np.polyfit(DAYS, [float(r["value"]) for r in areas], 1)[0], abs=1e-3)
    assert rate["unit"] == "mm2/day"
    leaves = [(r["rank"], r["appeared"], r["last_day"]) for r in rows(out / "leaves.csv") if r["plant"] == "a"]
    assert leaves == [("1", "", "2"), ("2", "", "4"), ("3", "", "4"), ("4", "2", "4"), ("5", "4", "4")]

    (sun,) = (r for r in rows(out / "growth-means.csv") if (r["treatment"], r["trait"]) == ("sun", "height"))
    interval = stats.ttest_1samp([heights["a"], heights["b"]], 0).confidence_interval()
    assert [float(sun[name]) for name in ("low", "high", "plants")] == pytest.approx([*interval, 2], abs=0.01)
    (last,) = (
        r for r in rows(out / "means.csv") if (r["treatment"], r["day"], r["trait"]) == ("<shade>", "4", "height")
    )
    assert float(last["mean"]) == pytest.approx(110, abs=1)
    wide = rows(out / "scans.csv")
    assert len(wide) == 16 and float(wide[-1]["height"]) == pytest.approx(114, abs=1)


def test_the_dictionary_describes_every_trait_in_the_tables(finished):
    scales = {
        row["Variable ID"]: row["Scale"] for row in rows(finished / "out/dictionary.csv") if row["Method description"]
    }
    assert all(scales[row["trait"]] == row["unit"] for row in rows(finished / "out/traits.csv"))
    assert all(scales[f"{row['trait']}_rate"] == row["unit"] for row in rows(finished / "out/growth.csv"))


def test_the_mtg_has_each_leaf_on_its_internode_with_the_tables_values(finished):
    text = (folder_of(finished / "out", "a", 4) / "plant.mtg").read_text()
    header, *lines = (line.split("\t") for line in text.partition("MTG:\n")[2].splitlines())
    assert [line[:2] for line in lines[:4]] == [["/P1", ""], ["^/I2", ""], ["", "+L2"], ["^<I3", ""]]
    assert all(len(line) == len(header) for line in lines) and all(f"\n{name}\tREAL\n" in text for name in header[2:])
    table = {
        (r["rank"], r["trait"]): r["value"]
        for r in rows(finished / "out/traits.csv")
        if (r["plant"], r["day"]) == ("a", "4")
    }
    assert lines[2][header.index("leaf_area")] == table["2", "leaf_area"]
    assert lines[3][header.index("internode_length")] == table["3", "internode_length"]


def chart_points(svg):
    """Each marked point of the first chart, in the units that its axes' ticks give."""
    first = svg[svg.index("<g font-family") :]
    chart = ElementTree.fromstring(first[: re.search(r"</g>\s*</g>\s*</(g|svg)>", first).start(1) - 2])
    ticks = [(text.get("text-anchor"), text.attrib, float(text.text)) for text in chart.findall("text[@class='tick']")]
    x = np.polyfit(
        *zip(*((float(at["x"]), value) for anchor, at, value in ticks if anchor == "middle"), strict=True), 1
    )
    y = np.polyfit(
        *zip(*((float(at["y"]) - 4, value) for anchor, at, value in ticks if anchor == "end"), strict=True), 1
    )
    return [(np.polyval(x, float(dot.get("cx"))), np.polyval(y, float(dot.get("cy")))) for dot in chart.iter("circle")]


def test_the_curves_can_be_read_off_their_axes(finished):
    out = finished / "out"
    expected = [(day, 70 + rate * day) for rate in (6.5, 10) for day in DAYS]
    for name in ("growth.svg", "growth.html"):
        assert np.array(chart_points((out / name).read_text())) == pytest.approx(np.array(expected), abs=1)
    assert "<shade>" in "".join(ElementTree.parse(out / "growth.svg").getroot().itertext())
    assert (
        "leaf 5" in (out / "growth/a.html").read_text() and 'href="growth/a.html"' in (out / "growth.html").read_text()
    )


def test_two_scans_of_a_day_are_both_drawn_and_times_sort_as_times(tmp_path):
    times = ["2026-05-01T23:00:00+09:00", "2026-05-01T20:00:00+00:00", "2026-05-03T14:00:00+00:00"]
    for index, time in enumerate(times):
        write_cloud(tmp_path / f"in/{index}.ply", replace(grown(index), meta={"plant": "p", "time": time}))
    run(tmp_path / "in", tmp_path / "out", jobs=1)
    assert [row["time"] for row in rows(tmp_path / "out/status.csv")] == times
    drawn = np.array(chart_points((tmp_path / "out/growth/p.html").read_text()))
    assert drawn[:, 0] == pytest.approx([0, 0.25, 2], abs=0.01) and drawn[:, 1] == pytest.approx([70, 76, 82], abs=1)
    run(tmp_path / "in/0.ply", tmp_path / "out", soil=-5)
    assert (tmp_path / "out/growth/p.html").read_text().count('class="doubt" r="4"') >= 2 * 3


def test_adding_a_day_labels_only_the_new_clouds(tmp_path, monkeypatch):
    labelled, segment = [], labelling.segment
    monkeypatch.setattr(
        labelling, "segment", lambda cloud, *a, **k: labelled.append(len(cloud)) or segment(cloud, *a, **k)
    )
    clouds = [replace(grown(day), label=None, instance=None, blade=None) for day in range(3)]
    for day, cloud in enumerate(clouds):
        write_cloud(tmp_path / f"scans/a{day}.ply", cloud)
    for days in (2, 3):
        labelled.clear()
        batch = run(None, tmp_path / "out", design=write_sheet(tmp_path, [("a", day) for day in range(days)]), jobs=1)
    assert (batch.processed, set(labelled)) == (1, {len(clouds[2])})
    run(None, tmp_path / "at-once", design=tmp_path / "design.csv", jobs=1)
    assert tables(tmp_path / "out") == tables(tmp_path / "at-once")


def test_what_the_sheet_lacks_and_what_it_has_too_much_is_said_first(experiment, cli):
    write_cloud(experiment / "scans/stray.ply", grown(0))
    sheet = write_sheet(experiment, [*((plant, day) for plant in RATES for day in DAYS), ("a", 9)])
    sheet.write_text(sheet.read_text().replace("sun", "lamp"))
    lines = cli("run", experiment / "scans", "--design", sheet, "-o", experiment / "out").out.splitlines()
    assert "no row for 1 of the scans" in lines[0] and "stray.ply" in lines[0]
    assert "no scan for 1 of its rows: line 18 (a9.ply)" in lines[1]
    assert "16 of 17 scans are up to date" in lines[2]
    assert {row["treatment"] for row in rows(experiment / "out/growth.csv")} == {"lamp", "<shade>"}
    before = tables(experiment / "out")
    assert run(experiment / "scans", experiment / "out").processed == 0
    assert tables(experiment / "out") == before


def test_neighbouring_days_flag_a_plant_that_shrinks_and_a_leaf_that_vanishes(experiment):
    out, design = experiment / "out", experiment / "design.csv"
    write_cloud(experiment / "scans/b1.ply", grown(1, 1, RATES["b"], without=(2,)))
    whole = truth("d", 2)
    write_cloud(experiment / "scans/d2.ply", whole.select(whole.xyz[:, 2] > 30))
    assert run(None, out, design=design, jobs=1).processed == 2
    status = {(row["plant"], row["day"]): row["message"] for row in rows(out / "status.csv")}
    assert len(status) == 16
    assert [scan for scan, message in status.items() if "leaf_missing" in message] == [("b", "1")]
    assert [(r["plant"], r["day"], r["trait"]) for r in rows(out / "traits.csv") if "shrank" in r["flag"]] == [
        ("d", "2", "height")
    ]
    assert "lacks leaf 2" in (folder_of(out, "b", 1) / "report.html").read_text()


def test_edited_leaf_numbers_stand_against_tracking(experiment):
    out = experiment / "out"
    folder = folder_of(out, "b", 2)
    ranks = read_cloud(folder / "cloud.ply").instance
    areas = [
        r["value"] for r in rows(out / "traits.csv") if (r["plant"], r["day"], r["trait"]) == ("b", "2", "leaf_area")
    ]
    swapped = np.array([0, 2, 1, 3, 4])[ranks]
    assert correct(folder, instance=swapped).edited == ["instance"]
    run(None, out, design=experiment / "design.csv", kind="tobacco", jobs=1)
    assert np.array_equal(read_cloud(folder / "cloud.ply").instance, swapped)
    now = [r for r in rows(out / "traits.csv") if (r["plant"], r["day"], r["trait"]) == ("b", "2", "leaf_area")]
    assert [float(row["value"]) for row in now[:2]] == pytest.approx([float(areas[1]), float(areas[0])], rel=0.02)
    assert all("edited" in row["flag"] for row in now)
