"""Sparse, robust bundle adjustment: Levenberg-Marquardt with the board poses eliminated block by block."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from phytoscan.calibration.solving.model import CAMERA, SHAPE, RigParameters, linearise, residuals, transforms, twists
from phytoscan.calibration.solving.observations import Observations
from phytoscan.core.threads import parallel_ranges

OUTLIER_SIGMAS = 5.0
MIN_NOISE_PX = 0.01
_RAYLEIGH_MEDIAN = 1.1774  # The median length of a 2D error whose coordinates have a deviation of one.
_SHARED = CAMERA + SHAPE  # The unknowns that a view shares with others.
_VIEWS_A_THREAD = 100  # Fewer are not worth handing out.
_FIRST_DAMPING = 1e-7  # Of the diagonal. The start is good, so the first step is nearly Gauss-Newton's.
_MOST_DAMPING = 1e6  # A step that is damped more moves nothing.
_STIFFENING = 30  # The factor on the damping after a step that fails.
_EASING = 10  # Its divisor after one that succeeds.
ROBUST_SIGMAS = 4  # Times the noise: the error past which a corner starts to count less.
_ROBUST_ROUNDS = 25  # Steps at most under one scale of the loss.
ROUGH_TOLERANCE = 1e-3  # The share of the cost that a step must gain, in a fit that need not be final.
_TIGHTENINGS = 6  # Of the loss, at most: enough from hundreds of pixels down to the noise.
_SETTLED_NOISE = 0.7  # Of the noise before. If it falls by less, the loss is tight enough.
_SETTLED_SHARE = 1e-3  # Of the corners. If fewer change between kept and rejected, another fit is not needed.
_NEVER_OUTLIER_PX = 0.5  # A corner this near is kept, however small the noise.
_LEAST_KEPT = 0.4  # Of a view's corners. With fewer, the view itself is wrong.


@dataclass(frozen=True, eq=False)
class Problem:
    """Which unknowns may move, and how far from `expected`: a standard deviation each, 0 for fixed and inf for free.

    `cameras` is (c, 15) and `shape` (9,). Board poses are free, but for `fixed_pose`, unless `carry` gives them all as
    a function of the model's `motion`, whose deviations are `motion` here and whose last `per_pose` entries each belong
    to one pose. `noise` in pixels weighs the data against these priors. `roughness` is the deviation of the model's
    `bumps` in millimetres for each pixel of noise; `flaws.fit_bumps` solves for them.
    """

    expected: RigParameters
    cameras: np.ndarray
    shape: np.ndarray = field(default_factory=lambda: np.zeros(SHAPE))
    fixed_pose: int | None = None
    carry: Callable[[np.ndarray], np.ndarray] | None = None
    motion: np.ndarray = field(default_factory=lambda: np.zeros(0))
    per_pose: int = 0
    roughness: float = 0.0
    noise: float = 1.0

    @property
    def deviations(self) -> np.ndarray:
        return np.concatenate([self.cameras.ravel(), self.shape, self.motion])

    @property
    def precision(self) -> np.ndarray:
        return (self.noise / np.where(self.deviations > 0, self.deviations, np.inf)) ** 2


@dataclass(frozen=True, eq=False)
class Fit:
    """A solved problem. `errors` (n, 2) covers all of `seen`, and `kept` (n,) marks the rows that are not outliers."""

    problem: Problem
    model: RigParameters
    seen: Observations
    errors: np.ndarray
    kept: np.ndarray


class NormalEquations:
    """The Gauss-Newton system at a model, as blocks: shared unknowns, board poses, and what couples the two."""

    def __init__(self, problem: Problem, model: RigParameters, seen: Observations, weights: np.ndarray):
        grams = np.concatenate(
            parallel_ranges(_grams, len(seen.edges) - 1, model, seen, weights, grain=_VIEWS_A_THREAD)
        )
        camera, pose = seen.camera[seen.edges[:-1]], seen.pose[seen.edges[:-1]]
        count, poses = len(problem.deviations), len(seen.poses)
        shape = np.broadcast_to(CAMERA * len(seen.cameras) + np.arange(SHAPE), (len(camera), SHAPE))
        place = np.hstack([CAMERA * camera[:, None] + np.arange(CAMERA), shape])

        self.shared, self.gradient = np.diag(problem.precision), problem.precision * model.minus(problem.expected)
        self.coupling, by_pose = np.zeros((count, poses, 6)), np.zeros((poses, 6, 7))
        np.add.at(self.shared, (place[:, :, None], place[:, None, :]), grams[:, :_SHARED, :_SHARED])
        np.add.at(self.gradient, place, grams[:, :_SHARED, -1])
        np.add.at(self.coupling, (place, pose[:, None]), grams[:, :_SHARED, _SHARED:-1])
        np.add.at(by_pose, pose, grams[:, _SHARED:-1, _SHARED:])
        self.poses, self.pose_gradient = by_pose[..., :6], by_pose[..., 6]
        self.free, self.moving = problem.deviations > 0, np.isin(np.arange(poses), pose)
        if problem.fixed_pose is not None:
            self.moving[problem.fixed_pose] = False
        if problem.carry:
            self._follow(problem.carry, model.motion)

    def _follow(self, carry: Callable[[np.ndarray], np.ndarray], motion: np.ndarray) -> None:
        """Express the board poses through the mechanism's parameters, which are the last shared unknowns."""
        back, nudge, tail = np.linalg.inv(carry(motion)), 1e-6, slice(-len(motion), None)
        nudged = np.array([back @ carry(motion + nudge * step) for step in np.eye(len(motion))])
        slopes = twists(nudged.reshape(-1, 4, 4)).reshape(len(motion), -1, 6) / nudge
        cross = np.tensordot(self.coupling, slopes, ([1, 2], [1, 2]))
        self.shared[:, tail] += cross
        self.shared[tail, :] += cross.T
        self.shared[tail, tail] += np.tensordot(np.einsum("mpi,pij->mpj", slopes, self.poses), slopes, ([1, 2], [1, 2]))
        self.gradient[tail] += np.tensordot(slopes, self.pose_gradient)
        self.moving[:] = False

    def reduced(self, damping: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Schur complement in the free shared unknowns, the coupling that it used, and the inverse pose blocks."""
        coupling = self.coupling[self.free][:, self.moving]
        inverse = np.linalg.inv(self.poses[self.moving] * (1 + damping * np.eye(6)) + 1e-9 * np.eye(6))
        shared = self.shared[np.ix_(self.free, self.free)]
        shared[np.diag_indices_from(shared)] += damping * shared.diagonal() + 1e-12
        through = (coupling.swapaxes(0, 1) @ inverse).swapaxes(0, 1)
        return shared - np.tensordot(through, coupling, ([1, 2], [1, 2])), through, inverse

    def step(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """The step in the shared unknowns, and (p, 6) in the board poses."""
        matrix, through, inverse = self.reduced(damping)
        shared, poses, pull = np.zeros(len(self.free)), np.zeros((len(self.moving), 6)), self.pose_gradient[self.moving]
        if self.free.any():
            shared[self.free] = cho_solve(cho_factor(matrix), np.tensordot(through, pull) - self.gradient[self.free])
        poses[self.moving] = -(inverse @ pull[..., None])[..., 0] - np.tensordot(shared[self.free], through, 1)
        return shared, poses


def _grams(start: int, stop: int, model: RigParameters, seen: Observations, weights: np.ndarray) -> np.ndarray:
    """(views, 31, 31) products of each view's derivatives and residuals, a few views at a time to stay in cache."""
    grams = np.empty((stop - start, _SHARED + 7, _SHARED + 7))
    for first in range(start, stop, 64):
        edges = seen.edges[first : min(first + 64, stop) + 1]
        rows = slice(edges[0], edges[-1])
        terms = linearise(model, seen.where(rows))
        terms *= np.sqrt(weights[rows])[:, None, None]
        for view, (a, b) in enumerate(pairwise(edges - edges[0]), first - start):
            block = terms[a:b].reshape(-1, _SHARED + 7)
            grams[view] = block.T @ block
    return grams


def adjust(
    problem: Problem,
    model: RigParameters,
    seen: Observations,
    scale: float = np.inf,
    rounds: int = 60,
    tolerance: float = 1e-6,
) -> RigParameters:
    """Minimise the reprojection error from `model`. Errors beyond `scale` pixels count less (Cauchy's loss)."""

    def evaluate(model: RigParameters) -> tuple[float, np.ndarray]:
        squares = (residuals(model, seen) ** 2).sum(axis=1)
        loss = squares if np.isinf(scale) else scale**2 * np.log1p(squares / scale**2)
        return loss.sum() + problem.precision @ model.minus(problem.expected) ** 2, 1 / (1 + squares / scale**2)

    (cost, weights), damping = evaluate(model), _FIRST_DAMPING
    for _ in range(rounds):
        equations = NormalEquations(problem, model, seen, weights)
        while True:
            if damping > _MOST_DAMPING:
                return model
            try:
                trial = _stepped(problem, model, *equations.step(damping))
                new_cost, new_weights = evaluate(trial)
                if new_cost <= cost * (1 + 1e-12):
                    break
            except (LinAlgError, ValueError):
                pass  # Not positive definite or not finite, which more damping cures.
            damping *= _STIFFENING
        model, weights, gain, cost = trial, new_weights, cost - new_cost, new_cost
        damping = max(damping / _EASING, 1e-12)
        if gain <= tolerance * cost + 1e-12:
            break
    return model


def _stepped(problem: Problem, model: RigParameters, shared: np.ndarray, poses: np.ndarray) -> RigParameters:
    model = model.plus(shared)
    boards = problem.carry(model.motion) if problem.carry else model.world_from_board @ transforms(poses)
    return replace(model, world_from_board=boards)


def noise_of(errors: np.ndarray) -> float:
    """The standard deviation of one coordinate of errors (n, 2), unmoved by outliers."""
    return max(float(np.median(np.linalg.norm(errors, axis=1))) / _RAYLEIGH_MEDIAN, MIN_NOISE_PX)


def rms(errors: np.ndarray) -> float:
    """Root mean square length of errors (n, 2), as OpenCV reports it."""
    return float(np.sqrt(np.mean((errors**2).sum(axis=1))))


def solve(problem: Problem, model: RigParameters, seen: Observations) -> Fit:
    """Adjust with a loss that tightens as the fit improves, reject the outliers, and finish by least squares."""
    noise = noise_of(residuals(model, seen))
    for _ in range(_TIGHTENINGS):
        problem = replace(problem, noise=noise)
        model = adjust(
            problem, model, seen, scale=ROBUST_SIGMAS * noise, rounds=_ROBUST_ROUNDS, tolerance=ROUGH_TOLERANCE
        )
        noise, before = noise_of(residuals(model, seen)), noise
        if noise > _SETTLED_NOISE * before:
            break
    errors, kept = residuals(model, seen), np.zeros(len(seen), bool)
    problem = replace(problem, noise=max(noise, _shared_noise(errors, seen)))
    for _ in range(3):
        kept, before_kept = _inliers(residuals(model, seen), seen), kept
        if (kept != before_kept).mean() < _SETTLED_SHARE:
            kept = before_kept
            break
        model = adjust(problem, model, seen.where(kept))
    return Fit(problem, model, seen, residuals(model, seen), kept)


def _shared_noise(errors: np.ndarray, seen: Observations) -> float:
    """The noise that would explain how far whole views are shifted.

    A board that moved between two cameras' exposures shifts all of a view's corners alike, and they then tell less
    than their number suggests.
    """
    return noise_of(np.add.reduceat(errors, seen.edges[:-1]) / np.sqrt(np.diff(seen.edges))[:, None])


def _inliers(errors: np.ndarray, seen: Observations) -> np.ndarray:
    """Rows within their camera's usual error. A view that is mostly outliers goes whole."""
    limits = np.zeros(len(seen.cameras))
    for camera in np.unique(seen.camera):
        limits[camera] = max(OUTLIER_SIGMAS * noise_of(errors[seen.camera == camera]), _NEVER_OUTLIER_PX)
    kept, counts = np.linalg.norm(errors, axis=1) <= limits[seen.camera], np.diff(seen.edges)
    return kept & np.repeat(np.add.reduceat(kept, seen.edges[:-1], dtype=int) >= _LEAST_KEPT * counts, counts)


def covariance(fit: Fit) -> np.ndarray:
    """Covariance of the shared unknowns if the corners' errors were independent; zero for the fixed ones."""
    seen = fit.seen.where(fit.kept)
    equations = NormalEquations(fit.problem, fit.model, seen, np.ones(len(seen)))
    matrix = equations.reduced(0.0)[0]
    size = np.sqrt(np.abs(matrix.diagonal()) + 1e-30)
    values, vectors = np.linalg.eigh(matrix / size / size[:, None])
    inverse = (vectors / np.maximum(values, 1e-14)) @ vectors.T / size / size[:, None]
    spare = max(2 * len(seen) - len(matrix) - 6 * equations.moving.sum(), 1)
    full = np.zeros((len(equations.free),) * 2)
    full[np.ix_(equations.free, equations.free)] = inverse * max(
        (fit.errors[fit.kept] ** 2).sum() / spare, MIN_NOISE_PX**2
    )
    return full
