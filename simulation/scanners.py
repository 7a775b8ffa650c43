"""Clouds as laser scanners and photogrammetry give them, drawn straight from a mesh with no pictures in between."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE
from phytoscan.core.geometry import look_at, unit
from phytoscan.core.jit import kernel
from phytoscan.simulation.mesh import Mesh, sample_surface
from phytoscan.simulation.rendering.raster import nearness

DEPTH_PIXELS = 320  # The side of the depth picture that says what a view sees.
OVERSAMPLING = 3.0  # Points drawn for each that is kept, which leaves room to lose some and thin the rest evenly.


def laser_scan(mesh: Mesh, points: int, rng: np.random.Generator) -> Cloud:
    """About `points` labelled points on thin surfaces, from a few views that are not quite in register."""
    cloud, spacing = _surface(mesh, points, rng)
    cloud, view = _seen(cloud, mesh, int(rng.integers(4, 13)), spacing, rng)
    assert cloud.normals is not None
    error = _error_unit(mesh, spacing, rng)
    xyz = cloud.xyz + rng.normal(0, error * rng.uniform(0, 0.5), (view.max(initial=0) + 1, 3))[view]
    # A round stalk scatters a beam more than a blade does.
    noise = error * rng.uniform(0.02, 0.3) * np.where(cloud.label == FOLIAGE, 1, rng.uniform(1, 2.5))[:, None]
    xyz += noise * (0.7 * rng.laplace(size=(len(xyz), 1)) * cloud.normals + 0.3 * rng.standard_normal(xyz.shape))
    cloud = _thicken(replace(cloud, xyz=xyz), error * rng.uniform(0, 0.5) * (rng.random() < 0.5), spacing, rng)
    return _thin(_with_holes(cloud, rng.uniform(0, 0.1) * (rng.random() < 0.3), spacing, rng), points, spacing, rng)


def phone_scan(mesh: Mesh, points: int, rng: np.random.Generator) -> Cloud:
    """About `points` labelled points on swollen, lumpy and holed surfaces, as photogrammetry meshes them."""
    cloud, spacing = _surface(mesh, points, rng)
    cloud, _ = _seen(cloud, mesh, int(rng.integers(8, 15)), spacing, rng)
    error = _error_unit(mesh, spacing, rng)
    cloud = _thicken(cloud, error * rng.uniform(0.3, 1.6), spacing, rng)
    lumps = _smooth_noise(cloud.xyz, spacing * rng.uniform(6, 25), 3, rng) * error * rng.uniform(0.1, 0.7)
    cloud = replace(cloud, xyz=cloud.xyz + lumps + rng.normal(0, error * rng.uniform(0.03, 0.4), lumps.shape))
    return _thin(_with_holes(cloud, 0.18 * rng.random() ** 2, spacing, rng), points, spacing, rng)


def _error_unit(mesh: Mesh, spacing: float, rng: np.random.Generator) -> float:
    """The mm that a scan's errors are measured in. Thinning a cloud widens its spacing, but not its errors."""
    return min(spacing, float(np.ptp(mesh.vertices, axis=0).max()) / rng.uniform(90, 250))


def _surface(mesh: Mesh, points: int, rng: np.random.Generator) -> tuple[Cloud, float]:
    """More points than are wanted, and how far apart, in mm, the wanted ones would lie."""
    spacing = float(np.sqrt(mesh.face_areas().sum() / points))
    return sample_surface(mesh, spacing / np.sqrt(OVERSAMPLING), rng), spacing


