"""Fitting one sheet: its shape in space, then its outline, then its place inside a thick layer of points.

The tuned numbers were chosen on simulated plants of every growth form, as hulls and as laser and phone scans, and on
real laser leaves that were swollen or carved. Those for hulls were also checked on the views of a real tomato.
"""

import math
from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.traits.surfaces.layer import measure_layer, settle
from phytoscan.traits.surfaces.outline import Chart, depth_inside, gaps_to_points, without_scraps
from phytoscan.traits.surfaces.spline import Spline, fit_spline
from phytoscan.traits.surfaces.unrolling import unroll

_SHAPE_POINTS, _OUTLINE_POINTS = 500, 2000  # More than these settle the shape and the outline no better.
_POINTS_A_PIECE, _MOST_PIECES = 14, 36  # The spline follows folds, but not noise.
_ROUNDS = 2  # A third starts to follow a phone scan's lumps.
_FIRST_BENDING, _BENDING = 0.01, 0.0005  # The first map is rough, so the first sheet is stiffer.
_FIRST_WAVING, _WAVING = 0.1, 3.0  # Lumps no higher than the layer of points is thick are not the blade's own.
_ROUND, _ROD_BENDING = 0.5, 1.0  # A solid this round in section gets a flat sheet through its middle.
_STRAY = 6.0  # Mean heights above the sheet beyond which a point is no part of it.
_NEVER_STRAY = 0.15  # Widths of the blade. A tip may droop this far from a stiff sheet.
_STEPS = 22  # Steps of the chart along the side of a square of the blade's area: about 1,000 triangles.
_FEWEST_STEPS_ACROSS, _MOST_STEPS_ALONG = 6, 300
_BROAD, _STRAP = 2.5, 5.5  # Lengths over widths, between which a blade is treated partly as each.
_STRAP_DISC = 0.7  # Widths. A strap has smooth margins, so a bite out of one is a hole in the scan.
_DISC = 2.35  # Point spacings. A disc of this radius rolls round scattered points without falling in.
_HULL_DISC = 1.5  # Voxels. The least disc, which bridges where a blade slips between the voxels' centres.
_GAP_QUANTILE = 0.8  # Large gaps count, since evenly thinned points have none and lie nearer the edge.
_SCAN_MARGIN = 0.5  # Point spacings between a scan's outermost points and the true edge.
_THINNED_MARGIN = 0.3  # The same for a hull of which few points are used. They are densest round its rim.
_DEEPEST = 4  # Steps inside the outline up to which the depth is worked out.
_SCRAP = 0.2  # An island smaller than this share of the blade is a stray patch.


class _Rules(NamedTuple):
    """How a blade lies in its layer of points.

    - `margin`: the voxels by which a hull's centres stop short of the edge, which is a wedge.
    - `overhang`: the share of its half thickness by which the layer reaches past the edge.
    - `cupping`: as for `settle`.
    """

    margin: float
    overhang: float
    cupping: float


# For a broad blade, and for a strap. Silhouettes fit closely round a strap, but never see into its trough.
_IN_HULL = np.array([_Rules(0.95, 0.55, 1.0), _Rules(0.75, 0.2, 1.5)])
_IN_SCAN = np.array([_Rules(0.0, 0.12, 0.0), _Rules(0.0, 0.2, 2.5)])


class Sheet(NamedTuple):
    """A `spline` over the part of a `chart` where `depth` is above zero, in a layer of points `thickness` mm thick."""

    spline: Spline
    chart: Chart
    depth: np.ndarray
    thickness: float


class _Shape(NamedTuple):
    """A `spline`, and the places `flat` (M, 2) and `heights` (M,) over it of the points that are no strays."""

    spline: Spline
    flat: np.ndarray
    heights: np.ndarray
    is_rod: bool


def fit_sheet(points: np.ndarray, voxel: float | None, is_solid: bool) -> Sheet | None:
    """The sheet through finite `points` (N, 3) mm; None if they cover no area."""
    used, lots = _draw_lots(points, _OUTLINE_POINTS)
    if (shape := _fit_shape(used, used.compress(lots < _SHAPE_POINTS, axis=0), is_solid)) is None:
        return None
    length, width = _sides(shape.flat)
    strap = min(max((length / width - _BROAD) / (_STRAP - _BROAD), 0), 1)
    rules, voxel = _Rules(*np.dot([1 - strap, strap], _IN_HULL if voxel else _IN_SCAN).tolist()), voxel or 0.0
    even_spacing, smoothing = (length * width / len(shape.flat)) ** 0.5, _STRAP_DISC * width * strap
    step = min((length * width) ** 0.5 / _STEPS, width / _FEWEST_STEPS_ACROSS)
    step = max(step, even_spacing / 2, voxel / 4, float(np.ptp(shape.flat)) / _MOST_STEPS_ALONG)
    chart = Chart.round(shape.flat, step, max(3 * even_spacing, smoothing) + 2 * step + voxel)
    places = chart.in_steps(shape.flat)
    gaps = gaps_to_points(places, *chart.shape)
    if (spacing := _spacing(gaps, 3 * even_spacing / step + 1)) is None:
        return None
    layer = measure_layer(places, shape.heights, chart.shape, spacing)

    disc = max(_DISC * spacing, smoothing / step, _HULL_DISC * voxel / step, 1.0)
    unseen = _THINNED_MARGIN * (1 - (len(used) / len(points)) ** 0.5) if voxel else _SCAN_MARGIN
    # A larger disc touches only the very outermost points, which lie nearer the edge.
    margin = (rules.margin * voxel / step + unseen * spacing) * (_DISC * spacing / disc) ** 0.15
    # A gap in a hull is one that a camera saw through.
    depth = depth_inside(gaps, disc, not voxel, _DEEPEST) + margin
    depth -= rules.overhang * np.minimum(layer.half / step, depth.max() / 2)
    depth[0] = depth[-1] = depth[:, 0] = depth[:, -1] = -1
    depth = without_scraps(depth, _SCRAP)
    spline, nodes = shape.spline, np.count_nonzero(inside := depth > 0)
    if nodes > 2 * _POINTS_A_PIECE and not shape.is_rod:
        spline = settle(spline, chart, inside, layer, voxel or spacing * step, rules.cupping)
    return Sheet(spline, chart, depth, 2 * float(layer.half[inside].mean())) if nodes > 1 else None


