"""A thin sheet for each blade, and the area, length and width measured on it."""

from dataclasses import dataclass

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.jit import kernel
from phytoscan.core.threads import parallel_map
from phytoscan.traits.surfaces.outline import Chart, triangulate
from phytoscan.traits.surfaces.sheets import fit_sheet
from phytoscan.traits.surfaces.spline import Spline

FEWEST_POINTS = 9
_MIDRIB_PLACES, _SECTION_PLACES = np.linspace(0, 1, 24), np.linspace(0, 1, 9)
_WIDTH_BLUR = 1.5  # Steps of the chart.


@dataclass(frozen=True, eq=False)
class Blade:
    """One blade or leaflet as a sheet with no thickness. Lengths are mm.

    - `vertices` (V, 3) and `faces` (F, 3), and their one-sided `area` in mm².
    - `midrib` (M, 3): the middle line from end to end, in either direction. `length` is its length.
    - `width`: the longest way across the sheet, square to the midrib.
    - `normal` (3,): the mean unit normal, which points up rather than down.
    - `thickness`: that of the layer of points round the sheet.
    - `doubt`: the standard error to expect of `area`, as a share of it.
    """

    vertices: np.ndarray
    faces: np.ndarray
    area: float
    midrib: np.ndarray
    length: float
    width: float
    normal: np.ndarray
    thickness: float
    doubt: float


def fit_blades(cloud: Cloud) -> dict[int, Blade]:
    """The sheet of each number in `cloud.blade`. A blade of too few points, or with all in a line, is left out.

        blades = fit_blades(cloud)
        total_area = sum(blade.area for blade in blades.values())

    A cloud with a `voxel` in its `meta` is a visual hull, whose points stop short of a blade's edges.
    Where `meta` gives the `form` as inflorescence, round blades are siliques, and their sheets are cuts along them.
    """
    if cloud.blade is None:
        return {}
    members = np.flatnonzero(cloud.blade > 0)
    numbers = cloud.blade[members]
    order = numbers.astype(np.min_scalar_type(numbers.max(initial=0))).argsort(kind="stable")  # Short keys sort fast.
    members, numbers = members[order], numbers[order]
    starts = np.flatnonzero(np.diff(numbers, prepend=0))
    voxel, is_solid = cloud.meta.get("voxel"), cloud.meta.get("form") == "inflorescence"
    blades = parallel_map(
        lambda own: fit_blade(cloud.xyz.take(own, axis=0), voxel, is_solid), np.split(members, starts)[1:]
    )
    return {int(number): blade for number, blade in zip(numbers[starts], blades, strict=True) if blade}


def fit_blade(points: np.ndarray, voxel: float | None = None, is_solid: bool = False) -> Blade | None:
    """The sheet through the `points` (N, 3) mm of one blade: a scan of one side or both, or a hull of `voxel` mm.

    A tube is taken for a rolled blade and unrolled, unless it `is_solid`, as a pod is.
    """
    if not np.isfinite(points).all():
        points = points[np.isfinite(points).all(axis=1)]
    if len(points) < FEWEST_POINTS:
        return None
    if (sheet := fit_sheet(np.ascontiguousarray(points, np.float32), voxel, is_solid)) is None:
        return None
    corners, faces = triangulate(sheet.depth)
    vertices = sheet.spline.at(sheet.chart.in_mm(corners))
    area, normal = _area_and_normal(vertices, faces)
    if normal[2] < 0:
        faces, normal = faces[:, ::-1], -normal
    midrib, width = _midrib_and_width(sheet.spline, sheet.chart, corners)
    length = float(_lengths(midrib[None])[0])
    doubt = _doubt(area, sheet.thickness, len(points), bool(voxel))
    return Blade(vertices, faces, area, midrib, length, width, normal, sheet.thickness, doubt)


@kernel
def _area_and_normal(vertices: np.ndarray, faces: np.ndarray) -> tuple[float, np.ndarray]:
    area, normal, sides = 0.0, np.zeros(3), np.empty((2, 3))
    for face in range(len(faces)):
        for side in range(2):
            for a in range(3):
                sides[side, a] = vertices[faces[face, side + 1], a] - vertices[faces[face, 0], a]
        squared = 0.0
        for a in range(3):
            part = sides[0, a - 2] * sides[1, a - 1] - sides[0, a - 1] * sides[1, a - 2]
            normal[a], squared = normal[a] + part, squared + part**2
        area += np.sqrt(squared) / 2
    return area, normal / (np.sqrt((normal**2).sum()) + 1e-30)


def _doubt(area: float, thickness: float, points: int, is_hull: bool) -> float:
    """The spread of the errors on simulated blades. It grows fast where a hull has swallowed a blade's neighbours."""
    bulk = thickness / np.sqrt(area)
    base, of_bulk = (0.045, 14 * bulk**2) if is_hull else (0.02, bulk)
    return float(np.sqrt(base**2 + of_bulk**2 + 0.5 / points))


def _midrib_and_width(spline: Spline, chart: Chart, corners: np.ndarray) -> tuple[np.ndarray, float]:
    """The line midway between the margins, smoothed past lobes and teeth, and the longest line across."""
    rows, left, right = _margins(corners, chart.shape[0])
    first, last = float(corners[:, 0].min()), float(corners[:, 0].max())
    along = first + (last - first) * _MIDRIB_PLACES
    middle = _smoothed((left + right) / 2, rows, along, max((right - left).max() / 3, 1.0))
    sections = np.empty((len(rows), len(_SECTION_PLACES), 2))
    sections[..., 0], sections[..., 1] = rows[:, None], left[:, None] + (right - left)[:, None] * _SECTION_PLACES
    widths = _lengths(spline.at(chart.in_mm(sections.reshape(-1, 2))).reshape(len(rows), -1, 3))
    # The widest of many noisy sections would be too wide.
    width = float(_smoothed(widths, rows, rows, _WIDTH_BLUR).max())
    return spline.at(chart.in_mm(np.array([along, middle]).T)), width


def _smoothed(values: np.ndarray, rows: np.ndarray, at: np.ndarray, steps: float) -> np.ndarray:
    nearness = np.exp(np.maximum((at[:, None] - rows) ** 2 / (-2 * steps**2), -25))
    return nearness @ values / nearness.sum(axis=1)


def _lengths(lines: np.ndarray) -> np.ndarray:
    """(L,) the lengths of `lines` (L, M, 3)."""
    return np.sqrt(np.square(lines[:, 1:] - lines[:, :-1]) @ np.ones(3)).sum(axis=1)


@kernel
def _margins(corners: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chart's rows that hold any of `corners` (V, 2), and the least and the greatest column in each."""
    left, right = np.full(size, np.inf), np.full(size, -np.inf)
    for n in range(len(corners)):
        row = int(corners[n, 0] + 0.5)
        left[row], right[row] = min(left[row], corners[n, 1]), max(right[row], corners[n, 1])
    rows = np.flatnonzero(left <= right)
    return rows, left[rows], right[rows]
