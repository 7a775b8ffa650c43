import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.accuracy import turntable as accuracy
from benchmarks.scenes.turntable import covered, fit_sphere, mesh_distances, plane_distances, simulate_scan, tilted_rig
from phytoscan.core.calibration import Turntable
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, rigid, transform_points
from phytoscan.core.patterns.sequence import Gray, PatternSequence, Phase
from phytoscan.simulation.mesh import merge
from phytoscan.simulation.rice import grow_rice
from phytoscan.simulation.structured_light import Stage
from phytoscan.simulation.turntable_rig import cylinder, plane, sphere, true_table_pose

FOOT, MIDDLE, EAR = (
    tilted_rig(window) for window in [(560, 800, 200, 180), (530, 430, 260, 160), (540, 330, 240, 200)]
)


@pytest.fixture(scope="module")
def panicle():
    return grow_rice(np.random.default_rng(1)).mesh


@pytest.fixture(scope="module")
def scan(panicle):
    """The middle of a panicle. The picture is cropped, for speed, so the scan is flagged as clipped."""
    return simulate_scan(panicle, EAR)


@pytest.fixture(scope="module")
def result(scan):
    return scan.reconstruct()


def rms(distances):
    return np.sqrt(np.mean(distances**2))


def angle_errors(result):
    return np.array([stop["angle_error"] for stop in result.summary["stops"]])


def with_stop(scan, number, mesh):
    view, rng = Stage(mesh).trace(EAR, scan.true_angles[number]), np.random.default_rng(0)
    stop = replace(scan.stops[number], frames=np.stack([view.shade(bitmap, rng) for bitmap in scan.sequence.bitmaps()]))
    return replace(scan, stops=[*scan.stops[:number], stop, *scan.stops[number + 1 :]])


def test_a_panicle_is_true_whole_and_keeps_its_branches(panicle, scan, result):
    truth = Stage(panicle).visible_surface(EAR, scan.true_angles)
    found = covered(truth.xyz, result.cloud.xyz)
    assert rms(mesh_distances(result.cloud.xyz, panicle)) < 0.1
    assert found.mean() > 0.95
    assert found[(truth.label == 1) & (truth.instance > 0)].mean() > 0.95
    assert result.summary["refinement"] == "angles"
    assert rms(scan.true_angles - scan.angles - angle_errors(result)) < 0.08
    assert result.summary["flags"] == ["clipped"]
    assert all(stop["residual_mm"] < 0.06 for stop in result.summary["stops"])


def test_each_stop_gives_its_own_pixel_and_sees_what_faces_it(scan, result):
    cloud, camera = result.cloud, EAR.cameras[0]
    assert cloud.channels().shape == (len(cloud), 48)
    for number in (0, 4):
        world = cloud.transformed(true_table_pose(EAR.turntable, scan.true_angles[number]))
        seen = cloud.visible[:, number]
        x, y = np.rint(camera.project(world.xyz[seen])).astype(int).clip(0, np.subtract(camera.size, 1)).T
        assert np.mean((scan.stops[number].colour[y, x] == cloud.view_colours[seen, number]).all(axis=1)) > 0.8
        assert 0.2 < seen.mean() < 0.5
        assert np.mean(np.sum(world.normals[seen] * (camera.centre - world.xyz[seen]), axis=1) > 0) > 0.99


def test_the_cloud_does_not_depend_on_the_threads(scan, result, monkeypatch):
    monkeypatch.setenv("PHYTOSCAN_THREADS", "3")
    again = replace(scan, stops=iter(scan.stops)).reconstruct().cloud
    assert all(np.array_equal(array, getattr(again, name)) for name, array in result.cloud.arrays().items())


def test_a_sphere_has_its_diameter_and_outward_normals():
    cloud = simulate_scan(sphere(25, (12, 5, 108)), MIDDLE).reconstruct().cloud
    centre, diameter, _ = fit_sphere(cloud.xyz.astype(float))
    assert diameter == pytest.approx(25, abs=0.03)
    assert centre == pytest.approx([12, 5, 108], abs=0.03)
    assert np.mean(np.sum(cloud.normals * (cloud.xyz - centre) / 12.5, axis=1)) > 0.995


