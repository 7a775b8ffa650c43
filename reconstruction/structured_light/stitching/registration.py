"""Bringing overlapping views together: point-to-plane ICP for pairs, then a pose graph over all of them.

Open3D does both. It is imported on first use, so that scans can be stitched without it when refinement is off.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from phytoscan.core.errors import import_open3d
from phytoscan.core.geometry import invert, rigid
from phytoscan.reconstruction.structured_light.stitching.surfels import NORMAL, WEIGHT, XYZ, Neighbours, merge, moved

_SAMPLES = 1500  # Points of a view that drive its fit. More add time and no accuracy.
_LEAST_MATCHES = 40  # Points, below which two views do not overlap.
_INDEPENDENT = 0.1  # Nearby points err alike, so only about this share of them count.
_REACH = 2.5  # In voxels.
_WEAKEST = 30  # Per cent of the points: those on rims and slopes, which are not sampled.
SNUG = 0.3  # Voxels: the gap within which two surfaces count as one.
_LEAST_SHARED = 0.3  # Of the spare points. A smaller overlap does not get credit for fitting well.
_SLIDE = 0.2  # Voxels. A longer move is checked against staying.
_EARNED = 1.05  # The factor by which it must then fit better.
_LEAST_MATCHED = 0.1  # Of the sample, below which two views do not overlap either.
_SPREAD = 1.5  # A normal deviation for each median distance.
_LEAST_SPREAD = 0.02  # Voxels. No two views agree better.
_USUAL_TURN = 0.01  # Radians that one damped step may turn, as it may shift by a voxel.
_WIDEST_NEIGHBOURS = 125  # Degrees: so that even a scan of three stops has pairs.


class Level:
    """A view thinned to `voxel` mm. `sample` drives a fit, and `spare`, which shares no point with it, judges it."""

    def __init__(self, surfels: np.ndarray, voxel: float) -> None:
        self.voxel = voxel
        self.cells = Neighbours(merge(surfels, voxel), _REACH * voxel)
        points = self.cells.surfels
        firm = points[points[WEIGHT] >= np.percentile(points[WEIGHT], _WEAKEST)] if len(points) else points
        picked = firm[np.sort(np.random.default_rng(0).permutation(len(firm))[: 2 * _SAMPLES])]
        self.sample, self.spare = picked[::2], picked[1::2]


@dataclass(frozen=True, eq=False)
class Link:
    """What ICP found for two views. `information` (6, 6) says how firmly, for a turn and a shift of the source."""

    source: int
    target: int
    target_from_source: np.ndarray
    information: np.ndarray
    residual: float = 0.0


@contextmanager
def repeatable() -> Iterator[None]:
    """Hold Open3D to one thread, since its own add up in any order. Pairs of views run side by side instead."""
    utility = import_open3d().utility
    if not hasattr(utility, "set_max_threads"):  # Open3D 0.19 has no such control, so its last digits may vary.
        yield
        return
    before = utility.get_max_threads()
    utility.set_max_threads(1)
    try:
        yield
    finally:
        utility.set_max_threads(before)


def _as_open3d(surfels: np.ndarray) -> Any:
    o3d = import_open3d()
    cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(surfels[XYZ].astype(float)))
    cloud.normals = o3d.utility.Vector3dVector(surfels[NORMAL].astype(float))
    return cloud


def align(source: Sequence[Level], target: Sequence[Level], start: np.ndarray, rounds: int = 6) -> np.ndarray:
    """`target_from_source` (4, 4) by ICP from `start`, through each view's levels from coarse to fine."""
    registration = import_open3d().pipelines.registration
    pose = start
    for moving, fixed in zip(source, target, strict=True):
        # Open3D matches by distance alone, so points that the target never saw are kept from it.
        shared = moving.sample[fixed.cells.nearest(moved(moving.sample, pose)) >= 0]
        if len(shared) >= _LEAST_MATCHES:
            method = registration.TransformationEstimationPointToPlane(registration.CauchyLoss(SNUG * fixed.voxel))
            criteria = registration.ICPConvergenceCriteria(1e-3, 1e-4 * fixed.voxel, rounds)
            clouds = _as_open3d(shared), _as_open3d(fixed.cells.surfels)
            found = registration.registration_icp(*clouds, fixed.cells.radius, pose, method, criteria).transformation
            pose = np.array(found) if np.isfinite(found).all() else pose
    return pose


def agreement(source: Level, target: Level, target_from_source: np.ndarray) -> tuple[float, float]:
    """The share of the source's spare points that meet the target, and their median distance from it in mm."""
    matched, heights = target.cells.heights(moved(source.spare, target_from_source))
    if len(matched) < _LEAST_MATCHES // 4:
        return 0.0, np.nan
    return len(matched) / len(source.spare), float(np.median(np.abs(heights)))