@kernel
def _draw_lots(points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` of the points, as float64, and for each a lot (M,): about k of them have a lot under k.

    The lots are digits of the distances from the mean, and so the same however the points are turned or ordered.
    """
    count, x, y, z = len(points), 0.0, 0.0, 0.0
    for i in range(count):
        x, y, z = x + points[i, 0], y + points[i, 1], z + points[i, 2]
    x, y, z, lots = x / count, y / count, z / count, np.empty(count)
    for i in range(count):
        lots[i] = np.sqrt((points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2 + (points[i, 2] - z) ** 2)
    scale, drawn, kept = 997 / (lots.mean() + 1e-12), np.empty((count, 3)), 0
    for i in range(count):
        lots[kept] = (lots[i] * scale - np.floor(lots[i] * scale)) * count
        drawn[kept, 0], drawn[kept, 1], drawn[kept, 2] = points[i, 0], points[i, 1], points[i, 2]
        kept += lots[kept] < most
    return drawn[:kept], lots[:kept]


def _fit_shape(points: np.ndarray, sample: np.ndarray, is_solid: bool) -> _Shape | None:
    """A stiff spline through a `sample` (M, 3) of the `points` (N, 3)."""
    offsets = sample - sample[:1]
    scatter = offsets.T @ offsets
    if np.vdot(scatter, scatter) >= (1 - 1e-8) * scatter.trace() ** 2:  # All of it lies along one line.
        return None
    ribbon = unroll(sample)
    flat, weights = ribbon.flatten(sample), np.ones(len(sample))
    length, width = _sides(flat)
    pieces = min(max(len(sample) / _POINTS_A_PIECE, 2), _MOST_PIECES)
    # A strap folds across far more sharply than it arches along, so its pieces are long.
    across = min(max(round((pieces * (width / length) ** 0.45) ** 0.5), 2), 6)
    spans, bending, waving = (max(round(pieces / across), 2), across), _FIRST_BENDING, _FIRST_WAVING
    is_rod = is_solid and ribbon.roundness > _ROUND
    for _ in range(_ROUNDS):
        spline = fit_spline(sample, flat, weights, spans, _ROD_BENDING if is_rod else bending, waving)
        flat, heights = spline.drop(sample, flat)
        height, limit = _weigh(heights, _NEVER_STRAY * width, weights)
        bending, waving = _BENDING, _WAVING * height**2 / spline.piece_area
    if len(sample) < len(points):
        flat, heights = spline.drop(points, spline.drop(points, ribbon.flatten(points))[0])
    kept = np.abs(heights) < limit
    return _Shape(spline, flat.compress(kept, axis=0), heights[kept], is_rod)


@kernel
def _weigh(heights: np.ndarray, least: float, weights: np.ndarray) -> tuple[float, float]:
    """The mean height, and that at which a point is a stray. It fills in `weights` (N,), which fall to 0 there."""
    height = 0.0
    for n in range(len(heights)):
        height += abs(heights[n]) / len(heights)
    limit = _STRAY * height + least
    for n in range(len(heights)):
        weights[n] = max(1 - (heights[n] / limit) ** 2, 0.0) ** 2
    return height, limit


@kernel
def _sides(flat: np.ndarray) -> tuple[float, float]:
    """The length and width of the rectangle that would spread as the places `flat` (N, 2) do."""
    return np.sqrt(12 * flat[:, 0].var()) + 1e-9, np.sqrt(12 * flat[:, 1].var()) + 1e-9


def _spacing(gaps: np.ndarray, disc: float) -> float | None:
    """Steps between the points, from the gaps among them, which a few holes or strays do not change."""
    among = np.sort(gaps[depth_inside(gaps, disc, fill=False, deepest=1) > 0])
    # This share of a plane lies within this many spacings of a point, if points are scattered at random.
    share = _GAP_QUANTILE
    return (
        float(among[int(share * len(among))] / math.sqrt(-math.log(1 - share) / math.pi)) + 1e-6 if len(among) else None
    )
