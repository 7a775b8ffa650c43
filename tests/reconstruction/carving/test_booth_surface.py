import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from phytoscan.core.errors import InputError
from phytoscan.core.geometry import unit
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.mesh import hull_mesh
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import Grid
from phytoscan.reconstruction.views.visibility import sample_views
from tests.reconstruction.booth_scenes import camera_at, draw, photograph, ring


def hull_of(occupied, lower=(0.0, 0.0, 0.0), voxel=1.0):
    return Hull.empty(Grid(lower, voxel, occupied.shape)).with_voxels(np.argwhere(occupied))


def ball(centre, radius, voxel=2.0):
    side = int(2 * radius / voxel) + 4
    inside = np.linalg.norm(np.indices((side,) * 3) + 0.5 - side / 2, axis=0) * voxel < radius
    return hull_of(inside, tuple(np.subtract(centre, side * voxel / 2).tolist()), voxel)


def noise(seed):
    rng = np.random.default_rng(seed)
    return rng.random(rng.integers(2, 22, 3)) < rng.uniform(0.2, 0.98)


@given(st.integers(0, 10**6))
def test_points_are_the_voxels_with_an_empty_face_neighbour(seed):
    occupied = noise(seed)
    xyz, normals = surface_points(hull_of(occupied))
    assert sorted((xyz - 0.5).tolist()) == np.argwhere(occupied & ~ndimage.binary_erosion(occupied)).tolist()
    assert np.allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-5)


def test_normals_point_out_of_a_ball():
    xyz, normals = surface_points(ball((5, -7, 30), 40))
    angles = np.degrees(np.arccos(np.clip(np.sum(normals * unit(xyz - (5, -7, 30)), axis=1), -1, 1)))
    assert angles.mean() < 5
    assert angles.max() < 15


@pytest.mark.parametrize("facing", [(0, 0, 1), (1, 0, 0), (1, -1, 0), (1, 2, -2)])
def test_a_sheet_one_voxel_thick_has_normals_across_it(facing):
    offsets = np.moveaxis(np.indices((25, 25, 25)), 0, -1) - 12
    xyz, normals = surface_points(hull_of(np.abs(offsets @ facing) < 0.51 * np.abs(facing).max()))
    inner = np.abs(xyz - 12.5).max(axis=1) < 8
    assert np.abs(normals[inner] @ unit(np.array(facing, float))).mean() > 0.9


def test_too_many_points_are_refused():
    with pytest.raises(InputError, match="larger --voxel"):
        surface_points(ball((0, 0, 0), 20), limit=100)


@given(st.integers(0, 10**6))
def test_any_hull_gives_a_closed_mesh(seed):
    hull = hull_of(noise(seed))
    vertices, faces, points = hull_mesh(hull)
    starts, ends = faces.ravel().astype(int), np.roll(faces, -1, axis=1).ravel().astype(int)
    edges = np.sort(starts * len(vertices) + ends)
    assert (np.diff(edges) > 0).all()
    assert np.array_equal(edges, np.sort(ends * len(vertices) + starts))
    assert np.allclose(np.linalg.norm(vertices - surface_points(hull)[0][points], axis=1), 0.5)


def test_the_mesh_faces_outward_and_holds_the_volume():
    vertices, faces, _ = hull_mesh(ball((10, 20, 30), 30))
    assert np.linalg.det(vertices[faces].astype(float)).sum() / 6 == pytest.approx(4 / 3 * np.pi * 30**3, rel=0.02)


def test_each_view_gives_opencvs_nearest_pixel_hidden_or_not():
    rng, cameras = np.random.default_rng(0), ring(3, distortion=[-0.2, 0.1, 0.002, -0.001])
    images = [rng.integers(1, 256, (480, 360, 3), np.uint8) for _ in cameras]
    xyz = rng.uniform((-350, -350, 0), (350, 350, 500), (20_000, 3)).astype(np.float32)
    seen = sample_views(xyz, None, cameras, [images[0], None, images[2]], 5, gains=[None, None, (1, 2, 1)])
    assert not seen.view_colours[:, 1].any()
    for view, gain in (0, 1), (2, np.array([1, 2, 1])):
        camera, pose = cameras[view], cameras[view].camera_from_world
        pixels = cv2.projectPoints(xyz.astype(float), pose[:3, :3], pose[:3, 3], camera.matrix, camera.distortion)[0]
        pixels = np.rint(pixels[:, 0]).astype(int)
        framed = ((pixels >= 0) & (pixels < camera.size)).all(axis=1)
        expected = np.minimum(images[view][pixels[framed, 1], pixels[framed, 0]] * gain, 255)
        assert np.array_equal(seen.view_colours[framed, view], expected)
        assert not seen.view_colours[~framed, view].any()
        assert not seen.visible[~framed, view].any()


@pytest.mark.parametrize("gap", [100, 900], ids=["near the target", "near the camera"])
def test_visibility_agrees_with_casting_rays(gap):
    camera = camera_at("front", (0, -1200, 250))
    centre, blocker, radius = np.array([0, 0, 250]), np.array([12, -gap, 255]), 30 * (1 - gap / 1200)
    (xyz, normals), front = surface_points(ball(centre, 60)), surface_points(ball(blocker, radius))
    visible = sample_views(np.vstack([xyz, front[0]]), np.vstack([normals, front[1]]), [camera], None, 2).visible
    toward = unit(camera.centre - xyz)
    facing = np.sum(toward * unit(xyz - centre), axis=1)
    clearance = np.linalg.norm(np.cross(blocker - xyz, toward), axis=1) - radius
    assert visible[: len(xyz), 0][(facing > 0.4) & (clearance > 4)].mean() > 0.99
    assert not visible[: len(xyz), 0][(facing < -0.2) | (clearance < -1.5)].any()


def test_the_display_colour_comes_from_the_views_that_see_the_point():
    cameras = [camera_at("red", (0, -1200, 250)), camera_at("blue", (0, 1200, 250))]
    images = [np.full((480, 360, 3), colour, np.uint8) for colour in ((200, 0, 0), (0, 0, 200))]
    xyz, normals = surface_points(ball((0, 0, 250), 60))
    seen = sample_views(xyz, normals, cameras, images, 2)
    assert (seen.colour[xyz[:, 1] < -25] == (200, 0, 0)).all()
    assert (seen.colour[xyz[:, 1] > 25] == (0, 0, 200)).all()
    assert (seen.view_colours == [(200, 0, 0), (0, 0, 200)]).all()
    assert not sample_views(xyz, normals, cameras, images, 2, distrusted=[1]).colour[:, 2].any()


def test_the_backdrop_does_not_bleed_into_the_display_colour():
    cameras, (xyz, normals) = ring(3), surface_points(ball((0, 0, 250), 12))
    masks = [draw(camera, np.array([[0, 0, 250, 11.5]])) for camera in cameras]
    images = [cv2.GaussianBlur(photograph(mask), (0, 0), 0.8) for mask in masks]
    plain, careful = (sample_views(xyz, normals, cameras, images, 2, silhouettes=given) for given in (None, masks))
    assert np.mean(careful.colour[:, 2] > 60) < 0.5 * np.mean(plain.colour[:, 2] > 60)
