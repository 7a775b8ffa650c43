"""What released versions stored opens whole. `released` lies beside the folder that PHYTOSCAN_DATA names."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from plyfile import PlyData

from phytoscan.app import load_model, read_traits, segment
from phytoscan.core import read_calibration, read_cameras, read_capture, read_cloud
from phytoscan.core.formats.files import read_json

ROOT = Path(os.environ.get("PHYTOSCAN_DATA", "")).absolute().parent / "released"
RELEASES = sorted(path for path in ROOT.glob("*") if path.is_dir()) if os.environ.get("PHYTOSCAN_DATA") else []

pytestmark = pytest.mark.skipif(not RELEASES, reason="needs the folder released, beside PHYTOSCAN_DATA")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_nothing_stored_is_left_untried(release):
    tried = {"calibration.json", "cloud.json", "results"}
    patterns = ("*-capture", "*.ply", "*.npz", "*.safetensors")
    assert {path.name for path in release.iterdir() if not any(map(path.match, patterns))} == tried


def test_every_frame_of_a_capture_loads(release):
    for folder in release.glob("*-capture"):
        capture = read_capture(folder)
        assert {frame.file for frame in capture.frames} == {path.name for path in folder.glob("*.png")}
        assert all(capture.load(frame).size for frame in capture.frames)


def test_captures_reconstruct(release, cli, tmp_path):
    stored = read_cloud(release / "cloud.ply")
    assert cli("reconstruct", release / "booth-capture", "--voxel", 8, "-o", tmp_path / "a.ply").code == 0
    again = read_cloud(tmp_path / "a.ply")
    assert (again.views, again.meta["plant"], again.meta["time"]) == (15, "pot 1", stored.meta["time"])
    np.testing.assert_allclose(np.ptp(again.xyz, axis=0), np.ptp(stored.xyz, axis=0), rtol=0.1)
    assert cli("reconstruct", release / "turntable-capture", "-o", tmp_path / "b.ply").code == 0
    panicle = read_cloud(tmp_path / "b.ply")
    assert (panicle.views, panicle.meta["plant"]) == (5, "panicle 1") and len(panicle) > 1000


def test_a_calibration_keeps_every_value(release):
    stored, now = read_json(release / "calibration.json"), read_calibration(release / "calibration.json").to_dict()

    def compare(old, new):
        if isinstance(old, dict):
            for key in old.keys() - {"format"}:
                compare(old[key], new[key])
        elif isinstance(old, list):
            for pair in zip(old, new, strict=True):
                compare(*pair)
        else:
            assert new == pytest.approx(old)

    compare(stored, now)
    assert len(read_cameras(release / "cloud.json").cameras) == 15


def test_clouds_keep_every_column(release):
    for path in release.rglob("*.ply"):
        cloud, stored = read_cloud(path), PlyData.read(path)["vertex"]
        ours = np.column_stack([array.reshape(len(cloud), -1) for array in cloud.arrays().values()])
        np.testing.assert_array_equal(ours, np.array(stored.data.tolist()))
        assert (cloud.meta["plant"], cloud.meta["flags"]) == ("pot 1", ["clipped"])
    arrays, labelled = read_cloud(release / "labelled.npz"), read_cloud(release / "labelled.ply")
    assert arrays.meta == labelled.meta and (arrays.label == 2).sum() == 123
    for name, array in labelled.arrays().items():
        np.testing.assert_array_equal(getattr(arrays, name), array)


def test_models_label(release):
    stored = read_cloud(release / "labelled.ply")
    labels = {
        path.stem: segment(release / "cloud.ply", load_model(path), leaves=False).label
        for path in release.glob("*.safetensors")
    }
    np.testing.assert_array_equal(labels["unet"], stored.label)
    assert all(label.shape == (len(stored),) and label.min() >= 0 for label in labels.values())


def test_a_labelled_cloud_is_measured_and_shown(release, cli, tmp_path):
    assert cli("traits", release / "labelled.ply", "--kind", "tomato", "-o", tmp_path / "t.csv").code == 0
    assert "clipped" in next(row.flag for row in read_traits(tmp_path / "t.csv") if row.trait == "width")
    assert cli("view", release / "labelled.ply", "-o", tmp_path / "a.html").code == 0


def test_results_are_read_and_added_to(release, cli, tmp_path):
    stored = rows(release / "results" / "traits.csv")
    assert len(read_traits(release / "results" / "traits.csv")) == sum(bool(row["value"]) for row in stored)
    results = shutil.copytree(release / "results", tmp_path / "results", copy_function=shutil.copyfile)
    for path in (results, *results.rglob("*")):
        path.chmod(0o755)
    outcome = cli("run", release / "turntable-capture", "--jobs", 1, "-o", results)
    assert outcome.code == 0, outcome.err
    assert {row["plant"] for row in rows(results / "status.csv")} == {"pot 1", "panicle 1"}
    kept = [row for row in rows(results / "traits.csv") if row["plant"] == "pot 1"]
    assert [(row["trait"], row["value"]) for row in kept] == [(row["trait"], row["value"]) for row in stored]
    outcome = cli("run", release / "booth-capture", "--voxel", 8, "--jobs", 1, "-o", results)
    assert outcome.code == 0, outcome.err
    assert sorted(row["plant"] for row in rows(results / "status.csv")) == ["panicle 1", "pot 1"]
