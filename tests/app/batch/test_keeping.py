"""What a run must never lose: good results, corrections, and the user's own files."""

import errno
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from phytoscan.app.batch import plant as pipeline
from phytoscan.app.batch import staging
from phytoscan.app.batch.corrections import correct, drop_corrections
from phytoscan.app.batch.results import read_result
from phytoscan.app.batch.run_scans import run
from phytoscan.core.crops import FOLIAGE, STICK
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from tests.app.batch_captures import edit_manifest, make_capture, rows, tables
from tests.traits.tracking.growing_plants import grown


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for seed, plant in enumerate("ab"):
        make_capture(folder / "in" / plant, plant, seed)
    assert not run(folder / "in", folder / "out", jobs=1).failed
    return folder


@pytest.fixture
def batch(finished, tmp_path):
    """Two captures in `in`, and their results in `out`."""
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def clouds(tmp_path):
    """Two labelled clouds in `in`, 70 and 82 mm high."""
    for day, plant in ((0, "a"), (2, "b")):
        write_cloud(tmp_path / f"in/{plant}.ply", grown(day))
    return tmp_path


def folder_of(out, plant):
    return out / next(row["folder"] for row in rows(out / "status.csv") if row["plant"] == plant)


def values(out, trait):
    return {row["plant"]: float(row["value"]) for row in rows(out / "traits.csv") if row["trait"] == trait}


def assert_all_agree(out):
    for row in rows(out / "status.csv"):
        result = read_result(out / row["folder"])
        assert result.status == row["status"] and (out / row["folder"] / "cloud.ply").exists()
        assert result.headline["height"][0] == values(out, "height")[row["plant"]]
        assert f"badge {row['status']}" in (out / row["folder"] / "report.html").read_text()


def calibration_of(capture, path, change):
    calibration = json.loads((capture / "capture.json").read_text())["calibration"]
    change(calibration)
    path.write_text(json.dumps(calibration))
    return path


def resized(calibration):
    for camera in calibration["cameras"]:
        camera["size"] = [640, 480]


def test_a_wrong_calibration_or_volume_costs_no_result(batch, cli):
    out, good = batch / "out", tables(batch / "out")
    heights, cloud = values(out, "height"), (folder_of(out, "a") / "cloud.ply").read_bytes()
    wrong = calibration_of(batch / "in/a", batch / "wrong.json", resized)
    for options, cause in ((["--calibration", wrong], "640"), (["--bounds", 0, 0, 900, 50, 50, 950], "no plant")):
        outcome = cli("run", batch / "in", *options, "--jobs", 1, "-o", out)
        assert outcome.code == 1 and cause in outcome.err
        assert values(out, "height") == heights and (folder_of(out, "a") / "cloud.ply").read_bytes() == cloud
        assert all("not_redone" in row["message"] and cause in row["message"] for row in rows(out / "status.csv"))
        assert_all_agree(out)
    assert run(batch / "in", out).processed == 0
    assert tables(out) == good


