"""Putting back the thin parts that sway, small pose errors and coarse voxels carve away.

Growing the masks would bring them back but fatten everything else. So a hull of grown masks only supplies candidates,
and a candidate is taken when its picture covers more unexplained silhouette than backdrop, summed over the views.
"""

from collections.abc import Sequence

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.numba_internals import allocation_free, count_bits, inlined
from phytoscan.core.threads import parallel_map, parallel_ranges
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.packed_masks import Masks, grow_masks
from phytoscan.reconstruction.carving.repair.bridging import MAX_COST, join_pieces
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import MANY_VIEWS, Grid
from phytoscan.reconstruction.views.lens_table import count_views, lens_of, lens_table, pinhole, pixel_size, project

_MAX_CANDIDATES = 3_000_000  # Voxels: a few seconds' work.
_HALF_DIAGONAL = 0.7  # Of a voxel's edge: how far its picture reaches from its centre.
_SPILL = 0.35  # What covering a pixel of backdrop costs, where explaining a pixel of plant earns 1.
_LEAST_GAINS = (0.2, 0.1, 0.05, 0.025, 0.01)  # In voxel pictures a view. The best candidates go first.
_SURE_GAIN = 0.15  # A lone voxel that gains this much is on a stalk thinner than itself, and is no speck.
_WELL_SEEN = 0.8  # Of the views.
_COST_OF_SPILL = 40  # In voxels of a bridge: the cost of one whose whole picture lies on backdrop.
_HOPEFUL = 0.8  # Of the least gain: a candidate that came so near is weighed again.


@inlined
def _picture(table: np.ndarray, view: int, x: float, y: float, z: float, voxel: float) -> tuple[int, int, int, int]:
    """The columns and rows, first and one past the last, of the rectangle round a voxel. Empty if it is unseen."""
    lens = lens_of(table, view)
    u, v, depth, seen = project(lens, x, y, z)
    if not seen:
        return 0, 0, 0, 0
    a, b, _ = pinhole(lens, x, y, z)
    p, half = lens.p, voxel / 2 / depth
    du = (
        half
        * (abs(p[0] - a * p[8]) + abs(p[1] - a * p[9]) + abs(p[2] - a * p[10]))
        * (lens.fx if lens.distorted else 1)
    )
    dv = (
        half
        * (abs(p[4] - b * p[8]) + abs(p[5] - b * p[9]) + abs(p[6] - b * p[10]))
        * (lens.fy if lens.distorted else 1)
    )
    return int(max(u - du, 0)), int(min(u + du + 1, lens.width)), int(max(v - dv, 0)), int(min(v + dv + 1, lens.height))


@allocation_free
def _visit(
    table: np.ndarray, masks: Masks, covered: np.ndarray, point: np.ndarray, voxel: float, draw: bool
) -> tuple[float, float]:
    """The plant and the backdrop that a voxel would newly cover, each as a mean share of its picture."""
    gained = spilt = 0.0
    for view in range(len(table)):
        left, right, top, bottom = _picture(table, view, point[0], point[1], point[2], voxel)
        start, words, plant, fresh = masks.layout[view, 0], masks.layout[view, 1] >> 5, 0, 0
        for word in range(left >> 5, (right + 31) >> 5):
            span = (1 << min(right - 32 * word, 32)) - (1 << max(left - 32 * word, 0))
            at = np.uint64(start + top * words + word)
            for _ in range(bottom - top):
                new = span & ~np.int64(covered[at])
                plant += count_bits(new & masks.bits[at])
                fresh += count_bits(new)
                if draw:
                    covered[at] |= span
                at += np.uint64(words)
        share = 1 / (max((right - left) * (bottom - top), 1) * len(table))
        gained, spilt = gained + plant * share, spilt + (fresh - plant) * share
    return gained, spilt


@allocation_free
def _draw(table: np.ndarray, masks: Masks, covered: np.ndarray, points: np.ndarray, voxel: float) -> None:
    for n in range(len(points)):
        _visit(table, masks, covered, points[n], voxel, np.bool_(True))


