from dataclasses import replace

import cv2
import numpy as np
import pytest

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.simulation.mesh import merge
from phytoscan.simulation.rendering.lens import image_points, pixel_rays
from phytoscan.simulation.rendering.projector_light import Optics
from phytoscan.simulation.structured_light import Stage, trace_board
from phytoscan.simulation.turntable_rig import plane, sphere, true_table_pose, turntable_calibration

RIG = turntable_calibration(0.3, tilt=2, offset=5, distortion=True)


def opencv_pixels(camera, points):
    pose = camera.camera_from_world
    rotation = cv2.Rodrigues(pose[:3, :3])[0]
    return cv2.projectPoints(np.asarray(points, float), rotation, pose[:3, 3], camera.matrix, camera.distortion)[0][
        :, 0
    ]


def test_the_lens_is_opencvs():
    rng = np.random.default_rng(0)
    camera = Camera("c", (640, 480), [[900, 0, 300], [0, 950, 250], [0, 0, 1]], rng.normal(0, 0.02, 12))
    points = rng.uniform([-100, -100, 400], [100, 100, 500], (200, 3))
    pixels = opencv_pixels(camera, points)
    assert np.allclose(image_points(camera, points), pixels, atol=1e-6)
    assert np.allclose(pixel_rays(camera, pixels), points / points[:, 2:], atol=1e-6)


def test_the_table_turns_counter_clockwise_as_the_calibration_says():
    assert np.allclose(true_table_pose(turntable_calibration().turntable, 90)[:3, 0], [0, 1, 0])
    assert np.allclose(true_table_pose(RIG.turntable, 37), RIG.turntable.world_from_table(37))


def test_traced_points_lie_on_the_sphere_and_on_both_rays():
    view = Stage(sphere(25, (20, 0, 60)), table=0).trace(RIG, 50)
    rows, columns = np.nonzero(np.isfinite(view.projector_xy[..., 0]))
    points = view.xyz[rows, columns]
    centre = RIG.turntable.world_from_table(50) @ [20, 0, 60, 1]
    assert len(points) > 500
    assert abs(np.linalg.norm(points - centre[:3], axis=1) - 12.5).max() < 0.003
    assert abs(opencv_pixels(RIG.cameras[0], points) - np.column_stack([columns, rows])).max() < 0.002
    assert abs(opencv_pixels(RIG.projector, points) - view.projector_xy[rows, columns]).max() < 0.002


@pytest.mark.parametrize("row_shift", [0.5, -0.5, 0])
@pytest.mark.parametrize("axis", [0, 1])
def test_fringes_land_where_the_mirrors_are(row_shift, axis):
    rig = turntable_calibration(0.3, distortion=True, row_shift=row_shift)
    view = Stage(plane(100, 100), table=0).trace(rig, 10)
    place = np.indices(rig.projector.shape)[1 - axis]
    turns = np.exp(2j * np.pi * np.arange(4) / 4)
    patterns = [np.rint(127.5 + 127.5 * (np.exp(2j * np.pi * place / 32) / turn).real) for turn in turns]
    phasor = sum(view.shade(pattern, bits=16) * turn for pattern, turn in zip(patterns, turns, strict=True))
    inside = cv2.erode(np.isfinite(view.xyz[..., 0]).astype(np.uint8), np.ones((7, 7))) > 0
    # Half of the rows are shifted, so a blurred column lies half of the shift away.
    expected = view.projector_xy[inside, axis] - (axis == 0) * row_shift / 2
    error = np.angle(phasor[inside] / np.exp(2j * np.pi * expected / 32)) * 32 / (2 * np.pi)
    assert abs(error.mean()) < 0.005
    assert error.std() < 0.02


def test_shadows_get_only_ambient_light_and_edges_are_mixed():
    stage, optics = Stage(merge([plane(200, 150), sphere(30, (0, -60, 110))]), table=0), Optics(camera_blur=0)
    view = stage.trace(RIG, 0, optics)
    shadow = cv2.erode((np.isfinite(view.xyz[..., 0]) & np.isnan(view.projector_xy[..., 0])) * np.uint8(1), None) > 0
    white = view.shade(255)
    assert shadow.sum() > 300
    assert set(white[shadow]) == {round(255 * 0.75 * optics.ambient)}
    single = stage.trace(RIG, 0, replace(optics, edge_rays=1)).shade(255)
    assert ((single == 0) & (white > 20)).sum() > 50


def test_gamma_noise_and_colour():
    optics = Optics(gamma=2.2, ambient=0, black=0, noise=2)
    view = Stage(plane(100, 100, colour=(0.8, 0.4, 0.1)), table=0).trace(RIG, 0, optics)
    middle = np.s_[130:170, 170:210]
    assert view.shade(128, bits=12)[middle].mean() / view.shade(255, bits=12)[middle].mean() == pytest.approx(
        0.22, 0.01
    )
    red, green, blue = view.shade(255, colour=True)[middle].mean(axis=(0, 1))
    assert (red / green, green / blue) == pytest.approx((2, 4), rel=0.03)
    rng = np.random.default_rng(0)
    assert 1.5 < (view.shade(255, rng)[middle] - view.shade(255, rng)[middle].astype(float)).std() / 2**0.5 < 2.5
    with pytest.raises(InputError, match="1140"):
        view.shade(np.zeros((912, 1140), np.uint8))


def test_opencv_finds_a_boards_corners_where_they_are():
    rig = turntable_calibration(0.5, distortion=True)
    texture = np.pad(np.kron(np.indices((6, 7)).sum(axis=0) % 2, np.ones((40, 40))), 40, constant_values=1)
    pose = rigid(rotation_about((0, 0, 1), 15) @ rotation_about((1, 0, 0), -90), (-80, 0, 180))
    image = trace_board(rig, (255 * texture).astype(np.uint8), (180, 160), pose).shade(255)
    found, corners = cv2.findChessboardCornersSB(image, (6, 5), flags=cv2.CALIB_CB_ACCURACY)
    truth = opencv_pixels(
        rig.cameras[0], [(pose @ [x, y, 0, 1])[:3] for x in range(40, 160, 20) for y in range(40, 140, 20)]
    )
    assert found
    assert np.linalg.norm(corners.reshape(-1, 1, 2) - truth, axis=-1).min(axis=1).mean() < 0.08


def test_the_visible_surface_leaves_out_what_is_hidden():
    stage = Stage(merge([sphere(25), sphere(10)]))
    one, all_round = (stage.visible_surface(RIG, angles, 0.5) for angles in ([0], range(0, 360, 45)))
    assert np.linalg.norm(all_round.xyz - [0, 0, 60], axis=1).min() > 12.4
    assert 0.25 < len(one) * 0.5**2 / (np.pi * 25**2) < 0.37
    assert len(all_round) > 2.5 * len(one)


def test_an_empty_stage_is_dark():
    assert Stage(None, table=0).trace(RIG).shade(255).max() == 0
    assert Stage(None).trace(RIG).shade(255).max() > 10
