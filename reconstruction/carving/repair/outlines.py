"""How far the rays through one view's outline pass from the other views' silhouettes."""

import numpy as np

from phytoscan.core.numba_internals import allocation_free, count_bits, inlined, leading_zeros, trailing_zeros
from phytoscan.reconstruction.carving.packed_masks import Masks, any_near, pick_pixels, pixel_at, sideways
from phytoscan.reconstruction.views.lens_table import Lens, lens_of, project

REACH = 30.0  # Pixels. A ray that passes further than this from some silhouette is no part of the plant.
_STEP_PX = 1.5  # The shortest step along a ray. No stalk slips between two.
_LONGEST_SKIP_PX = 500  # A longer skip saves no more time.
_UNSEEN_STEP_PX = 8.0  # The step where too few views see the ray.
_NEARBY_PX = 4.5  # How far along its ray a point is looked for after a small move of the cameras.
_NUDGE_MM = 0.01  # For the slope of a point's image.


def outline_pixels(masks: Masks, view: int, size: tuple[int, int], count: int) -> np.ndarray:
    """Up to `count` plant pixels (n, 2) that touch the backdrop. The frame's edge is not an outline."""
    words = masks.words(view)[: size[1]]
    edge = np.zeros_like(words)
    edge[1:-1] = words[1:-1] & ~(words[:-2] & words[2:] & np.bitwise_and(*sideways(words[1:-1], 1)))
    edge[:, 0] &= ~np.uint32(1)
    edge[:, (size[0] - 1) >> 5] &= ~np.uint32(1 << ((size[0] - 1) & 31))
    return pick_pixels(edge, count)


@inlined
def _row_around(masks: Masks, view: int, x: int, y: int) -> int:
    """The 64 pixels of a row from column x - 32."""
    words, first, row = masks.layout[view, 1] >> 5, (x >> 5) - 1, np.uint64(0)
    if not 0 <= y < masks.layout[view, 4]:
        return 0
    at, shift = masks.layout[view, 0] + y * words + first, np.uint64(x & 31)
    if first >= 0:
        row = np.uint64(masks.bits[np.uint64(at)])
    row = (row | np.uint64(masks.bits[np.uint64(at + 1)]) << np.uint64(32)) >> shift
    if first + 2 < words:
        row |= np.uint64(masks.bits[np.uint64(at + 2)]) << np.uint64(32) << (np.uint64(32) - shift)
    return int(np.int64(row))


@allocation_free
def _nearest_plant(masks: Masks, view: int, u: float, v: float, limit: float) -> tuple[float, int, int]:
    """The distance from a position to the nearest plant pixel's square, at most `limit`, and that pixel."""
    x, y = int(u), int(v)
    least, best_x, best_y = limit * limit, x, y
    for n in range(64):
        dy = (n + 1 >> 1) * (1 if n & 1 else -1)
        if abs(dy) > 1 and (abs(dy) - 1) ** 2 >= least:
            break
        row = _row_around(masks, view, x, y + dy)
        if row:
            rise = max(abs(y + dy + 0.5 - v) - 0.5, 0.0) ** 2
            for dx in (trailing_zeros(row >> 32), -leading_zeros(row << 31)):
                gap = rise + max(abs(x + dx + 0.5 - u) - 0.5, 0.0) ** 2
                if gap < least:
                    least, best_x, best_y = gap, x + dx, y + dy
    return np.sqrt(least), best_x, best_y


