"""`stitch` on scans as a depth camera gives them: with the room in view, and zeros where it saw nothing."""

import json

import numpy as np
import pytest

from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from phytoscan.core.geometry import rigid, rotation_about, transform_points
from phytoscan.reconstruction.structured_light.stitching.still_parts import find_still_parts
from phytoscan.simulation.mesh import merge, sample_surface, sheets
from phytoscan.simulation.structured_light import Stage
from phytoscan.simulation.turntable_rig import cylinder, plane, sphere, turntable_calibration

RIG, ANGLES = turntable_calibration(0.25), (0, 31, 64)
BALLS = [sphere(70, (0, 0, 110)), sphere(44, (32, -18, 140)), sphere(34, (-24, -24, 146)), sphere(30, (10, -32, 82))]
WALL = plane(900, 900, (0, 200, 100))
FLOOR = sheets(np.array([[[-400, -300, 0], [400, -300, 0]], [[-400, 200, 0], [400, 200, 0]]], float), np.ones(3), 0)


def turned(angle):
    return rigid(rotation_about((0, 0, 1), angle))


def write_scans(folder, turning, still, noise=0.05):
    """Each scan has a row for every pixel, in a frame with z up and its origin at the scanner."""
    rng, eye = np.random.default_rng(0), RIG.cameras[0].centre
    for number, angle in enumerate(ANGLES):
        xyz = Stage(merge([merge(turning).transformed(turned(angle)), *still]), 0).trace(RIG).xyz.reshape(-1, 3) - eye
        xyz *= 1 + rng.normal(0, noise / 500, (len(xyz), 1))
        write_cloud(folder / f"{number}.ply", Cloud(np.nan_to_num(xyz)))
    return sorted(folder.glob("?.ply"))


@pytest.mark.parametrize(
    ("pot", "still"),
    [(False, []), (False, [WALL]), (True, [WALL, FLOOR]), (True, [FLOOR])],
    ids=["zeros", "wall", "room", "floor"],
)
def test_the_room_is_cut_out_and_the_scans_agree(cli, tmp_path, pot, still):
    scans = write_scans(tmp_path, BALLS + [cylinder(60, 76)] * pot, still)
    assert cli("stitch", *scans, "--step", 30, "-o", tmp_path / "all.ply").code == 0
    summary, eye = json.loads((tmp_path / "all.json").read_text()), RIG.cameras[0].centre
    points = np.array([[40.0, -40, 140], [-40, -30, 90], [0, 0, 150]])
    for stop, angle in zip(summary["stops"], ANGLES, strict=True):
        found = transform_points(np.array(stop["pose"]), transform_points(turned(angle), points) - eye) + eye
        assert np.linalg.norm(found - points, axis=1).max() < 0.1
    xyz = read_cloud(tmp_path / "all.ply").xyz + eye
    assert summary["flags"] == [] and np.hypot(xyz[:, 0], xyz[:, 1]).max() < 62
    assert xyz[:, 2].min() == pytest.approx(0 if pot else 67, abs=6)


def test_a_wall_with_few_points_is_found_too():
    rng, balls = np.random.default_rng(0), sample_surface(merge(BALLS), 1.2, np.random.default_rng(0))
    views = [balls.transformed(turned(angle)) for angle in ANGLES]
    walls = [np.insert(rng.uniform(-250, 250, (600, 2)), 1, 300, axis=1) for _ in views]
    scans = [np.vstack([wall, view.xyz[view.normals[:, 1] < -0.2]]) for view, wall in zip(views, walls, strict=True)]
    assert [np.flatnonzero(still).tolist() for still in find_still_parts(scans, ANGLES, 1.2)] == [list(range(600))] * 3


def test_inputs_and_a_calibration_beside_the_output_are_never_replaced(cli, tmp_path):
    for name in "ab":
        write_cloud(tmp_path / f"{name}.ply", Cloud(np.eye(3)))
    (tmp_path / "rig.json").write_text('{"format": 1, "cameras": []}')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for output in ("a.ply", "rig.ply"):
        assert "would replace" in cli("stitch", tmp_path / "a.ply", tmp_path / "b.ply", "-o", tmp_path / output).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
