"""The dense carving baseline, and the scene that it runs on."""

import os
from dataclasses import dataclass
from functools import cache

import numba
import numpy as np

from benchmarks.timing import best_of, real_data
from phytoscan.core.camera import Camera
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.files import list_files
from phytoscan.core.formats.images import read_image
from phytoscan.core.formats.masks import as_mask
from phytoscan.core.threads import thread_count

BOUNDS = (0.0, 0.0, 0.0, 400.0, 400.0, 700.0)
MEASURED = "PHYTOSCAN_BASELINE_SECONDS"  # The variable by which one run's processes share one baseline.


@dataclass(frozen=True)
class Scene:
    """Fifteen pinhole views of a tomato. `source` says whether it is real or simulated."""

    source: str
    cameras: list[Camera]
    masks: list[np.ndarray]


@cache
def tomato_scene() -> Scene:
    """The real Maxi-Marvin tomato's annotation masks where they are present, else a simulated plant's silhouettes."""
    if folder := real_data("maxi-marvin-tomato"):
        masks = [as_mask(read_image(path)) for path in list_files(folder / "annotations", [".png"])]
        return Scene("real tomato", list(read_cameras(folder / "camera_poses").cameras), masks)
    from phytoscan.simulation.booth import booth_calibration, render_silhouettes
    from phytoscan.simulation.tomato import grow_tomato

    cameras = list(booth_calibration().cameras)
    plant = grow_tomato(np.random.default_rng(0), height=650)
    return Scene("simulated tomato", cameras, render_silhouettes(plant.mesh, cameras))


@numba.njit(parallel=True, cache=True)
def _dense(projections: np.ndarray, masks: np.ndarray, lower: np.ndarray, voxel: float, out: np.ndarray) -> None:
    for i in numba.prange(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                x, y, z = lower[0] + (i + 0.5) * voxel, lower[1] + (j + 0.5) * voxel, lower[2] + (k + 0.5) * voxel
                keep = True
                for view in range(len(projections)):
                    p = projections[view]
                    depth = p[2, 0] * x + p[2, 1] * y + p[2, 2] * z + p[2, 3]
                    u = int(np.floor((p[0, 0] * x + p[0, 1] * y + p[0, 2] * z + p[0, 3]) / depth + 0.5))
                    v = int(np.floor((p[1, 0] * x + p[1, 1] * y + p[1, 2] * z + p[1, 3]) / depth + 0.5))
                    if u < 0 or v < 0 or u >= masks.shape[2] or v >= masks.shape[1] or not masks[view, v, u]:
                        keep = False
                        break
                out[i, j, k] = keep


def dense_carve(cameras: list[Camera], masks: np.ndarray, voxel: float = 1.0) -> np.ndarray:
    """Occupancy [x, y, z] of the booth's volume: a parallel loop that leaves a voxel at its first rejection."""
    numba.set_num_threads(min(thread_count(), numba.config.NUMBA_NUM_THREADS))
    projections = np.array([camera.matrix @ camera.camera_from_world[:3] for camera in cameras])
    lower, upper = np.reshape(BOUNDS, (2, 3))
    out = np.empty(np.rint((upper - lower) / voxel).astype(int), bool)
    _dense(projections, masks, lower, float(voxel), out)
    return out


def dense_carving_seconds(voxel: float = 1.0) -> float:
    """Wall time of the dense baseline on `tomato_scene()`, whose `source` belongs in any table that uses this."""
    return float(os.environ[MEASURED]) if voxel == 1 and MEASURED in os.environ else _dense_seconds(float(voxel))


@cache
def _dense_seconds(voxel: float) -> float:
    scene = tomato_scene()
    masks = np.stack(scene.masks)
    dense_carve(scene.cameras, masks, 20.0)
    return best_of(lambda: dense_carve(scene.cameras, masks, voxel), repeats=3, warm_up=False)
