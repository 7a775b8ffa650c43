"""Sizes of a set of points: width, shadow area and enclosed volume."""

import numpy as np

from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import principal_axes, search_tree, span, subsample

_CUTS_TRIED, _FEWEST_IN_CUT = 24, 80  # Faces, and points.
_EXACT = 0.02  # Spacings from a plane. A surface that only runs along it has as many points a little deeper.


def widest(flat: np.ndarray) -> tuple[int, int]:
    """The indices of the two of the points `flat` (N, 2) that are farthest apart, to within 0.05 %."""
    x, y = (np.ascontiguousarray(column) for column in flat.T)
    radius = np.hypot(x - (x.min() + x.max()) / 2, y - (y.min() + y.max()) / 2)
    # A point nearer the middle than this cannot be an end of anything longer than the box's side.
    outer = np.flatnonzero(radius >= 0.999 * max(np.ptp(x), np.ptp(y)) - radius.max())
    x, y = x[outer], y[outer]
    turns = np.radians(np.arange(0, 180, 3.0), dtype=np.float32)
    turn = max(turns, key=lambda turn: np.ptp(x * np.cos(turn) + y * np.sin(turn)))
    spread = x * np.cos(turn) + y * np.sin(turn)
    return int(outer[spread.argmin()]), int(outer[spread.argmax()])


def convex_hull(points: np.ndarray) -> tuple[float, np.ndarray]:
    """The mm3 in the convex hull of `points` (N, 3), and the planes (F, 4) of its faces, largest first.

    A plane is its outward unit normal and its offset. Points that all lie in one plane have no volume and no faces.
    """
    from scipy.spatial import ConvexHull, QhullError

    try:
        if len(points) > 20_000:
            # Only the cells near the corners of a rough hull hold points that matter.
            cells = thin(points, max(span(points), 1e-3) / 100)
            corners = search_tree(cells.points[ConvexHull(cells.points).vertices])
            is_near = corners.query(cells.points, distance_upper_bound=3 * cells.size)[0] < np.inf
            points = points.compress(is_near[cells.cell], axis=0)
        hull = ConvexHull(points)
    except QhullError:
        return 0.0, np.zeros((0, 4))
    a, b, c = hull.points[hull.simplices].transpose(1, 0, 2)
    return hull.volume, hull.equations[np.argsort(-np.linalg.norm(np.cross(b - a, c - a), axis=1))]


def cut_faces(points: np.ndarray, planes: np.ndarray, pitch: float) -> np.ndarray:
    """(N,) bool: the `points` (N, 3), `pitch` mm apart, where a box has cut the cloud off at a side or the top.

    A cut is a face of the convex hull, among its `planes` (F, 4), that many points lie in exactly.
    """
    is_cut = np.zeros(len(points), bool)
    for plane in planes[planes[:, 2] > -0.5][:_CUTS_TRIED].astype(np.float32):
        depth = -(points @ plane[:3] + plane[3]) / pitch
        on_plane = np.abs(depth) < _EXACT
        count = np.count_nonzero(on_plane)
        if count > max(_FEWEST_IN_CUT, 3 * int(np.count_nonzero(np.abs(depth - 0.2) < _EXACT))):
            is_cut |= on_plane
    return is_cut


def shadow_area(flat: np.ndarray, pitch: float) -> float:
    """The area in mm2 that points `flat` (N, 2) cover, given that a single layer of them lies `pitch` mm apart."""
    low = np.array([flat[:, 0].min(), flat[:, 1].min()])
    pixel = max(pitch / 2, float(np.ptp(flat[:, 0]) + np.ptp(flat[:, 1])) / 4000)
    x, y = ((flat - low) / pixel + 8.25).astype(np.int32).T
    picture = np.zeros((x.max() + 9, y.max() + 9), bool)
    picture[x, y] = True
    # Closing fills the holes between points without moving the outline.
    picture = _spread(_spread(picture, np.logical_or, (0, 1, 0, 1)), np.logical_and, (0, 1, 0, 1))
    return np.count_nonzero(picture) * pixel**2


def enclosed_cells(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres (M, 3) of the voxels of side `size` mm in a scanned solid, and the mm3 (M,) of it in each.

    Outlines are closed and filled slice by slice along the solid, so a hole in the scan spoils only its own slices.
    """
    from scipy import ndimage

    centre, _, axes = principal_axes(points[subsample(points, 5000)].astype(float))
    local = (points - centre) @ axes.T / size
    low = local.min(axis=0) - 3.5
    index = (local - low).astype(int)
    skin = np.zeros(index.max(axis=0) + 4, bool)
    skin[tuple(index.T)] = True
    in_slice = np.zeros((3, 3, 3), bool)
    in_slice[1] = ndimage.generate_binary_structure(2, 1)
    spaces = ndimage.label(~_spread(skin, np.logical_or, (0, 1, 2)), in_slice)[0]
    solid = _spread(spaces != spaces[:, :1, :1], np.logical_and, (0, 1, 2))
    # The surface passes through the middle of the outer voxels.
    share = np.where(_spread(solid, np.logical_and, (0, 1, 2))[solid], 1.0, 0.5)
    return (np.argwhere(solid) + low + 0.5) * size @ axes + centre, share * size**3


def _spread(grid: np.ndarray, merge: np.ufunc, axes: tuple[int, ...]) -> np.ndarray:
    """Grow (with or) or shrink (with and) a boolean grid by one step along each of `axes` in turn."""
    for axis in axes:
        grid = merge(grid, merge(np.roll(grid, 1, axis), np.roll(grid, -1, axis)))
    return grid
