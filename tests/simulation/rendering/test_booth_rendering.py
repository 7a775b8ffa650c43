from dataclasses import replace

import cv2
import numpy as np
import pytest

from phytoscan.core.camera import Camera
from phytoscan.core.crops import FOLIAGE
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.images import read_image
from phytoscan.simulation.booth import RING_RADIUS, booth_calibration, render_booth, render_silhouettes
from phytoscan.simulation.mesh import Mesh, ellipsoid, merge
from phytoscan.simulation.rendering.look import Look
from phytoscan.simulation.tomato import grow_tomato

SMALL = booth_calibration(0.15).cameras


@pytest.fixture(scope="module")
def tomato():
    return grow_tomato(np.random.default_rng(4), "truss", 650).mesh


def ball(centre, radius, colour=(0.3, 0.3, 0.3)):
    return ellipsoid(centre, radius * np.eye(3), colour, 0, sides=48)


def test_a_ball_appears_where_opencv_projects_it():
    centre = np.array([120.0, 290, 600])
    for camera in booth_calibration().cameras[::4]:
        camera = replace(camera, distortion=[-0.4, 0.2, 0.004, -0.003, 0.1])
        pose = camera.camera_from_world
        rotation = cv2.Rodrigues(pose[:3, :3])[0]
        expected = cv2.projectPoints(centre[None], rotation, pose[:3, 3], camera.matrix, camera.distortion)[0]
        rows, columns = np.nonzero(render_silhouettes(ball(centre, 6), [camera])[0])
        assert (columns.mean(), rows.mean()) == pytest.approx(expected.ravel(), abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_silhouettes_equal_a_test_of_every_pixel_against_every_triangle(seed):
    corners = np.random.default_rng(seed).uniform(-15, 55, (6, 3, 2))
    mesh = Mesh(np.dstack([corners, np.ones((6, 3))]).reshape(-1, 3) * 8, np.arange(18).reshape(6, 3), 0.5, 0, 0)
    pixels = np.dstack(np.meshgrid(np.arange(40), np.arange(30)))[:, :, None, None]
    edge, offset = np.roll(corners, 1, axis=1) - corners, pixels - corners
    sides = edge[..., 0] * offset[..., 1] > edge[..., 1] * offset[..., 0]
    expected = (sides.all(axis=-1) | ~sides.any(axis=-1)).any(axis=-1)
    assert np.array_equal(render_silhouettes(mesh, [Camera("c", (40, 30), np.eye(3))])[0], expected)


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearer_surface_shows_and_nothing_behind_the_camera(order):
    camera = Camera("c", (41, 41), np.array([[100, 0, 20], [0, 100, 20], [0, 0, 1]]))
    balls = [ball((0, 0, 300), 15, (1, 0, 0)), ball((0, 0, 500), 70, (0, 0, 1)), ball((0, 0, -100), 60, (0, 1, 0))]
    image = render_booth(merge(balls[::order]), [camera])[0]
    assert image[20, 20].argmax() == 0 and image[20, 30].argmax() == 2 and image[0, 0].min() > 100


def test_photographs_are_the_empty_booth_with_a_dark_plant_on_its_silhouette(tomato):
    views = zip(render_booth(tomato, SMALL), render_booth(None, SMALL), render_silhouettes(tomato, SMALL), strict=True)
    for image, empty, mask in views:
        far = cv2.dilate(mask.view(np.uint8), np.ones((9, 9))) == 0
        assert np.median(np.abs(image[far].astype(int) - empty[far])) <= 1
        dark = image[..., 2] < 0.62 * empty[..., 2]
        assert (dark & mask).sum() / (dark | mask).sum() > 0.93


def test_noise_follows_the_seed_whatever_the_threads(tomato, monkeypatch):
    def render(seed, threads):
        monkeypatch.setenv("PHYTOSCAN_THREADS", threads)
        return np.array(render_booth(tomato, SMALL[:3], np.random.default_rng(seed)), float)

    first, walls = render(0, "1"), np.array(render_booth(tomato, SMALL[:3])) > 140
    assert np.array_equal(first, render(0, "3"))
    assert (first - render(1, "1"))[walls].std() == pytest.approx(Look().noise * 2**0.5, rel=0.1)


def test_the_rig_is_the_same_with_or_without_distortion():
    plain, bent = booth_calibration(), booth_calibration(distortion=True)
    for a, b in zip(plain.cameras, bent.cameras, strict=True):
        assert np.array_equal(a.camera_from_world, b.camera_from_world) and a.size == (1080, 1920)
        assert b.distortion.any() and not a.distortion.any()


def test_the_booth_and_its_pictures_resemble_the_real_ones(real_data, tomato):
    folder = real_data("maxi-marvin-tomato")
    ours, probes = booth_calibration().cameras, np.array([[200, 200, 100], [200, 200, 650], [100, 250, 400]])
    for real, camera in zip(read_cameras(folder / "camera_poses").cameras, ours, strict=True):
        assert np.linalg.norm(real.centre - camera.centre) < 0.125 * RING_RADIUS
        assert np.abs(real.project(probes) - camera.project(probes)).max() < 200
    photograph, classes = (read_image(next((folder / part).glob("*_07.png"))) for part in ("images", "annotations"))
    leaves = tomato.select(tomato.label == FOLIAGE)
    image, mask = render_booth(leaves, ours[7:8])[0], render_silhouettes(leaves, ours[7:8])[0]
    assert np.median(image[mask], axis=0) == pytest.approx(np.median(photograph[classes == 1], axis=0), abs=18)
    assert np.median(image[~mask], axis=0) == pytest.approx(np.median(photograph[classes == 0], axis=0), abs=22)