@allocation_free
def _search(
    table: np.ndarray,
    masks: Masks,
    own: int,
    ray: np.ndarray,
    near: float,
    far: float,
    pixel: float,
    quorum: int,
    best: float,
) -> tuple[float, float]:
    """The place on a ray with the least sum of squared distances to the silhouettes, if that is below `best`.

    A view that is d pixels off rules out the next stretch of the ray too, which is skipped. `pixel` is how many mm move
    a point by at most one pixel in any view.
    """
    along, found, first = near, np.nan, 0
    while along <= far and best > 0:
        x, y, z = ray[0] + along * ray[3], ray[1] + along * ray[4], ray[2] + along * ray[5]
        cost, seeing, skip, bound = 0.0, 1, _STEP_PX, np.sqrt(best)
        for n in range(len(table)):
            view = first + n - (len(table) if first + n >= len(table) else 0)
            lens = lens_of(table, view)
            u, v, _, seen = project(lens, x, y, z)
            if view == own or not seen:
                continue
            seeing += 1
            if pixel_at(masks, view, u, v):
                continue
            if not any_near(masks, view, lens, u, v, bound + 4):
                clear = 4.0
                while clear < _LONGEST_SKIP_PX and not any_near(masks, view, lens, u, v, bound + 2 * clear):
                    clear *= 2
                cost, skip, first = np.inf, clear, view
                break
            gap = _nearest_plant(masks, view, u, v, min(bound + 4, REACH + 1))[0]
            cost += gap * gap
            if cost >= best:
                skip, first = max(_STEP_PX, gap - bound), view
                break
        if cost < best:
            if seeing >= quorum:
                best, found = cost, along
            else:
                skip = _UNSEEN_STEP_PX
        along += skip * pixel
    return found, best


@allocation_free
def place_on_rays(
    start: int,
    stop: int,
    table: np.ndarray,
    masks: Masks,
    rays: np.ndarray,
    pixel: float,
    quorum: int,
    everywhere: bool,
) -> None:
    """Move each ray's point to where the other views object least.

    A row of `rays` is origin, unit direction, near and far limit, view, the point's distance (NaN for none) and its
    cost. Unless `everywhere`, only the stretch around the present point is searched.
    """
    for ray in rays[start:stop]:
        own, along, best = int(ray[8]), ray[9], REACH**2
        ray[9] = np.nan
        for near, far in ((along, along), (along - _NEARBY_PX * pixel, along + _NEARBY_PX * pixel)):
            found, cost = _search(table, masks, own, ray, near, far, pixel, quorum, best)
            if cost < best:
                ray[9], best = found, cost
        # A tight bound lets the search skip most of the ray, and usually succeeds.
        bound = 2.0
        while everywhere and best > max(2.0, bound / 9) and bound < 9 * REACH**2:
            found, cost = _search(table, masks, own, ray, ray[6], ray[7], pixel, quorum, min(best, bound))
            if not np.isnan(found):
                ray[9], best = found, cost
                break
            bound *= 9
        ray[10] = best


@inlined
def gap_and_slope(
    masks: Masks, view: int, lens: Lens, x: float, y: float, z: float
) -> tuple[float, float, float, float]:
    """Pixels from a point's image to the silhouette, and how fast that grows as the point moves along x, y and z."""
    u, v, _, seen = project(lens, x, y, z)
    if not seen or pixel_at(masks, view, u, v):
        return 0.0, 0.0, 0.0, 0.0
    gap, column, row = _nearest_plant(masks, view, u, v, REACH + 1)
    # Close to a staircase of pixels, the way out is better told by the plant around the nearest one.
    du, dv = 4 * (u - column - 0.5), 4 * (v - row - 0.5)
    for dy in range(-2, 3):
        bits = _row_around(masks, view, column, row + dy) >> 30 & 31
        du -= 2 * (bits >> 4) + (bits >> 3 & 1) - (bits >> 1 & 1) - 2 * (bits & 1)
        dv -= dy * count_bits(bits)
    step, length = _NUDGE_MM, np.sqrt(du * du + dv * dv) + 1e-9
    along_x, along_y, along_z = (
        project(lens, x + step, y, z),
        project(lens, x, y + step, z),
        project(lens, x, y, z + step),
    )
    du, dv = du / length / step, dv / length / step
    here = du * u + dv * v
    return (
        gap,
        du * along_x[0] + dv * along_x[1] - here,
        du * along_y[0] + dv * along_y[1] - here,
        du * along_z[0] + dv * along_z[1] - here,
    )
