"""A camera and a projector together. The projector is solved as a second camera; the world is the camera's frame."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from phytoscan.calibration.solving.adjustment import Fit, Problem
from phytoscan.calibration.solving.flaws import solve_with_flaws
from phytoscan.calibration.solving.initial import (
    lens_deviations,
    place_boards,
    shape_deviations,
    single_lens,
    usual_lens,
)
from phytoscan.calibration.solving.model import CAMERA, LENS, POSE, RigParameters, pinhole_lens
from phytoscan.calibration.solving.observations import Observations, gather, listed
from phytoscan.calibration.steps import as_step
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.calibration.targets.projector_corners import LitBoard
from phytoscan.calibration.verdict import (
    MIN_POSES,
    TILT_DEGREES,
    Result,
    as_notes,
    judge_rig,
    refusal,
    tilt_spread,
    too_few_poses,
)
from phytoscan.core.calibration import Calibration
from phytoscan.core.geometry import rigid

PROJECTOR = "projector"

_FLIPPED = (
    "Poor conditioning: the projector's picture is a mirror image, which no lens can give. "
    "Undo its flip (ceiling or rear projection), or check that the frames code columns before rows."
)


def solve_projector(
    board: Board,
    poses: Mapping[str, LitBoard],
    row_shift: float = 0.0,
    response: np.ndarray | None = None,
    camera: str = "camera",
) -> Result:
    """Calibrate from board poses by name, as `read_lit_board` gives them.

    `row_shift` is that of the patterns. Without a `response`, the one that the poses' fringes show is kept, if any.
    """
    faults = {name: pose.fault for name, pose in poses.items() if pose.fault}
    mirrored = [name for name, pose in poses.items() if name not in faults and _mirrored(board, pose)]
    if 2 * len(mirrored) > len(poses) - len(faults):
        return refusal(_FLIPPED)
    faults |= dict.fromkeys(mirrored, "its patterns are mirrored, as when the row and column stacks are swapped")
    notes = [
        f"Dropped {listed([name for name in faults if faults[name] == fault])}: {fault}."
        for fault in dict.fromkeys(faults.values())
    ]
    views = {name: {camera: p.camera, PROJECTOR: p.projector} for name, p in poses.items() if name not in faults}
    if len(views) < MIN_POSES:
        return refusal(f"{len(views)} of {len(poses)} poses can be used, and {MIN_POSES} are needed.", notes)

    seen = gather(board, views, (camera, PROJECTOR))[0]
    model = RigParameters(
        np.array([single_lens(seen, 0)] * 2), np.tile(np.eye(4), (2, 1, 1)), np.tile(np.eye(4), (len(views), 1, 1))
    )
    model = place_boards(model, seen.where(seen.camera == 0))[0]
    if (tilt := tilt_spread(model.world_from_board[:, :3, 2])) < TILT_DEGREES[1]:
        reason = f"Poor conditioning: the board poses are parallel to within {tilt:.0f} degrees."
        return refusal(f"{reason} Add poses tilted 30 degrees each way.", notes)
    fit = _fit(_with_projector(model, seen), seen)
    if lack := too_few_poses(fit):
        return refusal(lack, notes)

    curves = [poses[name].response for name in views if poses[name].response is not None]
    if response is None and curves:
        response = np.median(np.array(curves), axis=0)
    first, second = fit.model.cameras(seen)
    calibration = Calibration((first,), second, row_shift=row_shift, response=response)
    return as_step(judge_rig(fit, calibration).with_findings(*as_notes(notes)), "projector")


def _mirrored(board: Board, pose: LitBoard) -> bool:
    def handedness(found: Detection) -> float:
        points = board.points[found.ids, :2]
        return np.linalg.det((points - points.mean(axis=0)).T @ found.pixels)

    return handedness(pose.camera) * handedness(pose.projector) < 0


def _with_projector(model: RigParameters, seen: Observations) -> RigParameters:
    """Resect the projector from the corners that the camera placed. This assumes nothing of its centre or aspect."""
    thrown = seen.where(seen.camera == 1)
    points, pixels = model.world_points(thrown), thrown.pixels
    chosen = [np.ones(len(points), bool)]
    if len(seen.poses) > MIN_POSES:
        # One bad pose must not spoil the start, so each is left out in turn.
        chosen += [thrown.pose != pose for pose in range(len(seen.poses))]
    options = [_projection(points[rows], pixels[rows]) for rows in chosen]
    images = np.column_stack([points, np.ones(len(points))]) @ np.array(options).mT
    best = options[np.argmin(np.median(np.linalg.norm(images[..., :2] / images[..., 2:] - pixels, axis=2), axis=1))]
    matrix, rotation, centre = cv2.decomposeProjectionMatrix(best * np.sign(np.linalg.det(best[:, :3])))[:3]
    lenses = np.array([model.lenses[0], pinhole_lens(matrix / matrix[2, 2])])
    poses = np.array([np.eye(4), rigid(rotation, -rotation @ centre[:3] / centre[3])])
    return replace(model, lenses=lenses, camera_from_world=poses)


def _projection(points: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(3, 4) by the normalised direct linear transform."""

    def normaliser(values: np.ndarray) -> np.ndarray:
        matrix = np.eye(values.shape[1] + 1)
        matrix[:-1, -1] = -values.mean(axis=0)
        matrix[:-1] /= values.std(axis=0).mean()
        return matrix

    to_unit, to_square = normaliser(points), normaliser(pixels)
    world = np.column_stack([points, np.ones(len(points))]) @ to_unit.T
    u, v = (pixels @ to_square[:2, :2] + to_square[:2, 2]).T
    design = np.block([[world, 0 * world, -u[:, None] * world], [0 * world, world, -v[:, None] * world]])
    return np.linalg.inv(to_square) @ np.linalg.eigh(design.T @ design)[1][:, 0].reshape(3, 4) @ to_unit


def _fit(model: RigParameters, seen: Observations) -> Fit:
    deviations = np.zeros((2, CAMERA))
    deviations[0, LENS], deviations[1, LENS] = lens_deviations(seen, 0), lens_deviations(seen, 1)
    # A projector's axis meets the edge of its picture or passes outside it, and diamond mirrors are not square.
    deviations[1, POSE], deviations[1, LENS.start : LENS.start + 4] = np.inf, np.inf
    expected = replace(model, lenses=np.array([usual_lens(seen.sizes[0], model.lenses[0, 0]), model.lenses[1]]))
    return solve_with_flaws(Problem(expected, deviations, shape_deviations(seen.board)), model, seen)
