"""The flaws of a printed board, point by point: creases, and a printer's uneven feed."""

from dataclasses import replace

import numpy as np

from phytoscan.calibration.solving.adjustment import Fit, Problem, adjust, noise_of, solve
from phytoscan.calibration.solving.initial import half_turns
from phytoscan.calibration.solving.model import SHIFT, RigParameters, apply, board_points, camera_derivatives, project
from phytoscan.calibration.solving.observations import Observations

_ROUGHNESSES = np.geomspace(1e-4, 0.02, 12)  # In squares: the bumps tried, from etched glass to creased paper.
_USUAL_ROUGHNESS = 0.005  # In squares: that of paper glued to a board.


def solve_with_flaws(problem: Problem, model: RigParameters, seen: Observations) -> Fit:
    """`solve`, letting each point of the board move as far as its errors repeat from pose to pose."""
    if len(seen.board.renumberings) > 1:
        model, seen = _same_way_round(solve(replace(problem, shape=0 * problem.shape), model, seen))
    fit = solve(problem, model, seen)
    kept, model = seen.where(fit.kept), fit.model
    (normal, pull), noise = _by_point(model, kept), noise_of(fit.errors)
    options = np.r_[0, seen.board.square * _ROUGHNESSES]
    evidence = [_evidence(normal, pull, roughness, noise) for roughness in options]
    # A board is taken to be smooth unless it is plainly not.
    if max(evidence) < len(normal):
        return fit
    problem = replace(fit.problem, roughness=float(options[np.argmax(evidence)] / noise))
    for _ in range(4):
        model = adjust(problem, fit_bumps(problem, model, kept), kept, rounds=2)
    return solve(problem, model, seen)


def _by_point(model: RigParameters, seen: Observations, apart: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Normal equations (points, 3, 3) and (points, 3) of the bumps; `apart` puts an axis of poses in front."""
    camera_from_board = model.camera_from_world[seen.camera] @ model.world_from_board[seen.pose]
    local, lenses = apply(camera_from_board, model.points(seen.board)[seen.point]), model.lenses[seen.camera]
    slopes = np.ascontiguousarray(camera_derivatives(lenses, local)[..., SHIFT]) @ camera_from_board[:, :3, :3]
    terms = slopes.mT @ np.concatenate([slopes, (seen.pixels - project(lenses, local))[..., None]], axis=2)
    shape = (len(seen.poses) if apart else 1, len(seen.board.points))
    slots = seen.pose * apart * shape[1] + seen.point
    sums = np.stack([np.bincount(slots, term, shape[0] * shape[1]) for term in terms.reshape(-1, 12).T], axis=-1)
    sums = sums.reshape(*shape[not apart :], 3, 4)
    return sums[..., :3], sums[..., 3] + (sums[..., :3] @ model.bumps[..., None])[..., 0]


def _evidence(normal: np.ndarray, pull: np.ndarray, roughness: float, noise: float) -> float:
    """Twice the log of how much likelier the errors are with bumps of this size than with none."""
    matrix = np.eye(3) + normal * (roughness / noise) ** 2
    explained = (pull * np.linalg.solve(matrix, pull[..., None])[..., 0]).sum() * (roughness / noise**2) ** 2
    return float(explained - np.linalg.slogdet(matrix)[1].sum())


def fit_bumps(problem: Problem, model: RigParameters, seen: Observations) -> RigParameters:
    """The model with its bumps solved afresh. They neither move, turn nor scale the board as a whole."""
    if not problem.roughness:
        return model
    (normal, pull), points = _by_point(model, seen), board_points(seen.board)
    bumps = np.linalg.solve(normal + np.eye(3) / problem.roughness**2, pull[..., None]).ravel()
    whole = [points, *(np.cross(axis, points) for axis in np.eye(3)), *(axis + 0 * points for axis in np.eye(3))]
    basis = np.linalg.qr(np.reshape(whole, (7, -1)).T)[0]
    return replace(model, bumps=(bumps - basis @ (bumps @ basis)).reshape(-1, 3))


def _same_way_round(fit: Fit) -> tuple[RigParameters, Observations]:
    """Renumber the poses of a symmetric board so that its flaws fall on the same points in all of them."""
    seen, turns, ids = fit.seen, half_turns(fit.seen.board), fit.seen.board.renumberings
    normal, pull = _by_point(fit.model, seen.where(fit.kept), apart=True)
    ways = list(zip(turns[:, :3, :3], np.argsort(ids, axis=1), strict=True))
    normals = np.array([turn @ normal[:, old] @ turn.T for turn, old in ways])
    pulls = np.array([pull[:, old] @ turn.T for turn, old in ways])

    noise = noise_of(fit.errors)
    chosen, total_normal, total_pull = np.zeros(len(seen.poses), int), 0 * normal[0], 0 * pull[0]
    for sweep in range(3):
        for pose in range(len(chosen)):
            if sweep:
                total_normal, total_pull = (
                    total_normal - normals[chosen[pose], pose],
                    total_pull - pulls[chosen[pose], pose],
                )
            options = [
                (total_normal + n, total_pull + p) for n, p in zip(normals[:, pose], pulls[:, pose], strict=True)
            ]
            chosen[pose] = np.argmax(
                [_evidence(*option, _USUAL_ROUGHNESS * seen.board.square, noise) for option in options]
            )
            total_normal, total_pull = options[chosen[pose]]
    boards = fit.model.world_from_board @ np.linalg.inv(turns)[chosen]
    return replace(fit.model, world_from_board=boards), replace(
        seen, point=np.array(ids)[chosen[seen.pose], seen.point]
    )
