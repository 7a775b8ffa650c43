"""Each camera's lens by itself, from a board that is held before it, or that it is carried round."""

from dataclasses import replace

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
from phytoscan.calibration.solving.model import CAMERA, LENS, RigParameters
from phytoscan.calibration.solving.observations import Observations, Sightings, gather, listed
from phytoscan.calibration.steps import as_step
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.verdict import MIN_POSES, Result, as_notes, examine, refusal, too_few_poses
from phytoscan.core.calibration import Calibration


def solve_lenses(board: Board, sightings: Sightings) -> Result:
    """The lens of every camera in `sightings`, which holds detections by pose and then by camera.

    The cameras need share no pose, and each is left at the origin of the world.
    """
    several = len({camera for views in sightings.values() for camera in views}) > 1
    apart = {
        f"{pose} of {camera}" if several else pose: {camera: found}
        for pose, views in sightings.items()
        for camera, found in views.items()
    }
    seen, notes = gather(board, apart)
    few = [name for name, count in zip(seen.cameras, seen.seen.sum(axis=1), strict=True) if count < MIN_POSES]
    if few or not seen.cameras:
        return refusal(f"The board was seen in fewer than {MIN_POSES} poses by {listed(few) or 'any camera'}.", notes)
    fit = fit_lenses(seen)
    if reason := too_few_poses(fit):
        return refusal(reason, notes)
    evidence = examine(fit)
    result = Result((), Calibration(fit.model.cameras(seen)), fit, evidence.figures)
    return as_step(result.with_findings(*evidence.findings, *as_notes(notes)), "lenses")


def fit_lenses(seen: Observations, freedom: np.ndarray | float = 1.0) -> Fit:
    """Fit observations in which no two cameras share a pose. `freedom` (9,) scales each lens's `lens_deviations`."""
    count = len(seen.cameras)
    lenses = np.array([single_lens(seen, camera) for camera in range(count)])
    usual = np.array([usual_lens(size, lens[0]) for size, lens in zip(seen.sizes, lenses, strict=True)])
    deviations = np.zeros((count, CAMERA))
    deviations[:, LENS] = [lens_deviations(seen, camera) * freedom for camera in range(count)]
    start = RigParameters(lenses, np.tile(np.eye(4), (count, 1, 1)), np.tile(np.eye(4), (len(seen.poses), 1, 1)))
    model, seen = place_boards(start, seen)
    return solve_with_flaws(
        Problem(replace(model, lenses=usual), deviations, shape_deviations(seen.board)), model, seen
    )