@pytest.mark.parametrize("name", ["phase", "gray", "ti-three-phase", "ti-gray"])
def test_a_plane_under_gamma_is_flat_and_a_single_stop_is_in_the_tables_frame(name):
    result = simulate_scan(plane(80, 80), MIDDLE, name, stops=1).reconstruct()
    assert len(result.cloud) > 0.95 * 260 * 160
    assert plane_distances(result.cloud.xyz).std() < 0.04
    assert abs(result.cloud.xyz[:, 1].mean()) < 0.02
    assert result.cloud.xyz[:, 2].mean() == pytest.approx(108, abs=3)
    assert (result.summary["frame"], result.summary["flags"]) == ("table", ["one_side"])


def test_patterns_drawn_with_no_regard_to_diamonds_land_in_the_same_place():
    sequence = PatternSequence(size=(912, 1140), blocks=(Phase(period=16, steps=6), Gray(stripe=8)))
    clouds = [
        simulate_scan(plane(80, 80), MIDDLE, layout, stops=1).reconstruct().cloud for layout in (sequence, "phase")
    ]
    assert clouds[0].xyz[:, 1].mean() == pytest.approx(clouds[1].xyz[:, 1].mean(), abs=0.02)


@pytest.mark.parametrize(("diameter", "x", "limit"), [(20, 0, 0.03), (1, 3, 0.2)], ids=["cylinder", "thin stem"])
def test_on_a_tilted_table_a_round_thing_is_left_alone_and_stands_at_zero(diameter, x, limit):
    result = simulate_scan(cylinder(diameter, 15, (x, 0, 0)), FOOT).reconstruct()
    xyz = result.cloud.xyz
    radii = np.hypot(xyz[:, 0] - x, xyz[:, 1])
    assert result.summary["refinement"] == "rejected"
    assert result.summary["flags"] == []
    assert 0 < xyz[:, 2].min() < 0.5
    assert np.mean(radii > diameter / 2 + 1) < 0.01, "the table is gone"
    assert rms(radii[(xyz[:, 2] > 1) & (xyz[:, 2] < 14)] - diameter / 2) < limit


def test_a_misplaced_axis_is_corrected_without_blaming_the_plant(scan):
    table = Turntable(EAR.turntable.axis, EAR.turntable.origin + np.array([0.6, 0.5, 0]))
    summary = replace(scan, calibration=replace(EAR, turntable=table)).reconstruct().summary
    assert summary["refinement"] == "poses"
    assert "moved" not in summary["flags"]
    assert max(stop["residual_mm"] for stop in summary["stops"]) < 0.07


def test_a_stop_at_which_the_plant_bent_is_flagged_and_left_out(panicle, scan):
    bent = replace(panicle, vertices=panicle.vertices + np.sin(panicle.vertices[:, 2:] / 8) * [1.5, 0, 0])
    result = with_stop(scan, 5, bent).reconstruct()
    assert {"moved", "left_out:stop_05"} <= set(result.cloud.meta["flags"])
    assert rms(mesh_distances(result.cloud.xyz, panicle)) < 0.1


def test_a_plant_that_shifted_whole_is_flagged(panicle, scan):
    summary = with_stop(scan, 9, panicle.transformed(rigid(np.eye(3), (0.7, 0.4, 0)))).reconstruct().summary
    assert "moved" in summary["flags"]
    assert "at stop 9." in summary["notes"][0]


def test_a_table_that_turns_the_other_way_is_flagged(scan):
    summary = replace(scan, angles=-scan.angles).reconstruct(refine=False).summary
    assert "direction" in summary["notes"][0]


def test_a_wall_behind_the_table_is_removed():
    ball, wall = sphere(12, (8, 0, 108)), plane(600, 600, (0, 70, 108))
    poses = [invert(true_table_pose(MIDDLE.turntable, angle)) for angle in range(0, 360, 60)]
    scan = simulate_scan([Stage(merge([ball, wall.transformed(pose)])) for pose in poses], MIDDLE, angle_error=0)
    xyz = scan.reconstruct(refine=False).cloud.xyz
    assert len(xyz) > 3000
    assert np.linalg.norm(xyz - [8, 0, 108], axis=1).max() < 8
    assert np.abs(scan.reconstruct(refine=False, keep_backdrop=True).cloud.xyz[:, 1]).max() > 60


