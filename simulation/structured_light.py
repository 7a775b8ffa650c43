"""The turntable's ray tracer. It traces once a stop; `TracedView.shade` then gives each pattern's frame."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, MissingDependencyError
from phytoscan.core.geometry import transform_points
from phytoscan.simulation.mesh import Mesh, merge, sample_surface, sheets
from phytoscan.simulation.rendering.lens import image_points, pixel_rays
from phytoscan.simulation.rendering.projector_light import Optics, Samples, TracedView
from phytoscan.simulation.turntable_rig import cylinder, true_table_pose

_LATTICE_STEPS = {1: 0, 5: 2, 13: 5}  # Fibonacci lattices, which spread rays evenly along both sides of a pixel
_CLEARANCE = 0.02  # mm by which a shadow ray stops short of its surface


class Stage:
    """A subject on the table, in the table's frame: a mesh, or None for the bare table.

    `Stage(mesh).trace(calibration, 24.0).shade(bitmap, rng)` is one frame. `table` is the radius in mm of the dark
    table top, or 0 for none. `texture` gives the albedo (N, 3) at points (N, 3), in place of the mesh's colours.
    """

    def __init__(
        self, mesh: Mesh | None, table: float = 45.0, texture: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        try:
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene
        except ImportError as error:
            raise MissingDependencyError(
                f"simulating a projector needs embreex, which cannot be imported ({error}). Run: pip install embreex. "
                "ARM Linux has no build of it; real rigs and the other simulated ones work without it"
            ) from error

        top = cylinder(2 * table, 6, (0, 0, -6), (0.2, 0.2, 0.21)) if table else None
        self.subject, self._texture = mesh, texture
        self._parts = [part for part in (mesh, top) if part is not None and len(part.faces)]
        self._mesh = merge(self._parts)
        self._normals = self._mesh.face_normals().astype(np.float32)
        self._scene = EmbreeScene(robust=True)
        if self._parts:
            TriangleMesh(self._scene, self._mesh.vertices, self._mesh.faces)

    def trace(self, calibration: Calibration, angle: float = 0.0, optics: Optics | None = None) -> TracedView:
        """The first camera's view with the table at a commanded `angle` in degrees."""
        return self.trace_at(calibration, _table_pose(calibration, angle), optics)

    def trace_at(
        self, calibration: Calibration, world_from_stage: np.ndarray, optics: Optics | None = None
    ) -> TracedView:
        """The same, with the subject held at any (4, 4) pose."""
        optics, (camera, projector) = optics or Optics(), _devices(calibration)
        if optics.edge_rays not in _LATTICE_STEPS:
            raise InputError(f"edge_rays must be 1, 5 or 13, not {optics.edge_rays}")
        eye, lamp = (_seen_from(device, world_from_stage) for device in (camera, projector))
        rays = _camera_rays(camera)
        pixels = self._covered_pixels(eye)
        centres, points, depth = self._follow(eye, lamp, optics, pixels, rays[pixels])
        lit = centres.light > 0
        edges = _edge_pixels(camera, centres.pixel, depth, lit) & (optics.edge_rays > 1)
        pixels = np.flatnonzero(edges)
        spread = _spread_rays(camera, rays[pixels], optics.edge_rays)
        extra, _, _ = self._follow(eye, lamp, optics, pixels.repeat(optics.edge_rays - 1), spread)
        samples = Samples(*map(np.concatenate, zip(vars(centres).values(), vars(extra).values(), strict=True)))
        samples.albedo[edges[samples.pixel]] /= optics.edge_rays
        xyz = _as_image(camera, centres.pixel, transform_points(world_from_stage, points))
        projector_xy = _as_image(camera, centres.pixel[lit], centres.place[lit])
        return TracedView(calibration, camera, projector, optics, samples, xyz, projector_xy)

    def visible_surface(
        self, calibration: Calibration, angles: Iterable[float], spacing: float = 0.3, max_incidence: float = 75.0
    ) -> Cloud:
        """The part of the subject that the rig can see, as labelled points about `spacing` mm apart.

        A point counts at a stop if both the camera and the projector see it within `max_incidence` degrees of its
        normal; `visible` says at which. The cloud is in the table's frame.
        """
        cloud = sample_surface(self.subject or merge([]), spacing, np.random.default_rng(0))
        assert cloud.normals is not None
        stops = []
        for angle in angles:
            seen = np.ones(len(cloud), bool)
            for device in _devices(calibration):
                placed = _seen_from(device, _table_pose(calibration, angle))
                facing, _, _ = self._exposure(placed, cloud.xyz[seen], cloud.normals[seen])
                seen[seen] = facing > np.cos(np.radians(max_incidence))
            stops.append(seen)
        visible = np.column_stack(stops)
        return replace(cloud, visible=visible).select(visible.sum(axis=1) > 0)

    def _covered_pixels(self, eye: Camera) -> np.ndarray:
        """Flat indices of the pixels inside each part's bounding box."""
        covered = np.zeros(eye.shape, bool)
        for part in self._parts:
            corners = image_points(eye, transform_points(eye.camera_from_world, part.vertices))
            if np.isnan(corners).any():
                return np.arange(covered.size)
            low, high = corners.min(axis=0), corners.max(axis=0)
            pad = 2 + 0.05 * (high - low).max() * eye.distortion.any()  # a lens bows long edges
            (left, top), (right, bottom) = np.clip([low - pad, high + pad], 0, eye.size).astype(int)
            covered[top:bottom, left:right] = True
        return np.flatnonzero(covered)

    def _cast(self, device: Camera, directions: np.ndarray, **options: object) -> np.ndarray:
        origins = np.tile(device.centre.astype(np.float32), (len(directions), 1))
        return self._scene.run(origins, np.ascontiguousarray(directions, np.float32), **options)

    def _follow(
        self, eye: Camera, lamp: Camera, optics: Optics, pixels: np.ndarray, rays: np.ndarray
    ) -> tuple[Samples, np.ndarray, np.ndarray]:
        """The samples of the camera rays that meet a surface, with their points (N, 3) and camera depths (N,)."""
        directions = rays @ eye.camera_from_world[:3, :3].astype(np.float32)
        faces = self._cast(eye, directions)
        hit = faces >= 0
        faces, directions = faces[hit], directions[hit]
        normals, corners = self._normals[faces], self._mesh.faces[faces]
        slope = np.einsum("nd,nd->n", normals, directions)
        depth = np.einsum("nd,nd->n", normals, self._mesh.vertices[corners[:, 0]] - eye.centre) / slope
        points = eye.centre + directions * np.nan_to_num(depth)[:, None]
        facing, place, local = self._exposure(lamp, points, normals * -np.sign(slope)[:, None])
        light = facing * optics.focus**2 / np.einsum("nd,nd->n", local, local)
        albedo = self._texture(points) if self._texture else sum(self._mesh.colour[corner] for corner in corners.T) / 3
        return Samples(pixels[hit], np.asarray(albedo, np.float32), light, place, local[:, 2]), points, depth

    def _exposure(self, device: Camera, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The cosine of incidence (N,) at points, 0 where hidden; their pixels; and them in the device's frame."""
        local = transform_points(device.camera_from_world, points)
        place, towards = image_points(device, local), points - device.centre
        distance = np.sqrt(np.einsum("nd,nd->n", towards, towards))
        towards /= distance[:, None]
        facing = -np.einsum("nd,nd->n", towards, normals)
        clear = (facing > 0) & (abs(place[:, 0] + 0.5 - device.size[0] / 2) < device.size[0] / 2)
        clear &= abs(place[:, 1] + 0.5 - device.size[1] / 2) < device.size[1] / 2
        reach = (distance[clear] - _CLEARANCE).astype(np.float32)
        clear[clear] = self._cast(device, towards[clear], dists=reach) < 0
        return facing * clear, place, local


def trace_board(
    calibration: Calibration,
    texture: np.ndarray,
    size_mm: tuple[float, float],
    world_from_board: np.ndarray,
    optics: Optics | None = None,
) -> TracedView:
    """A printed board. `texture` is uint8, grey or RGB, and covers (width, height) `size_mm`.

    The board's origin is the texture's top left corner, with x along its rows, y down its columns and z into it.
    """
    (width, height), camera = size_mm, calibration.cameras[0]
    corners = np.array([[[0, 0, 0], [width, 0, 0]], [[0, height, 0], [width, height, 0]]], float)
    distance = np.linalg.norm(transform_points(world_from_board, corners.mean(axis=(0, 1))) - camera.centre)
    texels = np.array(texture.shape[1::-1]) / size_mm
    # Blurring the print by a pixel's footprint stands in for many rays a pixel.
    sigma = 0.4 * distance / camera.matrix[0, 0] * texels
    printed = cv2.GaussianBlur(0.05 + texture.astype(np.float32) * (0.85 / 255), (0, 0), sigma[0], sigmaY=sigma[1])

    def albedo(points: np.ndarray) -> np.ndarray:
        from scipy.ndimage import map_coordinates

        places = (points[:, :2] * texels - 0.5).T[::-1]
        planes = [map_coordinates(plane, places, order=1, mode="nearest") for plane in cv2.split(printed)]
        return np.broadcast_to(np.column_stack(planes), points.shape)

    return Stage(sheets(corners, np.ones(3), 0), 0, albedo).trace_at(calibration, world_from_board, optics)


def _devices(calibration: Calibration) -> tuple[Camera, Camera]:
    if calibration.projector is None:
        raise InputError("the calibration has no projector")
    return calibration.cameras[0], calibration.projector


def _table_pose(calibration: Calibration, angle: float) -> np.ndarray:
    if calibration.turntable is None:
        raise InputError("the calibration has no turntable")
    return true_table_pose(calibration.turntable, angle)


def _seen_from(device: Camera, world_from_stage: np.ndarray) -> Camera:
    """The device in the stage's frame: moving it is cheaper than moving the mesh."""
    return replace(device, camera_from_world=device.camera_from_world @ world_from_stage)


@lru_cache(maxsize=2)
def _camera_rays(camera: Camera) -> np.ndarray:
    """(H W, 3) float32 directions through the pixels' centres."""
    pixels = np.stack(np.meshgrid(*map(np.arange, camera.size)), axis=-1)
    return np.vstack([pixel_rays(camera, rows).reshape(-1, 3) for rows in np.array_split(pixels, 64)], dtype=np.float32)


def _spread_rays(camera: Camera, rays: np.ndarray, count: int) -> np.ndarray:
    """The `count` - 1 other rays of each pixel. They are symmetric about its centre, so they shift nothing."""
    steps = np.arange(1, count)[:, None] * [1, _LATTICE_STEPS[count], 0]
    offsets = ((steps + count // 2) % count - count // 2) / count / np.diag(camera.matrix)
    return (rays[:, None] + offsets.astype(np.float32)).reshape(-1, 3)


def _edge_pixels(camera: Camera, pixels: np.ndarray, depth: np.ndarray, lit: np.ndarray) -> np.ndarray:
    """(H W,) bool: the pixels beside an outline, a step or sharp bend in depth, or a shadow's border."""
    state, depths = np.zeros(camera.shape, np.uint8), np.zeros(camera.shape, np.float32)
    state.flat[pixels], depths.flat[pixels] = 1 + lit, depth
    borders = cv2.morphologyEx(state, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
    return (borders | (abs(cv2.Laplacian(depths, -1)) > depths / camera.matrix[0, 0])).ravel()


def _as_image(camera: Camera, pixels: np.ndarray, values: np.ndarray) -> np.ndarray:
    image = np.full((*camera.shape, values.shape[1]), np.nan, np.float32)
    image.reshape(-1, values.shape[1])[pixels] = values
    return image
