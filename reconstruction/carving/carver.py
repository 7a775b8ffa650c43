"""The carver.

Space is split 4 x 4 x 4 ways three times over: cells of 64 voxels a side, chunks of 16, bricks of 4, voxels. The 64
parts of a block are projected in one vectorised loop and tracked as the bits of one word. A part that falls wholly off
a silhouette is dropped, and a view that accepts a part wholly, or cannot see it, is not asked about it again. The
result is the same as testing every voxel's centre in every view.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.numba_internals import allocation_free, inlined, trailing_zeros
from phytoscan.core.threads import parallel_map, thread_count
from phytoscan.reconstruction.carving.hull import CHUNK, Hull
from phytoscan.reconstruction.carving.packed_masks import CELL, Masks, cell_sum, pack_masks, pixels_at, place_of
from phytoscan.reconstruction.carving.volume import Grid
from phytoscan.reconstruction.views.lens_table import Lens, lens_of, lens_table, pinhole, project, through_lens

MAX_CHUNKS = 2_000_000
MAX_MISSES = 31  # What five bits count.

_X, _Y, _Z = (np.arange(64) >> shift & 3 for shift in (0, 2, 4))
_FX, _FY, _FZ = _X.astype(float), _Y.astype(float), _Z.astype(float)
# [axis, n]: the parts among the first n along that axis.
_FIRST = np.array([[np.bitwise_or.reduce(1 << np.flatnonzero(a < n)) for n in range(5)] for a in (_X, _Y, _Z)])
_WITHIN, _ASTRIDE, _OUTSIDE, _UNKNOWN = range(4)


@inlined
def _parts_in_grid(shape: tuple[int, int, int], x: int, y: int, z: int, size: int) -> int:
    along_x = _FIRST[0, min(4, (shape[0] - x + size - 1) // size)]
    along_y = _FIRST[1, min(4, (shape[1] - y + size - 1) // size)]
    return along_x & along_y & _FIRST[2, min(4, (shape[2] - z + size - 1) // size)]


@inlined
def _footprints(lens: Lens, x: int, y: int, z: int, size: int, out: np.ndarray) -> None:
    """For each part, the cells that its voxel centres may fall on, and how they lie in the frame."""
    p, half = lens.p, (size - 1) / 2
    thickness = half * (abs(p[8]) + abs(p[9]) + abs(p[10])) + 1e-9
    for i in range(64):
        u, v, depth = pinhole(lens, x + half + size * _FX[i], y + half + size * _FY[i], z + half + size * _FZ[i])
        spread = half / (depth - thickness)
        du = spread * (abs(p[0] - u * p[8]) + abs(p[1] - u * p[9]) + abs(p[2] - u * p[10])) + 1e-9
        dv = spread * (abs(p[4] - v * p[8]) + abs(p[5] - v * p[9]) + abs(p[6] - v * p[10])) + 1e-9
        bounded, hidden = depth > thickness, depth < -thickness
        if lens.distorted:
            hidden |= bounded & (max(abs(u) - du, 0.0) ** 2 + max(abs(v) - dv, 0.0) ** 2 > lens.reach**2)
            bounded &= (abs(u) + du) ** 2 + (abs(v) + dv) ** 2 < lens.reach**2
            u, v = through_lens(lens, u, v)
            du, dv = lens.stretch * du + lens.shear * dv, lens.stretch * dv + lens.shear * du
            du, dv = lens.fx * du + abs(lens.skew) * dv, lens.fy * dv
        left, right, top, bottom = u - du, u + du, v - dv, v + dv
        hidden |= bounded & ((right < 0) | (left >= lens.width) | (bottom < 0) | (top >= lens.height))
        within = (left >= 0) & (right < lens.width) & (top >= 0) & (bottom < lens.height)
        out[i] = _OUTSIDE if hidden else _UNKNOWN if not bounded else _WITHIN if within else _ASTRIDE
        out[64 + i] = np.int32(max(left, 0.0) / CELL)
        out[128 + i] = np.int32(min(right, lens.width - 1) / CELL + 1)
        out[192 + i] = np.int32(max(top, 0.0) / CELL)
        out[256 + i] = np.int32(min(bottom, lens.height - 1) / CELL + 1)


@allocation_free
def _split(
    table: np.ndarray,
    masks: Masks,
    x: int,
    y: int,
    z: int,
    size: int,
    live: int,
    views: np.ndarray,
    undecided: np.ndarray,
    within: np.ndarray,
    spare: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """The parts of a block that may hold plant.

    `undecided` gets, for each of `views`, the parts that it has yet to rule on. `within` gets those that lie wholly in
    its frame. `spare` (2, 64) counts down how many more views may be blind to each part, and how many may reject it.
    """
    may_be_blind, may_reject, doubts = spare[0], spare[1], scratch[320:]
    doubts[:] = 0
    for n in range(len(views)):
        view = views[n] >> 1
        _footprints(lens_of(table, view), x, y, z, size, scratch)
        start, stride = masks.layout[view, 2], masks.layout[view, 3]
        todo, decided, framed = live, 0, 0
        while todo:
            i = np.uint64(trailing_zeros(todo))
            part = todo & -todo
            todo ^= part
            state = scratch[i]
            if state <= _ASTRIDE:
                left, right, top, bottom = scratch[64:][i], scratch[128:][i], scratch[192:][i], scratch[256:][i]
                total = cell_sum(masks.sums, start + top * stride, start + bottom * stride, left, right)
                if state == _WITHIN:
                    framed |= part
                    may_reject[i] -= total == 0
                    live ^= part * (may_reject[i] < 0)
                    decided |= part * ((total == 0) | (total == 2 * (right - left) * (bottom - top)))
                    continue
                # Each voxel here is either rejected or unseen, so it uses up one allowance or the other.
                doubts[i] += total == 0
            elif state == _OUTSIDE:
                may_be_blind[i] -= 1
                decided |= part
            if may_be_blind[i] < 0 or doubts[i] > may_be_blind[i] + may_reject[i]:
                live ^= part
        if not live:
            break
        undecided[n], within[n] = ~decided, framed
    return live


@inlined
def _place_in_frame(lens: Lens, stride: int, x: int, y: int, z: int, places: np.ndarray) -> None:
    """Find the pixels under the voxels of a brick that is wholly in the frame. Most time goes here."""
    p = lens.p
    u0, v0 = p[3] + p[0] * x + p[1] * y + p[2] * z, p[7] + p[4] * x + p[5] * y + p[6] * z
    w0 = p[11] + p[8] * x + p[9] * y + p[10] * z
    for i in range(64):
        scale = 1 / (w0 + p[8] * _FX[i] + p[9] * _FY[i] + p[10] * _FZ[i])
        u = (u0 + p[0] * _FX[i] + p[1] * _FY[i] + p[2] * _FZ[i]) * scale
        v = (v0 + p[4] * _FX[i] + p[5] * _FY[i] + p[6] * _FZ[i]) * scale
        if lens.distorted:
            u, v = through_lens(lens, u, v)
        places[i] = place_of(stride, u, v)


@allocation_free
def _place_anywhere(table: np.ndarray, view: int, stride: int, x: int, y: int, z: int, places: np.ndarray) -> int:
    """Find the pixels under the voxels of any brick. Returns the voxels that the view does not see."""
    lens, unseen = lens_of(table, view), 0
    for i in range(64):
        u, v, _, seen = project(lens, x + _FX[i], y + _FY[i], z + _FZ[i])
        places[i] = place_of(stride, u if seen else 0.0, v if seen else 0.0)
        unseen |= (0 if seen else 1) << i
    return unseen


@inlined
def _count_down(bits: tuple[int, int, int, int, int], which: int) -> tuple[tuple[int, int, int, int, int], int]:
    """Take one from some of 64 five-bit numbers. Returns them, and those that were already 0."""
    second = which & ~bits[0]
    third = second & ~bits[1]
    fourth = third & ~bits[2]
    fifth = fourth & ~bits[3]
    return (bits[0] ^ which, bits[1] ^ second, bits[2] ^ third, bits[3] ^ fourth, bits[4] ^ fifth), fifth & ~bits[4]


@inlined
def _test_voxels(
    table: np.ndarray,
    masks: Masks,
    x: int,
    y: int,
    z: int,
    live: int,
    views: np.ndarray,
    may_be_blind: int,
    may_reject: int,
    scratch: np.ndarray,
) -> int:
    """The voxels of a brick that stay. An entry of `views` is twice the view, plus one if the brick is in its frame."""
    blind, places, counting = scratch[:64], scratch[64:], False
    # Word n holds bit n of each voxel's countdown of rejections, so one subtraction serves all 64.
    left = -(may_reject & 1), -(may_reject >> 1 & 1), -(may_reject >> 2 & 1), -(may_reject >> 3 & 1), -(may_reject >> 4)
    for entry in views:
        view = np.uint64(entry >> 1)
        start, stride, unseen = masks.layout[view, 0], masks.layout[view, 1], 0
        if entry & 1:
            _place_in_frame(lens_of(table, view), stride, x, y, z, places)
        else:
            unseen = _place_anywhere(table, view, stride, x, y, z, places)
            if unseen & live:
                for i in range(64):
                    blind[i] = (blind[i] if counting else 0) + (unseen >> i & 1)
                    live &= ~((1 if blind[i] > may_be_blind else 0) << i)
                counting = True
        left, spent = _count_down(left, ~(pixels_at(masks.bits, start, places) | unseen))
        live &= ~spent
        if not live:
            break
    return live


@inlined
def _still_asked(views: np.ndarray, undecided: np.ndarray, within: np.ndarray, part: int, out: np.ndarray) -> int:
    count = 0
    for n in range(len(views)):
        out[np.uint64(count)] = views[n] | within[n] >> part & 1
        count += undecided[n] >> part & 1
    return count


@allocation_free
def _carve_cells(
    cell: int,
    stop: int,
    table: np.ndarray,
    masks: Masks,
    shape: tuple[int, int, int],
    blind: int,
    misses: int,
    lists: np.ndarray,
    spare: np.ndarray,
    scratch: np.ndarray,
    chunks: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, int]:
    """Carve cells until `stop` or until `rows` may overflow. Returns the next cell and the chunks written.

    `lists` (7, V) is working space. Rows 0, 2 and 4 hold the views to ask about a cell, a chunk and a brick. Rows 1 and
    3 hold the undecided parts of the cell and the chunk, and rows 5 and 6 their parts that are in frame.
    """
    across, deep, count = (shape[0] + 63) // 64, (shape[1] + 63) // 64, 0
    while cell < stop and count + 64 <= len(rows):
        cx, cy, cz = cell % across * 64, cell // across % deep * 64, cell // (across * deep) * 64
        cell += 1
        spare[0, 0], spare[0, 1] = blind, misses
        live = _parts_in_grid(shape, cx, cy, cz, 16)
        live_chunks = _split(
            table, masks, cx, cy, cz, np.int64(16), live, lists[0], lists[1], lists[5], spare[0], scratch
        )
        while live_chunks:
            c = trailing_zeros(live_chunks)
            live_chunks &= live_chunks - 1
            x, y, z = cx + 16 * _X[c], cy + 16 * _Y[c], cz + 16 * _Z[c]
            views = lists[2, : _still_asked(lists[0], lists[1], lists[5], c, lists[2])]
            spare[1, 0], spare[1, 1] = spare[0, 0, c], spare[0, 1, c]
            live = _parts_in_grid(shape, x, y, z, 4)
            live_bricks = _split(table, masks, x, y, z, np.int64(4), live, views, lists[3], lists[6], spare[1], scratch)
            occupied = 0
            rows[count] = 0
            while live_bricks:
                b = trailing_zeros(live_bricks)
                live_bricks &= live_bricks - 1
                bx, by, bz = x + 4 * _X[b], y + 4 * _Y[b], z + 4 * _Z[b]
                asked = lists[4, : _still_asked(views, lists[3], lists[6], b, lists[4])]
                live = _parts_in_grid(shape, bx, by, bz, 1)
                voxels = _test_voxels(table, masks, bx, by, bz, live, asked, spare[1, 0, b], spare[1, 1, b], scratch)
                if voxels:
                    occupied = 1
                    for n in range(16):
                        row = np.uint64(64 * _Z[b] + 16 * (n >> 2) + 4 * _Y[b] + (n & 3))
                        rows[count, row] |= (voxels >> 4 * n & 15) << 4 * _X[b]
            chunks[count, 0], chunks[count, 1], chunks[count, 2] = x >> 4, y >> 4, z >> 4
            count += occupied
    return cell, count


def _spread_order(cameras: Sequence[Camera]) -> np.ndarray:
    """The views in an order that empties space soonest: each as unlike the ones before it as can be."""
    axes = np.array([camera.camera_from_world[2, :3] for camera in cameras])
    alike, order, nearest = np.abs(axes @ axes.T), [0], np.zeros(len(axes))
    while len(order) < len(axes):
        nearest = np.maximum(nearest, alike[order[-1]])
        nearest[order[-1]] = np.inf
        order.append(int(nearest.argmin()))
    return np.array(order)


def carve(
    cameras: Sequence[Camera],
    masks: Sequence[np.ndarray] | Masks,
    grid: Grid,
    quorum: int | None = None,
    misses: int = 0,
) -> Hull:
    """The voxels that at least `quorum` views see, and whose centre falls on a mask pixel in every view that sees it.

        hull = carve(cameras, masks, Grid.from_bounds([0, 0, 0, 400, 400, 700], 1.0))

    `masks` holds one (h, w) array a camera. With no `quorum`, every view must see the voxel: the paper's rule. Up to
    `misses` views, 31 at most, may see it off their masks.
    """
    if not 0 <= misses <= MAX_MISSES:
        raise InputError(f"misses must be from 0 to {MAX_MISSES}, not {misses}")
    if not isinstance(masks, Masks):
        for camera, mask in zip(cameras, masks, strict=True):
            camera.check_image(mask.shape, "the mask")
        masks = pack_masks(masks)
    table, order = lens_table(cameras, grid.world_from_index), _spread_order(cameras)
    blind = 0 if quorum is None else max(0, len(cameras) - quorum)
    sizes: list[int] = []

    def carve_span(span: tuple[int, int]) -> list[tuple[np.ndarray, np.ndarray]]:
        work = np.tile(2 * order, (7, 1)), np.empty((2, 2, 64), np.int64), np.empty(384, np.int32)
        (cell, stop), found = span, []
        while cell < stop:
            chunks, rows = np.empty((1024, 3), np.int32), np.empty((1024, CHUNK * CHUNK), np.uint16)
            cell, count = _carve_cells(cell, stop, table, masks, grid.shape, blind, misses, *work, chunks, rows)
            found.append((chunks[:count], rows[:count]))
            sizes.append(count)
            if sum(sizes) > MAX_CHUNKS:
                raise InputError(f"the hull is too large for voxels of {grid.voxel:g} mm. Use a larger --voxel")
        return found

    cells = int(np.prod([-(-side // 64) for side in grid.shape]))
    edges = np.linspace(0, cells, min(cells, 12 * thread_count()) + 1).astype(int).tolist()
    chunks, rows = zip(*(piece for found in parallel_map(carve_span, pairwise(edges)) for piece in found), strict=True)
    return Hull(grid, np.concatenate(chunks), np.concatenate(rows).reshape(-1, CHUNK, CHUNK))
