"""Which camera has moved since it was calibrated, from one pose of a board."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from phytoscan.calibration.solving.adjustment import Problem, adjust, noise_of, rms
from phytoscan.calibration.solving.initial import place_boards
from phytoscan.calibration.solving.model import CAMERA, POSE, RigParameters, known_cameras, residuals
from phytoscan.calibration.solving.observations import Observations, gather, listed
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.core.calibration import Calibration, Quality
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, rotation_angle

BOARD_TOLERANCE_PX = 1.0
# A knock turns a camera far more than it shifts it, and one view can hardly tell the two apart.
_KNOCK = [*[np.radians(1.0)] * 3, *[3.0] * 3]
_RIVAL_FACTOR = 1.2  # A second camera whose release leaves at most this many times the error is as likely a culprit.
_SHARED_NOISE = 3  # Times the corners' noise. A view's errors are alike, so its corners tell less than their number.
_LEAST_NOISE_PX = 0.1  # No real picture is better.


@dataclass(frozen=True)
class Movement:
    """How a camera differs from its calibration: its turn, and how far that moves the scene in pixels and in mm."""

    camera: str
    moved: bool
    degrees: float
    pixels: float
    millimetres: float

    @classmethod
    def between(cls, before: Camera, after: Camera, points: np.ndarray, moved: bool = False) -> "Movement":
        """The change in a camera, as it shows at world `points` (n, 3)."""
        pixels = float(np.sqrt(np.nanmean(((after.project(points) - before.project(points)) ** 2).sum(axis=1))))
        degrees = rotation_angle(after.camera_from_world @ invert(before.camera_from_world))
        pixel = float(np.linalg.norm(points.mean(axis=0) - before.centre) / before.matrix[0, 0])
        return cls(before.name, moved, degrees, pixels, pixels * pixel)


@dataclass(frozen=True, eq=False)
class Check:
    """`movements` of the cameras that could be checked, and the names of those `unchecked`.

    `doubt` is set when the cameras disagree but none can be blamed. Otherwise `corrected` is the calibration with the
    moved cameras at their new poses.
    """

    movements: tuple[Movement, ...]
    unchecked: tuple[str, ...]
    corrected: Calibration | None
    doubt: str | None = None

    @property
    def moved(self) -> list[Movement]:
        return [movement for movement in self.movements if movement.moved]

    @property
    def passed(self) -> bool:
        return not (self.moved or self.doubt)


def conclude(
    calibration: Calibration, now: Sequence[Camera], movements: Sequence[Movement], doubt: str | None
) -> Check:
    """The outcome of a check, given the cameras as they are `now` and their movements."""
    checked = {one.camera for one in movements}
    unchecked = tuple(camera.name for camera in calibration.cameras if camera.name not in checked)
    if doubt:
        return Check(tuple(replace(one, moved=False) for one in movements), unchecked, None, doubt)
    new = {camera.name: camera for camera, one in zip(now, movements, strict=True) if one.moved}
    quality = calibration.quality or Quality()
    corrections = [*quality.details.get("corrections", []), *(asdict(one) for one in movements if one.moved)]
    corrected = replace(
        calibration,
        cameras=tuple(new.get(camera.name, camera) for camera in calibration.cameras),
        quality=replace(quality, details={**quality.details, "corrections": corrections}),
    )
    return Check(tuple(movements), unchecked, corrected if new else calibration)


def check_board(
    calibration: Calibration, board: Board, views: Mapping[str, Detection], tolerance: float | None = None
) -> Check:
    """Check the cameras, or the camera and the projector, that see one pose of a board.

    A camera has moved if the others place the board more than `tolerance` pixels from where it sees it. The default is
    1, or twice the calibration's held-out error if that is more.
    """
    held_out = calibration.quality and calibration.quality.held_out_rms_px
    tolerance = tolerance or max(BOARD_TOLERANCE_PX, 2 * (held_out or 0.0))
    devices = [device for device in (*calibration.cameras, calibration.projector) if device]
    devices = [device for device in devices if device.name in views and views[device.name].usable(board)]
    if len(devices) < 2:
        raise InputError(f"a check needs the board in two views, and it was found in {len(devices)}")
    model, seen = place_boards(*known_cameras(devices, gather(board, {"pose": views}, [d.name for d in devices])[0]))
    points = model.world_points(seen)

    def posed(fitted: RigParameters) -> list[Camera]:
        return [replace(d, camera_from_world=pose) for d, pose in zip(devices, fitted.camera_from_world, strict=True)]

    moved: list[int] = []
    rivals: list[int] = []
    steady = list(range(len(devices)))
    # Free the camera that best explains the disagreement, for as long as it goes further than the tolerance.
    while len(steady) > 2 and not rivals:
        trials = {index: _release(model, seen, [*moved, index]) for index in steady}
        left = {index: rms(residuals(trial, seen)) for index, trial in trials.items()}
        suspect, rival = sorted(steady, key=left.__getitem__)[:2]
        if Movement.between(devices[suspect], posed(trials[suspect])[suspect], points).pixels <= tolerance:
            break
        if left[rival] < min(_RIVAL_FACTOR * left[suspect], tolerance / 2):
            rivals = [suspect, rival]
        else:
            moved.append(steady.pop(steady.index(suspect)))

    fitted = _release(model, seen, moved)
    errors = residuals(fitted, seen)
    strain = {index: rms(errors[seen.camera == index]) for index in steady}
    # The board's pose takes up half of what two views disagree by.
    if not rivals and (max(strain.values()) > tolerance / (2 if len(steady) == 2 else 1) or len(moved) > len(steady)):
        rivals = list(range(len(devices)))
    names = listed([devices[index].name for index in rivals])
    doubt = f"{names} disagree by {max(strain.values()):.1f} px, and this pose cannot show which has moved."
    now = posed(fitted)
    movements = [Movement.between(old, new, points, True) for old, new in zip(devices, now, strict=True)]
    for index, pixels in strain.items():
        pixel = np.linalg.norm(points.mean(axis=0) - devices[index].centre) / devices[index].matrix[0, 0]
        movements[index] = Movement(devices[index].name, False, 0.0, pixels, float(pixels * pixel))
    return conclude(calibration, now, movements, doubt if rivals else None)


def _release(model: RigParameters, seen: Observations, cameras: list[int]) -> RigParameters:
    """The board's pose fitted to all views, with these cameras free to have been knocked."""
    deviations, fitted = np.zeros((len(seen.cameras), CAMERA)), model
    deviations[cameras, POSE] = _KNOCK
    for noise in (1.0, None):
        problem = Problem(
            model, deviations, noise=noise or max(_SHARED_NOISE * noise_of(residuals(fitted, seen)), _LEAST_NOISE_PX)
        )
        fitted = adjust(problem, fitted, seen, rounds=8, tolerance=1e-4)
    return fitted
