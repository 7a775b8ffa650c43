"""The carver beside the dense baseline and Open3D. `--full` also runs Open3D at 1 mm: minutes and 10 GB."""

import time

import numpy as np

from benchmarks.speed.peers.baselines import BOUNDS, Scene, dense_carving_seconds, tomato_scene
from benchmarks.speed.rows import Race
from benchmarks.timing import best_of
from phytoscan.core.errors import import_open3d
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.repair.robust_carve import carve_robustly
from phytoscan.reconstruction.carving.volume import Grid


def open3d_seconds(scene: Scene, voxel: float) -> float:
    """Seconds to carve Open3D's dense grid, not counting making it."""
    o3d = import_open3d()
    views = []
    for camera, mask in zip(scene.cameras, scene.masks, strict=True):
        view = o3d.camera.PinholeCameraParameters()
        view.intrinsic = o3d.camera.PinholeCameraIntrinsic(*camera.size, camera.matrix.copy())
        view.extrinsic = camera.camera_from_world.copy()
        views.append((o3d.geometry.Image(mask.astype(np.float32)), view))
    grid = o3d.geometry.VoxelGrid.create_dense(np.zeros(3), np.zeros(3), voxel, *BOUNDS[3:])
    start = time.perf_counter()
    for image, view in views:
        grid.carve_silhouette(image, view, keep_voxels_outside_image=False)
    return time.perf_counter() - start


def carving_seconds(carver, voxel=1.0):
    scene, grid = tomato_scene(), Grid.from_bounds(BOUNDS, voxel)
    return best_of(lambda: carver(scene.cameras, scene.masks, grid), 20)


def against_baseline(condition=""):
    for name, carver in (("strict", carve), ("default", carve_robustly)):
        yield Race(f"Carve, {name}{condition}", carving_seconds(carver), "Baseline", dense_carving_seconds())


def measure(folder, full):
    yield from against_baseline()
    for voxel in (4, 1) if full else (4,):
        yield Race(
            f"Carve at {voxel} mm", carving_seconds(carve, voxel), "Open3D", open3d_seconds(tomato_scene(), voxel)
        )
