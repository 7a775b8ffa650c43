"""Bringing another program's world to ours: its scale, and which way is up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from phytoscan.core.calibration import Calibration, Turntable
from phytoscan.core.camera import Camera
from phytoscan.core.geometry import invert, rigid, rotation_about, transform_points

_LEVEL_DEGREES = 8.0  # A world whose z is this near the pictures' up was levelled on purpose.


def scaled(calibration: Calibration, scale: float) -> Calibration:
    """The rig with every length multiplied by `scale`."""
    if scale == 1:
        return calibration

    def stretch(camera: Camera) -> Camera:
        pose = camera.camera_from_world
        return replace(camera, camera_from_world=rigid(pose[:3, :3], pose[:3, 3] * scale))

    table = calibration.turntable
    return replace(
        calibration,
        cameras=tuple(map(stretch, calibration.cameras)),
        projector=calibration.projector and stretch(calibration.projector),
        turntable=table and replace(table, origin=table.origin * scale),
        bounds=None if calibration.bounds is None else calibration.bounds * scale,
    )


def moved(calibration: Calibration, new_from_old: np.ndarray) -> Calibration:
    """The same rig in another world frame, given by a rigid (4, 4) transform."""
    if np.array_equal(new_from_old, np.eye(4)):
        return calibration

    def move(camera: Camera) -> Camera:
        return replace(camera, camera_from_world=camera.camera_from_world @ invert(new_from_old))

    table, bounds = calibration.turntable, calibration.bounds
    return replace(
        calibration,
        cameras=tuple(map(move, calibration.cameras)),
        projector=calibration.projector and move(calibration.projector),
        turntable=table
        and Turntable(new_from_old[:3, :3] @ table.axis, transform_points(new_from_old, table.origin), table.scale),
        bounds=None if bounds is None else np.sort(transform_points(new_from_old, bounds), axis=0),
    )


def up_in_pictures(cameras: Sequence[Camera]) -> np.ndarray:
    """(3,) the world's upward direction, for cameras that were held level on their way round a plant.

    It is square to the pictures' rows, and on the side of their tops. If they were stored lying on their side it is
    square to their columns instead, and the cameras are taken to look down.
    """
    right, down, forward = np.array([camera.camera_from_world[:3, :3] for camera in cameras]).transpose(1, 0, 2)
    # On the way round a plant the level edge of the pictures swings, and the upright one keeps its direction.
    lying = down.var(axis=0).sum() > right.var(axis=0).sum()
    level, upright = (down, right) if lying else (right, down)
    usual = upright.mean(axis=0)
    # Where all pictures share one level edge, their upright edge settles what that leaves open.
    up = np.linalg.eigh(level.T @ level / len(level) - 1e-3 * np.outer(usual, usual))[1][:, 0]
    return up if up @ (forward if lying else down).mean(axis=0) < 0 else -up


def levelling(cameras: Sequence[Camera]) -> np.ndarray:
    """The (3, 3) rotation that takes `up_in_pictures` to z. It is the identity for a world that is level already."""
    up = up_in_pictures(cameras)
    degrees = float(np.degrees(np.arccos(np.clip(up[2], -1, 1))))
    axis = np.cross(up, (0, 0, 1))
    return np.eye(3) if degrees < _LEVEL_DEGREES else rotation_about(axis if axis.any() else (1, 0, 0), degrees)


def nearest_to_rays(origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(3,) the point nearest to the lines through `origins` (N, 3) along unit `directions` (N, 3).

    Of the many that parallel lines have, it is the one nearest to the origins.
    """
    across, middle = np.eye(3) - directions[:, :, None] * directions[:, None, :], origins.mean(axis=0)
    return middle + np.linalg.lstsq(across.sum(axis=0), np.einsum("nij,nj->i", across, origins - middle), rcond=1e-6)[0]