def snugness(
    source: Level, target: Level, target_from_source: np.ndarray, tolerance: float, shared: bool = False
) -> float:
    """From 0 to 1: the share of spare points, or of those `shared` with the target, within about `tolerance` mm."""
    heights = target.cells.heights(moved(source.spare, target_from_source))[1]
    count = max(len(heights), _LEAST_SHARED * len(source.spare)) if shared else len(source.spare)
    return float(np.sum(1 / (1 + (heights / tolerance) ** 2)) / max(1, count))


def link(views: Sequence[Sequence[Level]], source: int, target: int, start: np.ndarray) -> Link | None:
    """Align two views. None if they hardly overlap."""
    moving, fixed = views[source][-1], views[target][-1]
    pose = align(views[source], views[target], start)
    travel = np.abs(moved(moving.sample, pose) - moved(moving.sample, start))[XYZ]
    if travel.size and travel.mean() > _SLIDE * fixed.voxel:
        # On a sphere or a cylinder, ICP slides until the two views cover each other. Such a move gains nothing.
        stayed = _settle(moving, fixed, _settle(moving, fixed, start)[0])[0]
        went, here = (snugness(moving, fixed, trial, SNUG * fixed.voxel, shared=True) for trial in (pose, stayed))
        pose = pose if went > _EARNED * here else stayed
    pose, information, residual = _settle(moving, fixed, pose)
    return Link(source, target, pose, information, residual) if information.any() else None


def _settle(source: Level, target: Level, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """One damped step from `pose`, with its information matrix (zero if too few points match) and the residual.

    Open3D's information matrix is point to point: it would claim to know how far a cylinder has turned. And heights
    measured along both normals, unlike its own, do not count a grain's curve as a gap.
    """
    matched, heights = target.cells.heights(moved(source.sample, pose))
    if len(matched) < max(_LEAST_MATCHES, _LEAST_MATCHED * len(source.sample)):
        return pose, np.zeros((6, 6)), np.nan
    points, residual = source.sample[matched].astype(float), float(np.median(np.abs(heights)))
    spread = max(_SPREAD * residual, _LEAST_SPREAD * target.voxel)
    slopes = np.hstack([np.cross(points[XYZ], points[NORMAL]), points[NORMAL]])
    weighted = slopes.T * _INDEPENDENT / (spread**2 + heights**2 / 6)
    information = weighted @ slopes
    step = np.linalg.solve(
        information + np.diag(np.repeat([_USUAL_TURN, target.voxel], 3) ** -2.0), -weighted @ heights
    )
    return pose @ rigid(cv2.Rodrigues(step[:3])[0], step[3:]), information, residual


def solve_graph(links: Sequence[Link], starts: Sequence[np.ndarray], holds: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The poses (4, 4) that fit all links best, while each is held to its start.

    A hold is (6,) standard deviations: radians about x, y and z, then millimetres along them.
    """
    o3d = import_open3d()
    registration, anchor = o3d.pipelines.registration, len(starts)
    graph = registration.PoseGraph()
    for pose in (*starts, np.eye(4)):
        graph.nodes.append(registration.PoseGraphNode(pose))
    held = [Link(view, anchor, starts[view], np.diag(hold**-2.0)) for view, hold in enumerate(holds)]
    for edge in (*links, *held):
        graph.edges.append(
            registration.PoseGraphEdge(edge.source, edge.target, edge.target_from_source, edge.information, False)
        )
    with o3d.utility.VerbosityContextManager(o3d.utility.VerbosityLevel.Error):
        registration.global_optimization(
            graph,
            registration.GlobalOptimizationGaussNewton(),
            registration.GlobalOptimizationConvergenceCriteria(),
            registration.GlobalOptimizationOption(reference_node=anchor),
        )
    return [np.array(graph.nodes[view].pose) for view in range(anchor)]


def relative(poses: Sequence[np.ndarray], source: int, target: int) -> np.ndarray:
    """`target_from_source` of two views with poses in one frame."""
    return invert(poses[target]) @ poses[source]


def overlapping_pairs(angles: Sequence[float], widest: float, steps: int = 2) -> list[tuple[int, int]]:
    """Each view with the next `steps` round the circle. Beyond its neighbour, only within `widest` degrees."""
    order = np.argsort(np.mod(angles, 360), kind="stable").tolist()
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for step in range(1, min(steps, len(order) - 1) + 1):
        for place, view in enumerate(order):
            other = order[(place + step) % len(order)]
            if (angles[other] - angles[view]) % 360 <= (max(widest, _WIDEST_NEIGHBOURS) if step == 1 else widest):
                pairs.setdefault(frozenset((view, other)), (view, other))
    return list(pairs.values())