def _seen(cloud: Cloud, mesh: Mesh, views: int, spacing: float, rng: np.random.Generator) -> tuple[Cloud, np.ndarray]:
    """The points that any of `views` parallel views sees, and for each (N,) one of the views that do."""
    low, high = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
    middle, pixel = (low + high) / 2, np.linalg.norm(high - low) / (DEPTH_PIXELS - 2)
    bearings = rng.uniform(0, 7) + np.linspace(0, 2 * np.pi, views, endpoint=False)
    elevations = rng.uniform(rng.uniform(-0.7, 0.1), rng.uniform(0.4, 1.2), views)
    chosen, best = np.full(len(cloud), -1), np.zeros(len(cloud), np.float32)
    for view, (bearing, elevation) in enumerate(zip(bearings, elevations, strict=True)):
        turn = look_at((0, 0, 0), -np.array([np.cos(bearing), np.sin(bearing), np.tan(elevation)]))[:3, :3]
        to_screen = turn.T * [1, 1, -1] / pixel
        shift = DEPTH_PIXELS / 2 - middle @ to_screen
        nearest = nearness((DEPTH_PIXELS, DEPTH_PIXELS), mesh.vertices @ to_screen + shift, mesh.faces)
        column, row, own = (cloud.xyz @ to_screen + shift).T
        visible = own > nearest[np.rint(row).astype(int), np.rint(column).astype(int)] - max(1.0, 0.3 * spacing / pixel)
        claim = rng.random(len(cloud), np.float32) * visible
        chosen, best = np.where(claim > best, view, chosen), np.maximum(claim, best)
    return cloud.select(chosen >= 0), chosen[chosen >= 0]


def _smooth_noise(xyz: np.ndarray, wavelength: float, bands: int, rng: np.random.Generator) -> np.ndarray:
    """(N, bands) values of about unit size that change over some `wavelength` mm."""
    waves = unit(rng.standard_normal((8, 3))) * rng.lognormal(0, 0.5, (8, 1)) * 2 * np.pi / wavelength
    phases = (xyz @ waves.T + rng.uniform(0, 7, 8)).astype(np.float32)
    return np.sin(phases) @ rng.normal(0, 0.5, (8, bands))


def _thicken(cloud: Cloud, swell: float, spacing: float, rng: np.random.Generator) -> Cloud:
    """Surfaces moved outwards by about `swell` mm. A blade gets two faces."""
    assert cloud.normals is not None and cloud.blade is not None
    side = np.where(cloud.blade > 0, rng.choice([-1, 1], len(cloud)), rng.uniform(0.3, 1))[:, None]
    uneven = (1 + 0.4 * _smooth_noise(cloud.xyz, 20 * spacing, 1, rng)).clip(0)
    return replace(cloud, xyz=cloud.xyz + swell * side * uneven * cloud.normals)


def _with_holes(cloud: Cloud, share: float, spacing: float, rng: np.random.Generator) -> Cloud:
    field = _smooth_noise(cloud.xyz, spacing * rng.uniform(6, 36), 1, rng)[:, 0]
    return cloud.select(field >= np.quantile(field, share))


def _thin(cloud: Cloud, points: int, spacing: float, rng: np.random.Generator) -> Cloud:
    """Thinned as software does it: at random, to one point in each cell of a grid, or to a least distance."""
    order = rng.permutation(len(cloud))
    xyz, way = cloud.xyz[order], rng.random()
    if way < 0.25:
        return cloud.select(order[:points])
    if way < 0.55:
        cells = np.floor((xyz - xyz.min(axis=0)) / (1.15 * spacing)).astype(np.int64)
        _, first, cell = np.unique(cells @ [1, 1 << 20, 1 << 40], return_index=True, return_inverse=True)
        means = np.column_stack([np.bincount(cell, column) for column in xyz.T]) / np.bincount(cell)[:, None]
        return replace(cloud.select(order[first]), xyz=means)
    pairs = KDTree(xyz, balanced_tree=False).query_pairs(0.75 * spacing, output_type="ndarray")
    return cloud.select(order[_spread_out(pairs[np.argsort(pairs[:, 0])], len(xyz))])


@kernel
def _spread_out(close: np.ndarray, count: int) -> np.ndarray:
    """(count,) bool: each point is kept unless an earlier, kept one is close. `close` (M, 2) are sorted pairs."""
    kept = np.ones(count, np.bool_)
    for pair in range(len(close)):
        if kept[close[pair, 0]]:
            kept[close[pair, 1]] = False
    return kept
