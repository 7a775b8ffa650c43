"""Board points seen by cameras, as flat arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import natural_key

MAX_CAMERAS = 200
MAX_POSES = 2000

# Detections by pose name, then by camera name.
Sightings = Mapping[str, Mapping[str, Detection]]


@dataclass(frozen=True, eq=False)
class Observations:
    """One row for each point that a camera saw. The rows of one view, a camera at a pose, lie together.

    `camera`, `pose` and `point` are (n,) indices into `cameras`, `poses` and `board.points`; `pixels` is (n, 2).
    """

    board: Board
    cameras: tuple[str, ...]
    sizes: tuple[tuple[int, int], ...]
    poses: tuple[str, ...]
    camera: np.ndarray
    pose: np.ndarray
    point: np.ndarray
    pixels: np.ndarray

    def __len__(self) -> int:
        return len(self.point)

    def where(self, keep: np.ndarray | slice) -> "Observations":
        """Some of the rows. Cameras and poses keep their indices."""
        return replace(
            self, camera=self.camera[keep], pose=self.pose[keep], point=self.point[keep], pixels=self.pixels[keep]
        )

    @cached_property
    def edges(self) -> np.ndarray:
        """(views + 1,) the row at which each view starts, then the number of rows."""
        return np.append(np.flatnonzero(np.diff(self.pose * len(self.cameras) + self.camera, prepend=-1)), len(self))

    @cached_property
    def views(self) -> dict[tuple[int, int], slice]:
        """The rows of each (camera, pose)."""
        spans = zip(self.edges[:-1].tolist(), self.edges[1:].tolist(), strict=True)
        return {(int(self.camera[start]), int(self.pose[start])): slice(start, stop) for start, stop in spans}

    @property
    def seen(self) -> np.ndarray:
        """(cameras, poses) bool: which views exist."""
        seen = np.zeros((len(self.cameras), len(self.poses)), bool)
        seen[self.camera, self.pose] = True
        return seen

    def coverage(self, camera: int) -> float:
        """The share of a camera's picture that lies among the points seen in it."""
        pixels, (width, height) = self.pixels[self.camera == camera].astype(np.float32), self.sizes[camera]
        return cv2.contourArea(cv2.convexHull(pixels)) / (width * height) if len(pixels) > 2 else 0.0


def gather(board: Board, sightings: Sightings, cameras: Sequence[str] = ()) -> tuple[Observations, list[str]]:
    """The usable views, and a note on those skipped. `cameras` gives their order, which is otherwise by name."""
    names = tuple(cameras or sorted({name for views in sightings.values() for name in views}, key=natural_key))
    if len(names) > MAX_CAMERAS or len(sightings) > MAX_POSES:
        raise InputError(f"at most {MAX_CAMERAS} cameras and {MAX_POSES} poses can be calibrated at once")
    sizes: dict[str, tuple[int, int]] = {}
    rows, pixels, skipped = [np.zeros((3, 0), int)], [np.zeros((0, 2))], []
    for pose, (pose_name, views) in enumerate(sightings.items()):
        for camera, name in enumerate(names):
            if (found := views.get(name)) is None:
                continue
            if sizes.setdefault(name, found.size) != found.size:
                now, before = ("{}x{}".format(*size) for size in (found.size, sizes[name]))
                raise InputError(f"{pose_name}: the picture of {name} is {now} pixels, but its others are {before}")
            if found.usable(board):
                rows.append(np.stack(np.broadcast_arrays(camera, pose, found.ids)))
                pixels.append(found.pixels)
            elif len(found.ids):
                skipped.append(f"{name} at {pose_name}")
    notes = [f"Views skipped for too few corners, or all in a line: {listed(skipped)}."] if skipped else []
    known = tuple(sizes.get(name, (1, 1)) for name in names)
    camera_of, pose_of, point_of = np.hstack(rows)
    return Observations(board, names, known, tuple(sightings), camera_of, pose_of, point_of, np.vstack(pixels)), notes


def listed(names: Sequence[str], limit: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
