"""Which camera has moved, from the silhouettes of an ordinary plant."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from phytoscan.calibration.checking import Check, Movement, conclude
from phytoscan.calibration.solving.model import twists
from phytoscan.calibration.solving.observations import listed
from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, rigid, transform_points, unit
from phytoscan.reconstruction.carving.repair.poses import refine_poses
from phytoscan.reconstruction.carving.repair.robust_carve import carve_robustly
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import find_shared_volume

# A sound calibration of a real booth leaves a camera up to 2.5 px and 0.06 degrees of roll from its silhouettes.
TOLERANCE_PX = 4.0
ROLL_DEGREES = 0.12
MIN_VIEWS = 4
_RAYS = 12_000  # Outline rays from which the poses are refined.
_COARSE_SIDES = (240, 600)  # Pixels: the picture sizes at which a large turn is found first.
_FEWEST_RAYS = 50  # For each camera. Fewer do not fix its six freedoms against the outline's noise.
_SAMPLE = 2000  # Points of the plant, enough to tell how far it moves in a picture.
_USUAL_SIDE_PX = 1920  # The picture length that `TOLERANCE_PX` is stated for.
_COVERED = 100  # Of 255. Under half, so that a stem survives in a reduced mask.
_COARSE_RAYS = 1500  # Enough for a fit that only has to come within reach.


def check_silhouettes(calibration: Calibration, masks: dict[str, np.ndarray], tolerance: float | None = None) -> Check:
    """Check a booth's cameras against one plant's (h, w) bool silhouettes, by camera name.

    A camera has moved if the plant lies more than `tolerance` pixels from where the others put it: by default 4 in a
    picture 1920 long. A turn about its own axis hardly moves the plant, so 0.12 degrees of that count the same.
    """
    cameras, views = [calibration.camera(name) for name in masks], list(masks.values())
    if len(cameras) < MIN_VIEWS:
        raise InputError(f"a check from silhouettes needs {MIN_VIEWS} views, and there are {len(cameras)}")
    tolerance = tolerance or _usual_tolerance(cameras[0])
    stage = find_shared_volume(cameras)
    start = _roughly_aligned(cameras, views, stage.bounds)
    carving = carve_robustly(start, views, stage.grid(2 * stage.voxel), refine=False)
    if carving.left_out:
        faults = "; ".join(f"{cameras[view].name}: {reason}" for view, reason in carving.left_out.items())
        return conclude(calibration, [], [], f"A camera has moved far, or its picture is spoilt ({faults}).")
    plant = surface_points(carving.hull)[0]
    fit = refine_poses(start, views, rays=_RAYS) if len(plant) else None
    if fit is None or fit.rays < _FEWEST_RAYS * len(cameras):
        raise InputError("the silhouettes show too little of a plant to check the cameras")
    plant = plant[:: 1 + len(plant) // _SAMPLE]

    sizes = np.array([_size(old, new, plant) for old, new in zip(cameras, fit.cameras, strict=True)])
    now, doubt = list(fit.cameras), None
    # Moving the suspects alone keeps the others from sharing their error. The fit holds a camera back towards where it
    # started, so it is run twice.
    suspects = np.flatnonzero(sizes > max(tolerance / 2, 2 * np.median(sizes))).tolist()
    for _ in range(2 * bool(suspects)):
        mixed = [now[view] if view in suspects else camera for view, camera in enumerate(cameras)]
        alone = refine_poses(mixed, views, suspects, rays=_RAYS).cameras
        for view in suspects:
            turned = _turned(cameras[view], alone[view], plant)
            only_turned = Movement.between(turned, alone[view], plant).pixels < tolerance / 3
            now[view] = turned if only_turned else alone[view]
            sizes[view] = _size(cameras[view], now[view], plant)
    moved = sizes > tolerance
    if moved.mean() > 1 / 3 or np.median(sizes) > tolerance / 2 or fit.after_px > tolerance / 2:
        names = listed([cameras[view].name for view in np.argsort(-sizes)[:3]])
        doubt = f"Many cameras disagree, {names} the most: one moved far, the plant swayed, or all is off."
    movements = [
        Movement.between(old, new, plant, flag) for old, new, flag in zip(cameras, now, moved.tolist(), strict=True)
    ]
    return conclude(calibration, now, movements, doubt)


def _usual_tolerance(camera: Camera) -> float:
    return TOLERANCE_PX * max(0.5, max(camera.size) / _USUAL_SIDE_PX)


def _size(before: Camera, after: Camera, plant: np.ndarray) -> float:
    roll = twists((after.camera_from_world @ invert(before.camera_from_world))[None])[0, 2]
    return max(
        Movement.between(before, after, plant).pixels, np.degrees(abs(roll)) / ROLL_DEGREES * _usual_tolerance(before)
    )


def _turned(before: Camera, after: Camera, points: np.ndarray) -> Camera:
    """`before`, turned on the spot to see `points` most as `after` does. Outlines hardly tell that from a shift."""
    rays = (unit(transform_points(camera.camera_from_world, points)) for camera in (after, before))
    turn = rigid(Rotation.align_vectors(*rays)[0].as_matrix())
    return replace(before, camera_from_world=turn @ before.camera_from_world)


def _roughly_aligned(cameras: Sequence[Camera], masks: Sequence[np.ndarray], bounds: np.ndarray) -> list[Camera]:
    """Turn cameras that are far off to within reach of the fit, which reaches further in smaller pictures."""
    now, places = list(cameras), bounds.mean(axis=0) + np.vstack([np.eye(3), -np.eye(3)]) * np.ptp(bounds, axis=0) / 5
    for side in (side for side in _COARSE_SIDES if side < max(cameras[0].size)):
        small = [camera.scaled(side / max(camera.size)) for camera in now]
        reduced = [
            cv2.resize(mask.view(np.uint8) * np.uint8(255), camera.size, interpolation=cv2.INTER_AREA) > _COVERED
            for camera, mask in zip(small, masks, strict=True)
        ]
        fit = refine_poses(small, reduced, rays=_COARSE_RAYS)
        for view in np.flatnonzero(fit.shift_px > max(2.0, 4 * np.median(fit.shift_px))):
            now[view] = _turned(now[view], fit.cameras[view], places)
    return now
