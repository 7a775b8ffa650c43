"""Fitting one sheet: its shape in space, then its outline, then for a visual hull its place inside the shell.

The tuned numbers were chosen on simulated plants of every growth form, as hulls and as laser and phone scans,
and those for hulls also by how well a real tomato's sheets fill a view that did not carve it.
"""

from typing import NamedTuple

import numpy as np

from phytoscan.traits.surfaces.outline import Chart, blur, depth_inside, gaps_to_points, height_sums, without_scraps
from phytoscan.traits.surfaces.spline import Spline, fit_spline
from phytoscan.traits.surfaces.unrolling import unroll

_SAMPLE = 1000  # Points that settle the shape. All of them draw the outline.
_POINTS_A_PIECE, _MOST_PIECES = 20, 36  # The spline follows folds and ruffles, but not noise.
_ROUNDS = 3
_FIRST_BENDING, _BENDING = 0.01, 0.0005  # The first map is rough, so the first sheet is stiffer.
_FIRST_WAVING, _WAVING = 0.1, 3.0  # Lumps no higher than the layer of points is thick are not the blade's own.
_ROUND, _ROD_BENDING = 0.5, 1.0  # A solid this round in section gets a flat sheet through its middle.
_STRAY = 6.0  # Mean heights above the sheet beyond which a point is no part of it.
_NEVER_STRAY = 0.15  # Widths of the blade. A tip may droop this far from a stiff sheet.
_STEPS = 22  # Steps of the chart along the side of a square of the blade's area: about 1,000 triangles.
_FEWEST_STEPS_ACROSS, _MOST_STEPS_ALONG = 6, 300
_STRAP_DISC = 0.7  # Widths. The disc for a blade six times as long as wide; it shrinks to nothing at three times.
_DISC = 2.35  # Point spacings. A disc of this radius rolls round scattered points without falling in.
_GAP_QUANTILE = 0.8  # Large gaps count, since evenly thinned points have none and lie nearer the edge.
_SCAN_MARGIN = 0.5  # Point spacings between a scan's outermost points and the true edge.
_SCRAP = 0.05  # An island smaller than this share of the blade is a stray patch.

# A visual hull.
_HULL_DISC = 1.5  # Voxels. The least disc, which bridges where a blade slips between the voxels' centres.
_HULL_MARGIN = 1.0  # Voxels. A hull's edge is a wedge, whose tip holds no centre.
_HULL_EXCESS = 0.5  # Where a hull is thick, it also overhangs the edge by this share of its half thickness.
_HULL_WAVING, _HULL_SPANS = 3.0, 2  # The last fit has this many more pieces each way, to follow thin rims.
_THINNESS = 3.0  # The power of the thickness by which a place in the hull loses weight.


class Sheet(NamedTuple):
    """A `spline` over the part of a `chart` where `depth` is above zero, in a layer of points `thickness` mm thick."""

    spline: Spline
    chart: Chart
    depth: np.ndarray
    thickness: float


class _Layer(NamedTuple):
    """At each node of a chart: the `density` of the points, their `middle` height and `half` their thickness, in mm."""

    density: np.ndarray
    middle: np.ndarray
    half: np.ndarray


def fit_sheet(points: np.ndarray, voxel: float | None, is_solid: bool) -> Sheet | None:
    """The sheet through `points` (N, 3) whose mean is the origin; None if they cover no area."""
    shape = _fit_shape(points, is_solid)
    if shape is None:
        return None
    spline, flat, heights = shape
    length, width = _sides(flat)
    even_spacing = np.sqrt(length * width / len(flat))
    step = min(np.sqrt(length * width) / _STEPS, width / _FEWEST_STEPS_ACROSS)
    step = max(
        step, even_spacing / 2, (voxel or 0) / 4, max(np.ptp(flat[:, 0]), np.ptp(flat[:, 1])) / _MOST_STEPS_ALONG
    )
    # A strap has smooth margins, so a bite out of one is a hole in the scan. A broad blade may have lobes.
    smoothing = _STRAP_DISC * width * min(max(length / width / 3 - 1, 0), 1)
    chart = Chart.round(flat, step, max(3 * even_spacing, smoothing) + 2 * step + (voxel or 0))
    places = chart.in_steps(flat)
    gaps = gaps_to_points(places, *chart.shape)
    spacing = _spacing(gaps, 3 * even_spacing / step + 1)
    if spacing is None:
        return None
    layer = _layer(height_sums(places, heights, *chart.shape), max(1.2 * spacing, 0.7))

    disc = max(_DISC * spacing, smoothing / step, _HULL_DISC * (voxel or 0) / step, 1.0)
    # A larger disc touches only the very outermost points, which lie nearer the edge.
    margin = (_HULL_MARGIN * voxel / step if voxel else _SCAN_MARGIN * spacing) * (_DISC * spacing / disc) ** 0.15
    # A gap in a hull is one that a camera saw through.
    depth = depth_inside(gaps, disc, fill=not voxel) + margin
    if voxel:
        depth -= _HULL_EXCESS * np.minimum(layer.half / step, depth.max() / 2)
    depth[[0, -1]] = depth[:, [0, -1]] = -1
    depth = without_scraps(depth, _SCRAP)
    if np.count_nonzero(depth > 0) < 2:
        return None
    if voxel and np.count_nonzero(depth > 0) > _POINTS_A_PIECE:
        spline = _settle_in_hull(spline, chart, depth > 0, layer, voxel)
    return Sheet(spline, chart, depth, 2 * float(layer.half[depth > 0].mean()))


