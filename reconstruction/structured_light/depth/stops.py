"""Each stop's frames to a patch of surface, a few stops at a time so that the frames need not all be in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, transform_points
from phytoscan.core.patterns.check import Frames, check_frames
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.core.threads import parallel_map, thread_count
from phytoscan.reconstruction.structured_light.decoding.stack import decode, texture
from phytoscan.reconstruction.structured_light.depth.backdrop import Backdrop, find_backdrop
from phytoscan.reconstruction.structured_light.depth.range_image import RangeImage, range_image, to_surfels
from phytoscan.reconstruction.structured_light.depth.triangulation import Triangulator
from phytoscan.reconstruction.structured_light.settings import TurntableSettings
from phytoscan.reconstruction.structured_light.stitching.surfels import XYZ, moved

Item = TypeVar("Item")

_STOPS_AT_ONCE = 4
_BACKDROP_STOPS = 3


@dataclass(frozen=True, eq=False)
class Stop:
    """One stop: `frames` as `decode` takes them, an RGB or grey `colour` picture, and the frames' `names` for errors.

    With no colour picture, the pattern frames give one.
    """

    frames: Frames
    colour: np.ndarray | None = None
    names: Sequence[object] | None = None


@dataclass(frozen=True, eq=False)
class Patch:
    """One stop's `surfels` and `picture`, with a pixel's width and the depth noise in mm.

    The surfels are in the table's frame, or in the camera's if no table is calibrated.
    """

    surfels: np.ndarray
    picture: np.ndarray
    spacing: float
    noise: float
    clipped: bool


def measure_stops(
    calibration: Calibration,
    sequence: PatternSequence,
    stops: Iterable[Stop],
    angles: Sequence[float],
    settings: TurntableSettings,
) -> list[Patch]:
    """Check, decode and triangulate every stop, and cut away the table and the backdrop."""
    camera, table = calibration.cameras[0], calibration.turntable
    projector = sequence.check_projector(calibration.projector)
    triangulator, world_from_camera = Triangulator(camera, projector), invert(camera.camera_from_world)
    poses = [table.table_from_world(angle) @ world_from_camera if table else np.eye(4) for angle in angles]
    # The calibration knows how the mirrors lie even where the patterns were drawn without regard to it.
    shift = np.float32((calibration.row_shift - sequence.row_shift) / 2)

    def measure(numbered: tuple[int, Stop]) -> tuple[RangeImage, np.ndarray]:
        number, stop = numbered
        try:
            check_frames(stop.frames, sequence, stop.names)
            decoded = decode(stop.frames, sequence, calibration.response, settings.decoding)
            if shift and decoded.columns is not None:
                np.add(decoded.columns, shift, out=decoded.columns)
            image = range_image(triangulator.depth(decoded), decoded, camera.matrix[0, 0])
        except InputError as error:
            raise InputError(f"stop {number}: {error}") from error
        return image, texture(stop.frames, sequence).copy() if stop.colour is None else stop.colour

    def cut_out(job: tuple[np.ndarray, tuple[RangeImage, np.ndarray]]) -> Patch:
        pose, (image, picture) = job
        surfels = moved(to_surfels(image, triangulator), pose)
        if backdrop:
            surfels = surfels.compress(backdrop.keeps(surfels, image.noise), axis=0)
        if calibration.bounds is not None and settings.bounds is None:
            surfels = surfels[
                inside(transform_points(world_from_camera @ invert(pose), surfels[XYZ]), calibration.bounds)
            ]
        pixels = camera.project(transform_points(world_from_camera @ invert(pose), surfels[::7, :3]))
        at_edge = np.count_nonzero(~inside(pixels, np.array([(4, 4), np.subtract(camera.size, 5)])))
        return Patch(surfels, picture, image.spacing, image.noise, bool(at_edge >= 2))

    measured = chain.from_iterable(parallel_map(measure, batch) for batch in _batches(_counted(stops, len(angles))))
    first = list(islice(measured, _BACKDROP_STOPS))
    backdrop = None
    if table and not settings.keep_backdrop:
        turn = np.abs((np.diff(angles[: len(first)]) * table.scale + 180) % 360 - 180).min(initial=180)
        images = [image for image, _ in first]
        backdrop = find_backdrop(images, turn, camera, poses[0]) if len(first) > 1 else Backdrop(np.array([np.inf]))
    jobs = zip(poses, chain(first, measured), strict=True)
    return [patch for batch in _batches(jobs) for patch in parallel_map(cut_out, batch)]


def inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """(N,) bool: which points (N, d) lie between the two corners (2, d) of a box."""
    return np.logical_and.reduce(
        [(axis >= low) & (axis <= high) for axis, low, high in zip(points.T, *box, strict=True)]
    )


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, min(thread_count(), _STOPS_AT_ONCE))):
        yield batch


def _counted(stops: Iterable[Stop], expected: int) -> Iterator[tuple[int, Stop]]:
    count = 0
    for count, stop in enumerate(stops, 1):
        if count > expected:
            raise InputError(f"there are more stops than the {expected} angles")
        yield count - 1, stop
    if count < expected:
        raise InputError(f"there are {count} stops for {expected} angles")
