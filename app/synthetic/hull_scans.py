"""Hulls to train on, from rigs far more varied, and far worse, than the nominal booth. The real carver makes them."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from phytoscan.app.synthetic.scans import nudged
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import look_at
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import Grid
from phytoscan.segmentation.networks.unet.voxels import seen_colours
from phytoscan.simulation.booth import BOUNDS, booth_calibration, render_booth, render_silhouettes
from phytoscan.simulation.mesh import Mesh
from phytoscan.simulation.plants.truth import label_hull
from phytoscan.simulation.rendering.look import Look

# The pictures' scale, the voxel in mm, and how often the pair is drawn.
BOOTH_GRADES = ((1.0, 1.0, 0.45), (0.7, 1.4, 0.27), (0.5, 2.0, 0.2), (0.3, 3.2, 0.08))
ACROSS_SQUAT, ACROSS_SLENDER = (110, 260), (200, 650)  # Voxels along a plant's longest side.
RING_VIEWS = (8, 10, 12, 12, 13, 15, 18, 24, 36, 60, 72)


def booth_hull(mesh: Mesh, rng: np.random.Generator) -> Cloud:
    """A labelled, coloured cloud from photographs in a booth with its own light, lost views and errors."""
    scale, voxel, _ = BOOTH_GRADES[rng.choice(len(BOOTH_GRADES), p=[grade[2] for grade in BOOTH_GRADES])]
    cameras = list(booth_calibration(scale, rng=rng).cameras)
    if rng.random() < 0.2:
        cameras = [cameras[view] for view in np.sort(rng.permutation(15)[: rng.integers(9, 15)])]
    error = rng.uniform(0, 0.03) * (rng.random() < 0.7)
    true = [nudged(camera, rng, error) for camera in cameras]
    images: list[np.ndarray | None] = list(render_booth(mesh, true, rng, Look.draw(rng)))
    masks = None
    if rng.random() < 0.6:
        # A loose threshold fattens every silhouette, and a capture with masks may lack some photographs.
        masks = _fattened(render_silhouettes(mesh, true), rng.uniform(0, 3.4) * scale)
        for view in rng.permutation(len(cameras))[: rng.integers(5)]:
            images[view] = None
    bounds = (*BOUNDS[0], *BOUNDS[1]) if rng.random() < 0.5 else None
    settings = BoothSettings(voxel, bounds, strict=rng.random() < 0.3, refine=rng.random() < 0.3)
    cloud = reconstruct_booth(cameras, images, masks, settings).cloud
    return replace(label_hull(cloud, mesh, 0.7 * voxel), colour=seen_colours(cloud)) if len(cloud) else _nothing()


def ring_hull(mesh: Mesh, within: np.ndarray, rng: np.random.Generator) -> Cloud:
    """A labelled cloud with no colour, of the box round the points `within` (N, 3), from 8 to 72 silhouettes."""
    low, high = within.min(axis=0).astype(float), within.max(axis=0).astype(float)
    size = (high - low).max()
    voxel = size / rng.uniform(*ACROSS_SQUAT if np.ptp(within[:, :2], axis=0).min() > 0.45 * size else ACROSS_SLENDER)
    cameras = _ring(rng, (low + high) / 2, np.linalg.norm(high - low) / 2, voxel * rng.uniform(0.5, 1.0))
    # Each camera is off by about this many pixels, as the poses' errors or the plant's sway put it.
    error = np.degrees(rng.exponential(0.5) / cameras[0].matrix[0, 0])
    masks = render_silhouettes(mesh, [nudged(camera, rng, error) for camera in cameras])
    grid = Grid.from_bounds([*(low - 4 * voxel * np.array([1, 1, 0])), *(high + 4 * voxel)], voxel)
    xyz, _ = surface_points(carve(cameras, _fattened(masks, rng.uniform(1, 3.2)), grid))
    return label_hull(Cloud(xyz), mesh, 0.7 * voxel) if len(xyz) else _nothing()


def _ring(rng: np.random.Generator, middle: np.ndarray, radius: float, pixel: float) -> list[Camera]:
    """Cameras all round a ball of `radius` mm, at one height or several, in whose pictures a pixel is `pixel` mm."""
    views, distance = int(rng.choice(RING_VIEWS)), radius * rng.uniform(3, 8)
    levels = rng.uniform(0, 0.6, 1) if rng.random() < 0.55 else rng.uniform([-0.5, 0, 0.4], [0.1, 0.4, 1.0])
    elevations = np.resize(levels, views)
    if rng.random() < 0.4:
        elevations[0] = 1.5  # A view from above.
    bearings = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, views, endpoint=False)
    eyes = np.column_stack([np.cos(bearings), np.sin(bearings), np.tan(elevations)]) * np.cos(elevations)[:, None]
    side = int(2.2 * radius / pixel)
    matrix = np.array([[distance / pixel, 0, side / 2], [0, distance / pixel, side / 2], [0, 0, 1]])
    return [
        Camera(str(view), (side, side), matrix, np.zeros(5), look_at(middle + distance * eye, middle))
        for view, eye in enumerate(eyes)
    ]


def _fattened(masks: Sequence[np.ndarray], pixels: float) -> list[np.ndarray]:
    disc = (np.hypot(*np.mgrid[-3:4, -3:4]) <= pixels).astype(np.uint8)
    return [cv2.dilate(mask.view(np.uint8), disc) > 0 for mask in masks]


def _nothing() -> Cloud:
    none = np.zeros(0)
    return Cloud(np.zeros((0, 3)), label=none, instance=none, blade=none)
