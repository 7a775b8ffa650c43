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
from phytoscan.reconstruction.structured_light.decoding.stack import DecodeSettings, decode, texture
from phytoscan.reconstruction.structured_light.depth.backdrop import Backdrop, find_backdrop
from phytoscan.reconstruction.structured_light.depth.range_image import RangeImage, range_image, to_surfels
from phytoscan.reconstruction.structured_light.depth.triangulation import Triangulator
from phytoscan.reconstruction.structured_light.settings import TurntableSettings
from phytoscan.reconstruction.structured_light.stitching.surfels import XYZ, moved

Item = TypeVar("Item")

_STOPS_AT_ONCE = 4  # More would only hold more frames in memory.
_BACKDROP_STOPS = 3  # What stays put in two of the first three is backdrop.
_EDGE_PX = 4  # A plant this near the edge of the picture is taken to go on past it.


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


class DepthReader:
    """Turns one stop's frames after another into depth, from any thread, and keeps count of their doubts."""

    def __init__(
        self, calibration: Calibration, sequence: PatternSequence, decoding: DecodeSettings | None = None
    ) -> None:
        self._calibration, self._sequence, self._decoding = calibration, sequence, decoding
        self.triangulator = Triangulator(calibration.cameras[0], sequence.check_projector(calibration.projector))
        self._doubts: list[str | None] = []

    def read(self, frames: Frames, names: Sequence[object] | None = None) -> RangeImage:
        """Check, decode and triangulate a stack. `names` are those of its frames, for errors."""
        calibration, sequence = self._calibration, self._sequence
        check_frames(frames, sequence, names)
        decoded = decode(frames, sequence, calibration.response, self._decoding)
        self._doubts.append(decoded.doubt)
        # The calibration knows how the mirrors lie even where the patterns were drawn without regard to it.
        shift = np.float32((calibration.row_shift - sequence.row_shift) / 2)
        if shift and decoded.columns is not None:
            np.add(decoded.columns, shift, out=decoded.columns)
        return range_image(self.triangulator.depth(decoded), decoded, calibration.cameras[0].matrix[0, 0])

    def check_description(self) -> None:
        """Refuse a description of the patterns that most stops so far disagree with. A few may only have swayed."""
        doubts = sorted(filter(None, self._doubts))
        if 2 * len(doubts) > len(self._doubts):
            raise InputError(f"{doubts[0]}; or else the plant moved while the frames were taken")


def measure_stops(
    calibration: Calibration,
    sequence: PatternSequence,
    stops: Iterable[Stop],
    angles: Sequence[float],
    settings: TurntableSettings,
) -> list[Patch]:
    """Check, decode and triangulate every stop, and cut away the table and the backdrop."""
    camera, table = calibration.cameras[0], calibration.turntable
    reader, world_from_camera = DepthReader(calibration, sequence, settings.decoding), invert(camera.camera_from_world)
    poses = [table.table_from_world(angle) @ world_from_camera if table else np.eye(4) for angle in angles]

    def measure(numbered: tuple[int, Stop]) -> tuple[RangeImage, np.ndarray]:
        number, stop = numbered
        try:
            image = reader.read(stop.frames, stop.names)
        except InputError as error:
            raise InputError(f"stop {number}: {error}") from error
        return image, texture(stop.frames, sequence).copy() if stop.colour is None else stop.colour

    def cut_out(job: tuple[np.ndarray, tuple[RangeImage, np.ndarray]]) -> Patch:
        pose, (image, picture) = job
        surfels = moved(to_surfels(image, reader.triangulator), pose)
        if backdrop:
            surfels = surfels.compress(backdrop.keeps(surfels, image.noise), axis=0)
        if calibration.bounds is not None and settings.bounds is None:
            surfels = surfels[
                inside(transform_points(world_from_camera @ invert(pose), surfels[XYZ]), calibration.bounds)
            ]
        pixels = camera.project(transform_points(world_from_camera @ invert(pose), surfels[::7, :3]))
        at_edge = np.count_nonzero(
            ~inside(pixels, np.array([(_EDGE_PX, _EDGE_PX), np.subtract(camera.size, _EDGE_PX + 1)]))
        )
        return Patch(surfels, picture, image.spacing, image.noise, bool(at_edge >= 2))

    measured = chain.from_iterable(parallel_map(measure, batch) for batch in _batches(_counted(stops, len(angles))))
    first = list(islice(measured, _BACKDROP_STOPS))
    backdrop = None
    if table and not settings.keep_backdrop:
        turn = np.abs((np.diff(angles[: len(first)]) * table.scale + 180) % 360 - 180).min(initial=180)
        images = [image for image, _ in first]
        backdrop = find_backdrop(images, turn, camera, poses[0]) if len(first) > 1 else Backdrop(np.array([np.inf]))
    jobs = zip(poses, chain(first, measured), strict=True)
    patches = [patch for batch in _batches(jobs) for patch in parallel_map(cut_out, batch)]
    reader.check_description()
    return patches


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