@allocation_free
def _weigh(
    start: int,
    stop: int,
    table: np.ndarray,
    masks: Masks,
    covered: np.ndarray,
    points: np.ndarray,
    voxel: float,
    which: np.ndarray,
    least: float,
    scores: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Put the net gain and the spill of some points in `scores`. Keep and draw those that gain `least` or more."""
    for n in which[start:stop]:
        gained, spilt = _visit(table, masks, covered, points[n], voxel, kept[n])
        scores[0, n], scores[1, n] = gained - _SPILL * spilt, spilt
        if scores[0, n] >= least:
            kept[n] = True
            _visit(table, masks, covered, points[n], voxel, kept[n])


def _choose(
    cameras: Sequence[Camera],
    masks: Masks,
    hull: Hull,
    points: np.ndarray,
    voxel: float,
    certain: np.ndarray,
    eligible: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which `eligible` voxels at `points` (N, 3) to keep, which of them are sure, and how much of each spills."""
    table, covered, surface = lens_table(cameras), np.zeros_like(masks.bits), surface_points(hull)[0]
    parallel_map(
        lambda view: _draw(table[[view]], masks.select([view]), covered, surface, hull.grid.voxel), range(len(table))
    )
    scores, kept = np.zeros((2, len(points)), np.float32), certain.copy()
    scene, waiting = (table, masks, covered, points, voxel), np.flatnonzero(eligible & ~certain)
    parallel_ranges(_weigh, len(waiting), *scene, waiting, np.inf, scores, kept, grain=1000)
    spills = np.where(eligible, scores[1], 1)
    for least in _LEAST_GAINS:
        # A gain mostly falls as others are drawn, so only candidates that were good enough are weighed again.
        hopeful = np.flatnonzero((scores[0] > _HOPEFUL * least) & ~kept)
        _weigh(0, len(hopeful), *scene, hopeful[np.argsort(-scores[0, hopeful], kind="stable")], least, scores, kept)
    return kept, kept & (scores[0] >= _SURE_GAIN), spills


def _candidates(
    cameras: Sequence[Camera], masks: Masks, hull: Hull, quorum: int, slack: float, misses: int
) -> tuple[Hull, int]:
    """The hull of grown masks, and how many times coarser its voxels are, to keep their number in bounds."""
    grid, factor = hull.grid, 1
    middle = grid.centres(hull.chunks.mean(axis=0) * 16 + 8) if len(hull.chunks) else grid.bounds.mean(axis=0)
    while True:
        voxel = grid.voxel * factor
        if hull.count <= _MAX_CANDIDATES * factor**3:
            radii = [round(slack + _HALF_DIAGONAL * voxel / pixel_size(camera, middle)) for camera in cameras]
            nx, ny, nz = (max(1, side // factor) for side in grid.shape)
            loose = carve(cameras, grow_masks(masks, radii), Grid(grid.lower, voxel, (nx, ny, nz)), quorum, misses)
            if loose.count <= _MAX_CANDIDATES:
                return loose, factor
        factor *= 2


def recover_thin_parts(
    cameras: Sequence[Camera], masks: Masks, hull: Hull, quorum: int, slack: float, misses: int
) -> Hull:
    """The hull, with voxels added where the silhouettes call for them and all but `misses` lie within `slack` px."""
    loose, factor = _candidates(cameras, masks, hull, quorum, slack, misses)
    indices = loose.indices()
    certain = hull.contains(indices * factor + factor // 2)
    # Every view had its say on the candidates. Some spread among them are enough to tell which explain anything.
    judges = range(0, len(cameras), max(1, len(cameras) // MANY_VIEWS))
    points = loose.grid.centres(indices).astype(np.float32)
    # Where many views are blind, forgiving some of the rest would grow a fuzz on whatever leaves the frames.
    eligible = count_views(cameras, points) >= _WELL_SEEN * len(cameras) if misses else np.ones(len(points), bool)
    kept, sure, spills = _choose(
        [cameras[view] for view in judges], masks.select(judges), hull, points, loose.grid.voxel, certain, eligible
    )
    # Among few views, rays cross by chance too often for a lone voxel to be believed.
    needed = certain | sure if misses else certain
    kept = join_pieces(loose, indices, kept, needed, np.clip(1 + _COST_OF_SPILL * spills, 1, MAX_COST))
    added = (indices[kept & ~certain, None] * factor + np.indices((factor,) * 3).reshape(3, -1).T).reshape(-1, 3)
    return hull.with_voxels(added[(added < hull.grid.shape).all(axis=1)])