@pytest.mark.parametrize("step", ["read_cloud", "write_cloud", "write_plant_report"])
def test_ctrl_c_during_a_redo_leaves_old_and_new_results_whole(clouds, monkeypatch, step):
    out, original = clouds / "out", getattr(pipeline, step)
    run(clouds / "in", out, jobs=1)
    calls = []

    def interrupt_the_second(*arguments, **options):
        calls.append(original(*arguments, **options))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(pipeline, step, interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        run(clouds / "in", out, soil=10, kind="tobacco", jobs=1)
    assert values(out, "height") == pytest.approx({"a": 60, "b": 82}, abs=0.5)
    assert ["outdated" in row["message"] for row in rows(out / "status.csv")] == [False, True]
    assert_all_agree(out)
    assert run(clouds / "in", out, soil=10, kind="tobacco", jobs=1).processed == 1


def test_a_kill_between_two_files_of_a_result_is_finished_by_the_next_run(clouds, monkeypatch):
    out, move = clouds / "out", Path.replace
    run(clouds / "in", out, jobs=1)

    def die_at_the_traits(path, target):
        if path.name == "traits.json":
            raise SystemExit
        return move(path, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", die_at_the_traits)
        run(clouds / "in", out, soil=10, jobs=1)
    assert run(clouds / "in", out, soil=10, jobs=1).processed == 0
    assert values(out, "height") == pytest.approx({"a": 60, "b": 72}, abs=0.5)
    assert_all_agree(out)


def test_the_users_own_files_stay(clouds, cli):
    out = clouds / "mine"
    out.mkdir()
    (out / "traits.csv").write_text("plant,organ,rank,trait,value,unit,flag\r\nmine,plant,,height,5,mm,\r\n")
    outcome = cli("run", clouds / "in", "-o", out)
    assert outcome.code == 1 and "traits.csv" in outcome.err and [path.name for path in out.iterdir()] == ["traits.csv"]
    (out / "traits.csv").rename(out / "dictionary.csv")
    run(clouds / "in", out, jobs=1)
    notes = folder_of(out, "a") / "notes.txt"
    notes.write_text("wilted")
    with (out / "traits.csv").open("a") as table:
        table.write("my,own,row\n")
    run(clouds / "in", out, soil=10, jobs=1)
    assert notes.read_text() == "wilted" and "mine" in (out / "dictionary.csv").read_text()
    assert "my,own,row" in next(out.glob("traits.edited-*.csv")).read_text()
    with pytest.raises(InputError, match="one of the results"):
        run(notes.with_name("cloud.ply"), out)


def test_a_table_that_is_open_in_excel_stops_nothing(clouds, monkeypatch):
    out, move = clouds / "out", Path.replace
    run(clouds / "in/a.ply", out)

    def refuse(path, target):
        if target == out / "traits.csv":
            raise PermissionError(errno.EACCES, "it is being used by another process")
        return move(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        assert [result.is_measured for result in run(clouds / "in", out, jobs=1).results] == [True, True]
    assert {row["plant"] for row in rows(out / "traits.new.csv")} == {"a", "b"}
    assert run(clouds / "in", out).processed == 0
    assert list(values(out, "height")) == ["a", "b"] and [path.name for path in out.glob("traits*")] == ["traits.csv"]


def middle(cloud):
    return np.median(cloud.xyz[cloud.label == FOLIAGE, 0])


def half_the_leaves_as_stick(path):
    cloud = read_cloud(path)
    label = np.where((cloud.label == FOLIAGE) & (cloud.xyz[:, 0] > middle(cloud)), STICK, cloud.label)
    write_cloud(path, replace(cloud, label=label, meta={}))  # Editors drop the header's comments.
    return label


def test_edited_classes_outlast_other_soil_models_and_voxels(batch):
    out, area = batch / "out", values(batch / "out", "total_leaf_area")
    folder = folder_of(out, "a")
    cut = middle(read_cloud(folder / "cloud.ply"))
    label = half_the_leaves_as_stick(folder / "cloud.ply")
    assert run(batch / "in/b", out).processed == 1
    edited = values(out, "total_leaf_area")["a"]
    assert 0.2 < edited / area["a"] < 0.8
    for options in ({"soil": 60}, {"model": "tomato"}, {"compact": True}, {}):
        (result,) = run(batch / "in/a", out, **options).results
        assert result.edited == ["label"] and np.array_equal(read_cloud(folder / "cloud.ply").label, label)
        assert values(out, "total_leaf_area")["a"] == pytest.approx(edited, rel=0.05)
    assert all("edited" in row["flag"] for row in rows(out / "traits.csv") if row["plant"] == "a")
    run(batch / "in/a", out, voxel=5)
    coarse = read_cloud(folder / "cloud.ply")
    assert len(coarse) != len(label) and not (coarse.label[coarse.xyz[:, 0] > cut + 10] == FOLIAGE).any()
    assert np.array_equal(read_cloud(next(folder.glob("cloud.edited-*.ply"))).label, label)
    assert drop_corrections(folder).edited == []
    assert values(out, "total_leaf_area")["a"] > 1.2 * edited


def test_a_plants_own_soil_lasts_and_a_bad_correction_changes_nothing(clouds):
    out = clouds / "out"
    run(clouds / "in", out, jobs=1)
    assert correct(folder_of(out, "a"), soil=20).edited == ["soil"]
    run(clouds / "in", out, soil=10, jobs=1)
    assert values(out, "height") == pytest.approx({"a": 50, "b": 72}, abs=0.5)
    before = tables(out)
    with pytest.raises(InputError, match="shape"):
        correct(folder_of(out, "a"), label=np.zeros(3))
    assert tables(out) == before


def test_corrections_follow_other_units_and_are_set_aside_for_another_cloud(clouds):
    out, source = clouds / "out", clouds / "in/a.ply"
    run(source, out)
    folder = folder_of(out, "a")
    label = half_the_leaves_as_stick(folder / "cloud.ply")
    assert run(source, out, units="cm").results[0].edited == ["label"]
    assert np.array_equal(read_cloud(folder / "cloud.ply").label, label)
    write_cloud(source, grown(4))
    (result,) = run(source, out).results
    kept = result.message.partition("edits_dropped:")[2].partition(";")[0]
    assert result.edited == [] and np.array_equal(read_cloud(folder / kept).label, label)


def test_an_edit_made_while_its_plant_is_redone_is_not_overwritten(clouds, monkeypatch):
    out, finish = clouds / "out", staging.finish
    run(clouds / "in/a.ply", out)
    cloud, labels = folder_of(out, "a") / "cloud.ply", []
    with monkeypatch.context() as patch:
        patch.setattr(staging, "finish", lambda *a: labels.append(half_the_leaves_as_stick(cloud)) or finish(*a))
        assert run(clouds / "in/a.ply", out, soil=10).failed
    assert run(clouds / "in/a.ply", out, soil=10).results[0].edited == ["label"]
    assert np.array_equal(read_cloud(cloud).label, labels[0])


@pytest.mark.parametrize("change", ["voxel", "calibration"])
def test_results_made_otherwise_are_marked_everywhere(batch, change):
    out = batch / "out"
    other = calibration_of(
        batch / "in/a", batch / "rig.json", lambda c: c["cameras"][0]["distortion"].__setitem__(0, 1e-3)
    )
    run(batch / "in/a", out, **{change: {"voxel": 5, "calibration": other}[change]})
    assert ["outdated" in row["message"] for row in rows(out / "status.csv")] == [False, True]
    assert all(("outdated" in row["flag"]) == (row["plant"] == "b") for row in rows(out / "traits.csv"))
    assert ["than the latest run used" in (folder_of(out, p) / "report.html").read_text() for p in "ab"] == [
        False,
        True,
    ]
    run(batch / "in/b", out)
    assert ["outdated" in row["message"] for row in rows(out / "status.csv")] == [True, False]


def test_a_copy_of_a_capture_counts_once(batch):
    shutil.copytree(batch / "in/a", batch / "in/Copy of a")
    assert run(batch / "in", batch / "out").processed == 0
    assert run(batch / "in/Copy of a", batch / "out").processed == 0
    assert [row["plant"] for row in rows(batch / "out/status.csv")] == ["a", "b"]


def test_a_poor_calibration_is_flagged(batch):
    quality = {"rms_px": 3.0, "held_out_rms_px": 4.0, "verdict": "poor"}
    edit_manifest(batch / "in/a", lambda manifest: manifest["calibration"].update(quality=quality))
    (result,) = run(batch / "in/a", batch / "out").results
    assert result.status == "flagged" and "poor_calibration" in result.message


def test_a_compact_result_is_rebuilt_on_demand(batch):
    out, good = batch / "out", tables(batch / "out")
    cloud = folder_of(out, "a") / "cloud.ply"
    whole = cloud.read_bytes()
    run(batch / "in", out, compact=True, jobs=1)
    assert cloud.stat().st_size < len(whole) / 4 and tables(out) == good
    assert run(batch / "in/a", out).processed == 1
    assert cloud.read_bytes() == whole and tables(out) == good


def test_a_released_folder_opens_and_keeps_its_corrections(real_data, tmp_path):
    released = real_data("../released/18bbe2f")
    for name in ("results", "booth-capture"):
        shutil.copytree(released / name, tmp_path / name, copy_function=shutil.copyfile)
    for folder in tmp_path.rglob("*/"):
        folder.chmod(0o755)
    out = tmp_path / "results"
    old, folder = rows(out / "traits.csv"), folder_of(out, "pot 1")
    write_cloud(tmp_path / "new.ply", grown(0))
    run(tmp_path / "new.ply", out)
    assert [{name: row[name] for name in old[0]} for row in rows(out / "traits.csv") if row["plant"] == "pot 1"] == old
    shutil.copytree(out, tmp_path / "untouched")
    assert run(tmp_path / "booth-capture", tmp_path / "untouched").results[0].edited == []
    cut = middle(read_cloud(folder / "cloud.ply"))
    half_the_leaves_as_stick(folder / "cloud.ply")
    (result,) = run(tmp_path / "booth-capture", out).results
    cloud = read_cloud(folder / "cloud.ply")
    assert (result.key, result.edited) == (folder.name, ["label"])
    assert not (cloud.label[cloud.xyz[:, 0] > cut + 20] == FOLIAGE).any()


def test_a_worker_ends_with_its_run_although_its_parent_id_stays_as_on_windows():
    the_run = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    code = f"from phytoscan.app.workers import _start_local; _start_local({the_run.pid}, 1); print(flush=True); input()"
    worker = psutil.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    worker.stdout.readline()
    with pytest.raises(psutil.TimeoutExpired):
        worker.wait(0.5)
    the_run.kill()
    assert worker.wait(60) == 1
    the_run.wait()


def test_a_run_whose_reader_goes_away_finishes_quietly(clouds):
    command = [sys.executable, "-m", "phytoscan.app", "run", clouds / "in", "--jobs", "1", "-o", clouds / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert list(values(clouds / "out", "height")) == ["a", "b"]
