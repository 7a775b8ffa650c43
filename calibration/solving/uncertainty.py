"""How well a fit predicts poses that it has not seen, and how many millimetres its errors may cost."""

from dataclasses import dataclass, replace

import numpy as np

from phytoscan.calibration.solving.adjustment import ROUGH_TOLERANCE, Fit, adjust
from phytoscan.calibration.solving.flaws import fit_bumps
from phytoscan.calibration.solving.model import CAMERA, LENS, SHIFT, RigParameters, apply, camera_derivatives, residuals
from phytoscan.core.camera import Camera

FOLDS = 10
CONFIDENCE = 0.99
# An error that every pose shares leaves no residual. The corner finder has this much under a strong lens.
BIAS_PX = 0.02
_DRAWS = 1000  # Enough to place the 99th percentile.
_ROUNDS = 10  # Steps at most for a fold, which starts from the whole fit.


@dataclass(frozen=True, eq=False)
class CrossCheck:
    """`errors` (n, 2) of each kept corner under a calibration solved without its pose, NaN for the other corners.

    `changes` (folds, unknowns) is how each of those calibrations differs from the full one.
    """

    errors: np.ndarray
    changes: np.ndarray


def cross_check(fit: Fit) -> CrossCheck:
    """Solve again without each run of poses in turn, then place the boards left out under that calibration."""
    problem, seen = fit.problem, fit.seen
    poses = [pose for pose in np.unique(seen.pose[fit.kept]) if pose != problem.fixed_pose]
    own = np.arange(len(problem.motion)) >= len(problem.motion) - problem.per_pose
    frozen = replace(
        problem,
        cameras=np.zeros_like(problem.cameras),
        shape=0 * problem.shape,
        motion=np.where(own, problem.motion, 0),
    )
    errors, changes = np.full(fit.errors.shape, np.nan), []
    # Runs, because neighbouring frames of a video are nearly the same pose.
    for fold in np.array_split(poses, min(FOLDS, len(poses))):
        out = np.isin(seen.pose, fold)
        rest = seen.where(fit.kept & ~out)
        model = adjust(problem, fit_bumps(problem, fit.model, rest), rest, rounds=_ROUNDS, tolerance=ROUGH_TOLERANCE)
        changes.append(model.minus(fit.model))
        tested = seen.where(fit.kept & out)
        errors[fit.kept & out] = residuals(
            adjust(frozen, model, tested, rounds=_ROUNDS, tolerance=ROUGH_TOLERANCE), tested
        )
    return CrossCheck(errors, np.array(changes))


def plausible_errors(covariance: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """(2, draws, unknowns) errors that the unknowns may have: by the corners' noise, and by the jackknife.

    The first misses errors that a view's corners share, and the second is rough when there are few poses.
    """
    rng, size = np.random.default_rng(0), np.sqrt(covariance.diagonal()) + 1e-30
    values, vectors = np.linalg.eigh(covariance / size / size[:, None])
    by_noise = rng.standard_normal((_DRAWS, len(size))) * np.sqrt(np.maximum(values, 0)) @ vectors.T * size
    spread = (changes - changes.mean(axis=0)) * np.sqrt(1 - 1 / len(changes))
    return np.array([by_noise, rng.standard_normal((_DRAWS, len(changes))) @ spread])


def with_bias(errors: np.ndarray, cameras: int) -> np.ndarray:
    """`plausible_errors`, with each camera's picture also shifted by what no fit can see."""
    biased, rng = errors.copy(), np.random.default_rng(1)
    centres = (CAMERA * np.arange(cameras)[:, None] + LENS.start + np.array([2, 3])).ravel()
    biased[..., centres] += rng.normal(0, BIAS_PX, (_DRAWS, len(centres)))
    return biased


def bound(sizes: np.ndarray) -> np.ndarray:
    """What sizes (2, draws, ...) of `plausible_errors` stay below with `CONFIDENCE`, by the more cautious estimate."""
    return np.quantile(sizes, CONFIDENCE, axis=1).max(axis=0)


def in_view(cameras: tuple[Camera, ...], points: np.ndarray) -> np.ndarray:
    """(cameras, n) bool: which points (n, 3) fall in each picture."""
    pixels = np.array([camera.project(points) for camera in cameras])
    sizes = np.array([camera.size for camera in cameras])[:, None]
    return ((pixels > -0.5) & (pixels < sizes - 0.5)).all(axis=2)


def working_volume(cameras: tuple[Camera, ...], bounds: np.ndarray) -> np.ndarray:
    """(n, 3) a lattice over `bounds` (2, 3), less the points that fewer than two, or than half, of the cameras see."""
    points = bounds[0] + np.indices((8, 8, 8)).reshape(3, -1).T / 7 * (bounds[1] - bounds[0])
    counts = in_view(cameras, points).sum(axis=0)
    return points[counts >= max(2, counts.max() / 2)]


def triangulation_shifts(model: RigParameters, sees: np.ndarray, points: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """(..., n, 3) millimetres by which points (n, 3) move under errors (..., unknowns). `sees` is (cameras, n)."""
    normal, pulls = np.tile(1e-9 * np.eye(3), (len(points), 1, 1)), []
    for lens, pose, visible in zip(model.lenses, model.camera_from_world, sees, strict=True):
        by_camera = camera_derivatives(np.tile(lens, (len(points), 1)), apply(pose, points))
        by_camera[~visible] = 0
        by_point = by_camera[..., SHIFT] @ pose[:3, :3]
        normal += by_point.mT @ by_point
        pulls.append(by_point.mT @ by_camera)
    slopes = -np.linalg.solve(normal, np.concatenate(pulls, axis=2))
    return np.tensordot(errors[..., : CAMERA * len(sees)], slopes, (-1, -1))


def without_rigid_part(points: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Small `shifts` (..., n, 3) of points (n, 3), less the turn and move of them all, which changes no measurement."""
    turns = np.cross(np.eye(3), (points - points.mean(axis=0))[:, None]).mT
    basis = np.linalg.qr(np.concatenate([turns, np.broadcast_to(np.eye(3), turns.shape)], axis=2).reshape(-1, 6))[0]
    flat = shifts.reshape(*shifts.shape[:-2], -1)
    return (flat - flat @ basis @ basis.T).reshape(shifts.shape)