def _fit_shape(points: np.ndarray, is_solid: bool) -> tuple[Spline, np.ndarray, np.ndarray] | None:
    """A spline through the points, and the places (M, 2) and heights (M,) over it of those that are no strays."""
    # The digits of a distance from the mean pick the same sample, however the points are turned or ordered.
    distances = np.sqrt(np.einsum("ij,ij->i", points, points))
    digits = distances * (997 / (distances.mean() + 1e-12))
    sample = points[digits - np.floor(digits) < _SAMPLE / len(points)]
    if len(sample) < 3 or (spread := np.linalg.eigvalsh(np.cov(sample.T)))[1] <= 1e-8 * spread[2] + 1e-12:
        return None
    ribbon = unroll(sample)
    flat, weights = ribbon.flatten(sample), np.ones(len(sample))
    length, width = _sides(flat)
    pieces = min(max(len(sample) / _POINTS_A_PIECE, 2), _MOST_PIECES)
    # A strap folds across far more sharply than it arches along, so its pieces are long.
    across = min(max(round(np.sqrt(pieces * (width / length) ** 0.45)), 2), 6)
    spans, bending, waving = np.array([max(round(pieces / across), 2), across]), _FIRST_BENDING, _FIRST_WAVING
    least_bending = _ROD_BENDING if is_solid and ribbon.roundness > _ROUND else 0
    for _ in range(_ROUNDS):
        spline = fit_spline(sample, flat, weights, spans, max(bending, least_bending), waving)
        flat, heights = spline.drop(sample, flat)
        height = np.abs(heights).mean()
        limit = _STRAY * height + _NEVER_STRAY * width
        weights = np.maximum(1 - (heights / limit) ** 2, 0) ** 2
        bending, waving = _BENDING, _WAVING * height**2 / spline.pitch.prod()
    if len(sample) < len(points):
        flat, heights = spline.drop(points, spline.drop(points, ribbon.flatten(points))[0])
    kept = np.abs(heights) < limit
    return spline, flat.compress(kept, axis=0), heights[kept]


def _sides(flat: np.ndarray) -> tuple[float, float]:
    """The length and width of the rectangle that would spread as the places `flat` (N, 2) do."""
    return float(np.sqrt(12 * flat[:, 0].var())) + 1e-9, float(np.sqrt(12 * flat[:, 1].var())) + 1e-9


def _spacing(gaps: np.ndarray, disc: float) -> float | None:
    """Steps between the points, from the gaps among them, which a few holes or strays do not change."""
    among = np.sort(gaps[depth_inside(gaps, disc, fill=False) > 0])
    # This share of a plane lies within this many spacings of a point, if points are scattered at random.
    share = _GAP_QUANTILE
    return float(among[int(share * len(among))] / np.sqrt(-np.log(1 - share) / np.pi)) + 1e-6 if len(among) else None


def _layer(sums: np.ndarray, reach: float) -> _Layer:
    count, heights, squares = np.moveaxis(blur(sums, reach), -1, 0)
    count = np.maximum(count, 1e-9)
    return _Layer(count, heights / count, np.sqrt(np.maximum(squares / count - (heights / count) ** 2, 0)))


def _settle_in_hull(spline: Spline, chart: Chart, inside: np.ndarray, layer: _Layer, voxel: float) -> Spline:
    """Refit a sheet to what the silhouettes really show: they pin it where the hull is thin, and nowhere else."""
    nodes = chart.in_mm(np.argwhere(inside))
    density, middle, half = (values[inside] for values in layer)
    points = spline.at(nodes) + middle[:, None] * spline.normals(nodes)
    weights = np.minimum(density / density.mean(), 1) / (half + voxel) ** _THINNESS
    waving = _HULL_WAVING * half.mean() ** 2 / spline.pitch.prod()
    return fit_spline(points, nodes, weights, spline.spans + _HULL_SPANS, _BENDING, waving)