def test_with_no_table_in_the_calibration_the_stops_find_each_other(panicle, scan):
    part = replace(scan, calibration=replace(EAR, turntable=None), stops=scan.stops[:3], angles=scan.angles[:3])
    table_from_camera = invert(EAR.cameras[0].camera_from_world @ true_table_pose(EAR.turntable, scan.true_angles[0]))
    cloud = part.reconstruct().cloud
    assert rms(mesh_distances(transform_points(table_from_camera, cloud.xyz), panicle)) < 0.12
    assert "camera_frame" in cloud.meta["flags"]


def test_stops_that_are_far_apart_or_blank_are_not_taken_for_movement(scan):
    def flags(numbers, stops=scan.stops):
        part = replace(scan, stops=[stops[number] for number in numbers], angles=scan.angles[numbers])
        return set(part.reconstruct().summary["flags"]) - {"clipped", "one_side"}

    assert flags([0, 5, 10]) == set()
    assert flags([0, 7]) == {"no_overlap"}
    dark = replace(scan.stops[0], frames=np.full_like(scan.stops[0].frames, 3))
    assert flags([0, 1, 2, 3], [dark, *scan.stops[1:]]) == {"blank:stop_00"}


def test_an_empty_table_gives_an_empty_flagged_cloud():
    result = simulate_scan(None, FOOT, stops=3).reconstruct()
    assert (len(result.cloud), result.cloud.views, result.summary["flags"]) == (0, 3, ["empty"])


def test_voxel_and_bounds_thin_and_crop(scan, result):
    cloud = scan.reconstruct(voxel=1, bounds=(-50, -50, 110, 50, 50, 130), refine=False).cloud
    assert 300 < len(cloud) < len(result.cloud) / 15
    assert 110 <= cloud.xyz[:, 2].min() < cloud.xyz[:, 2].max() <= 130


def test_mismatched_input_is_refused(scan):
    frames = scan.stops[2].frames.copy()
    frames[6] = 0
    blacked = replace(scan.stops[2], frames=frames)
    for change, cause in [
        ({"stops": scan.stops[:4]}, "4 stops for 15 angles"),
        ({"angles": scan.angles[:4]}, "more stops"),
        ({"angles": [np.nan] * 15}, "finite angle"),
        ({"calibration": replace(EAR, projector=None)}, "no projector"),
        ({"calibration": replace(EAR, projector=EAR.projector.scaled(0.5))}, "912x1140.*456x570"),
        ({"calibration": MIDDLE}, "240x200.*260x160"),
        ({"stops": [*scan.stops[:2], blacked, *scan.stops[3:]]}, "stop 2: frame 6.*is black"),
    ]:
        with pytest.raises(InputError, match=cause):
            replace(scan, **change).reconstruct(refine=False)


def test_open3d_is_not_needed_with_refinement_off():
    script = """
import sys
from benchmarks.scenes.turntable import simulate_scan, tilted_rig
from phytoscan.simulation.turntable_rig import cylinder
sys.modules["open3d"] = None
assert len(simulate_scan(cylinder(10, 10), tilted_rig((600, 860, 120, 100)), stops=3).reconstruct(refine=False).cloud)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("layout", ["gray", "2x3"])
def test_real_skull(real_data, layout):
    points, there, back, flying = accuracy.score_skull(real_data("sl-slstudio"), layout)
    assert points >= 300_000
    assert max(there, back) <= 0.35
    assert flying < 0.005


def test_real_chessboard(real_data):
    corners, _, side = accuracy.score_board(real_data("sl-slstudio") / "calseq1")
    assert corners <= 0.08
    assert side == pytest.approx(10, abs=0.05)


def test_real_bunny(real_data):
    for _, degrees, millimetres in accuracy.score_bunny(real_data("bunny-scans")):
        assert degrees < 0.3
        assert millimetres < 0.5
