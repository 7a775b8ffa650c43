"""Lenses and poses of cameras that face each other and never all see the board."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.calibration.colour import colour_gains
from phytoscan.calibration.solving.adjustment import Fit, Problem
from phytoscan.calibration.solving.flaws import solve_with_flaws
from phytoscan.calibration.solving.initial import (
    chain_cameras,
    lens_deviations,
    linked_groups,
    shape_deviations,
    single_lens,
    usual_lens,
)
from phytoscan.calibration.solving.model import CAMERA, LENS, POSE, RigParameters, known_cameras
from phytoscan.calibration.solving.observations import Observations, Sightings, gather, listed
from phytoscan.calibration.steps import as_step
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.verdict import MIN_POSES, Finding, Result, as_notes, judge_rig, refusal, too_few_poses
from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, rigid, unit

_NO_ORIGIN = (
    "No board lay on the pot's place, so up is guessed from the cameras and heights have no zero. "
    "Lay the board there and give that pose as the origin."
)


def solve_booth(
    board: Board,
    sightings: Sightings,
    origin: str | None = None,
    origin_at: ArrayLike = (0.0, 0.0, 0.0),
    bounds: ArrayLike | None = None,
    lenses: Calibration | None = None,
) -> Result:
    """Calibrate every camera named in `sightings`, which holds detections by pose and then by camera.

    In the pose named `origin` the board lies face up on the pot's place, with its centre at `origin_at` (mm) in the
    world. `bounds` (2, 3) is the working volume. `lenses` supplies lenses to keep, so that only poses are solved for.
    """
    check_world(origin_at, bounds)
    seen, notes = gather(board, sightings)
    if origin is not None and origin not in seen.poses:
        raise InputError(f"the origin {origin!r} is not one of the poses {listed(seen.poses)}")
    if reason := _unsolvable(seen, 2 if lenses else MIN_POSES):
        return refusal(reason, notes)
    anchor = None if origin is None else seen.poses.index(origin)
    if anchor is not None and not seen.seen[:, anchor].any():
        return refusal(f"No camera found the board at the origin pose, {origin}.", notes)

    known = [lenses.camera(name) for name in seen.cameras] if lenses else None
    fit = _fit(seen, known, anchor, np.asarray(origin_at, float))
    if reason := too_few_poses(fit) or _unsolvable(fit.seen.where(fit.kept), 2):
        return refusal(reason, notes)
    if anchor is not None and not (fit.seen.pose[fit.kept] == anchor).any():
        return refusal(f"The cameras disagree about the origin pose, {origin}. Take it again.", notes)

    cameras = fit.model.cameras(seen)
    if known:
        cameras = tuple(replace(k, camera_from_world=c.camera_from_world) for k, c in zip(known, cameras, strict=True))
    volume = None if bounds is None else np.reshape(bounds, (2, 3)).astype(float)
    calibration = Calibration(cameras, bounds=volume, gains=colour_gains(sightings, seen.cameras))
    doubts = [Finding("poor", _NO_ORIGIN)] if anchor is None else []
    return as_step(judge_rig(fit, calibration).with_findings(*doubts, *as_notes(notes)), "booth")


def check_world(origin_at: ArrayLike, bounds: ArrayLike | None) -> None:
    if not np.isfinite(np.asarray(origin_at, float)).all():
        raise InputError("the origin's place must be three finite millimetres")
    if bounds is not None and not all(0 < side < np.inf for side in np.diff(np.reshape(bounds, (2, 3)), axis=0)[0]):
        raise InputError("bounds are X0 Y0 Z0 X1 Y1 Z1 in millimetres, with each upper value above its lower")


def _unsolvable(seen: Observations, poses: int) -> str | None:
    if len(seen.cameras) < 2:
        return "A booth needs at least 2 cameras. For one camera and a table, run phytoscan calibrate turntable."
    group, *others = linked_groups(seen)
    if others:
        alone = listed([seen.cameras[camera] for other in others for camera in other])
        return (
            f"No board pose links {alone} to {listed([seen.cameras[camera] for camera in group], 3)}. "
            "Show the board to both sides at once."
        )
    if few := [name for name, count in zip(seen.cameras, seen.seen.sum(axis=1), strict=True) if count < poses]:
        return f"The board was seen in fewer than {poses} poses by {listed(few)}."
    return None


def _fit(seen: Observations, known: Sequence[Camera] | None, anchor: int | None, origin_at: np.ndarray) -> Fit:
    deviations = np.zeros((len(seen.cameras), CAMERA))
    deviations[:, POSE] = np.inf
    if known:
        given, seen = known_cameras(list(known), seen)
        lenses = usual = given.lenses
    else:
        lenses = np.array([single_lens(seen, camera) for camera in range(len(seen.cameras))])
        usual = np.array([usual_lens(size, lens[0]) for size, lens in zip(seen.sizes, lenses, strict=True)])
        deviations[:, LENS] = [lens_deviations(seen, camera) for camera in range(len(lenses))]
    model, seen = chain_cameras(lenses, seen)
    model = model.moved(_world_from_chain(model, seen, anchor, origin_at))
    if anchor is None:
        deviations[np.argmax(seen.seen.sum(axis=1)), POSE] = 0
    return solve_with_flaws(
        Problem(replace(model, lenses=usual), deviations, shape_deviations(seen.board), anchor), model, seen
    )


def _world_from_chain(
    model: RigParameters, seen: Observations, anchor: int | None, origin_at: np.ndarray
) -> np.ndarray:
    if anchor is not None:
        # A board's z points into the paper.
        return rigid(np.diag([1.0, -1.0, -1.0]), origin_at) @ invert(model.world_from_board[anchor])
    up = unit(-model.camera_from_world[:, 1, :3].sum(axis=0) - 1e-6 * model.camera_from_world[0, 1, :3])
    forward = unit(np.cross(up, model.camera_from_world[0, 0, :3]))
    axes = np.column_stack([np.cross(forward, up), forward, up])
    return invert(rigid(axes, model.world_points(seen).mean(axis=0)))
