"""Poses for views of which only the rough angles are known: not the table's axis, nor which way it turned."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.geometry import invert, rigid, rotation_about, rotation_angle
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.structured_light.stitching.refine_poses import Stitch, judge, level_voxel
from phytoscan.reconstruction.structured_light.stitching.registration import (
    SNUG,
    Level,
    align,
    link,
    overlapping_pairs,
    relative,
    repeatable,
    snugness,
    solve_graph,
)
from phytoscan.reconstruction.structured_light.stitching.surfels import NORMAL, XYZ

_ROUGHNESS = 30.0  # Degrees by which a turn may differ from the one that was stated.
_WIDEST = 95.0  # Degrees between two views that may still overlap.
_ROUNDS = 20  # Of ICP, from a rough start.
_BEHIND = 0.7  # Of the object's size: how far the axis of a round one lies behind its surface.
_EARNED = 1.03  # The factor by which a move must fit better than the start.
_HOLD_RADIANS = 0.05  # How far closing the loops may turn a view.
_HOLD_SHIFT = 0.2  # How far it may shift one, as a share of the object's size.


def _pyramid(surfels: np.ndarray, finest: float, size: float) -> list[Level]:
    levels = [Level(surfels, finest)]
    while len(levels) < 2 or levels[0].voxel < size / 8:
        levels.insert(0, Level(levels[0].cells.surfels, 2 * levels[0].voxel))
    return levels


def _centres(view: Level, size: float) -> list[np.ndarray]:
    """Guesses at a point on the axis: the origin, the middle of the view, and a point behind its surface."""
    points = view.cells.surfels.astype(float)
    middle = points[XYZ].mean(axis=0)
    return [np.zeros(3), middle, middle - _BEHIND * size * points[NORMAL].mean(axis=0)]


def _best_turn(source: list[Level], target: list[Level], rotation: np.ndarray, size: float) -> tuple[float, np.ndarray]:
    """The best fit, and its `target_from_source`, starting from a (3, 3) rotation about each likely centre."""
    if not (len(source[-1].sample) and len(target[-1].sample)):
        return 0.0, rigid(rotation)
    centres = zip(_centres(source[-1], size), _centres(target[-1], size), strict=True)
    starts = [rigid(rotation, there - rotation @ here) for here, there in centres]

    def fit(pose: np.ndarray) -> float:
        plausible = rotation_angle(pose[:3, :3] @ rotation.T) < _ROUGHNESS
        return plausible * snugness(source[-1], target[-1], pose, SNUG * target[-1].voxel)

    found = max((align(source[:-1], target[:-1], start, _ROUNDS) for start in starts), key=fit)
    found = align(source[-1:], target[-1:], found, _ROUNDS)
    # On a cylinder ICP slides freely, so it must earn its move.
    return max((_EARNED * fit(starts[0]), starts[0]), (fit(found), found), key=lambda option: option[0])


@repeatable()
def find_poses(patches: Sequence[np.ndarray], angles: Sequence[float], spacing: float, up: ArrayLike) -> Stitch:
    """Poses, in the first one's frame, of surfel `patches` taken at about these `angles` (degrees) round `up` (3,).

    Each patch is in the scanner's own frame, with points about `spacing` mm apart.
    """
    size = max(float(np.linalg.norm(patch[XYZ].std(axis=0))) if len(patch) else 0.0 for patch in patches)
    finest = level_voxel(patches, spacing)
    views = parallel_map(lambda patch: _pyramid(patch, finest, size), patches)
    order = np.argsort(angles, kind="stable").tolist()

    def follow(sense: int) -> list[tuple[float, np.ndarray]]:
        def step(pair: tuple[int, int]) -> tuple[float, np.ndarray]:
            rotation = rotation_about(up, sense * (angles[pair[0]] - angles[pair[1]]))
            return _best_turn(views[pair[1]], views[pair[0]], rotation, size)

        return parallel_map(step, pairwise(order))

    steps = max(follow(1), follow(-1), key=lambda option: sum(score for score, _ in option))
    chained = {order[0]: np.eye(4)}
    for (before, after), (_, before_from_after) in zip(pairwise(order), steps, strict=True):
        chained[after] = chained[before] @ before_from_after
    poses = [invert(chained[0]) @ chained[view] for view in range(len(views))]
    poses = _close_loops(views, angles, poses, size)
    fine, pairs = [view[-1] for view in views], overlapping_pairs(angles, _WIDEST, steps=1)
    _, residuals, overlaps = judge(fine, pairs, poses)
    # Two surfaces that merely cross have matches at all distances.
    overlaps = [share if gap < SNUG * finest else 0.0 for share, gap in zip(overlaps, residuals, strict=True)]
    return Stitch(poses, "poses", residuals, overlaps)


def _close_loops(
    views: Sequence[Sequence[Level]], angles: Sequence[float], poses: list[np.ndarray], size: float
) -> list[np.ndarray]:
    pairs = overlapping_pairs(angles, _WIDEST)
    pairs += [(target, source) for source, target in pairs]
    near = [view[-2:] for view in views]
    links = [found for found in parallel_map(lambda pair: link(near, *pair, relative(poses, *pair)), pairs) if found]
    holds = [
        np.repeat([_HOLD_RADIANS, _HOLD_SHIFT * size], 3) if view else np.full(6, 1e-7) for view in range(len(views))
    ]

    def fit(trial: list[np.ndarray]) -> float:
        return sum(
            snugness(views[a][-1], views[b][-1], relative(trial, a, b), SNUG * views[b][-1].voxel) for a, b in pairs
        )

    return max([poses, solve_graph(links, poses, holds)], key=fit) if links else poses
