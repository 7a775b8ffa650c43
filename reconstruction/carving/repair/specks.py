"""Dropping the small parts of a hull that are no part of the plant.

Where fewer views have a say, rays through unrelated leaves cross by chance. A real part there is attached, or large.
"""

from collections.abc import Sequence

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.repair.bridging import label_pieces
from phytoscan.reconstruction.carving.volume import Grid
from phytoscan.reconstruction.views.lens_table import count_views

_SMALL = 0.002  # Of the hull's blocks.
_FEWEST_VOXELS = 27  # In a piece that is more than noise on the hull's outline.
_MOST_LABELLED = 3_000_000  # Voxels. A larger hull is not taken apart voxel by voxel.
_LOW_BYTES = np.uint64(0x00FF00FF00FF00FF)


def drop_specks(cameras: Sequence[Camera], hull: Hull, most: int) -> Hull:
    """The hull without its small, detached pieces that lie wholly where fewer than `most` cameras see.

    Pieces are told apart in blocks of 8 x 8 x 8 voxels, so whatever lies close to the plant belongs to it.
    """
    if not hull.count:
        return hull
    words = hull.rows.view(np.uint64).reshape(-1, 2, 8, 2, 2)
    merged = np.bitwise_or.reduce(np.moveaxis(words[..., 0] | words[..., 1], 2, 0).copy(), axis=0)
    chunk, z, y, x = np.nonzero(np.stack([merged & _LOW_BYTES, merged & ~_LOW_BYTES], axis=-1))
    blocks = 2 * hull.chunks[chunk] + np.column_stack([x, y, z]).astype(np.int32)
    nx, ny, nz = (-(-side // 8) for side in hull.grid.shape)
    coarse = Hull.empty(Grid(hull.grid.lower, 8 * hull.grid.voxel, (nx, ny, nz))).with_voxels(blocks)
    pieces = label_pieces(coarse, coarse.indices(), np.ones(len(blocks), bool))[coarse.numbers(blocks)]
    small = np.flatnonzero(np.bincount(pieces)[pieces] < _SMALL * len(blocks))
    # A piece is spared if any corner of its blocks is seen by all.
    corners = (blocks[small, None] + np.indices((2, 2, 2)).reshape(3, -1).T) * coarse.grid.voxel + hull.grid.lower
    well_seen = (count_views(cameras, corners.reshape(-1, 3)) >= most).reshape(-1, 8).any(axis=1)
    specks = small[~np.isin(pieces[small], pieces[small][well_seen])]
    rows = hull.rows.copy()
    rows.view(np.uint8).reshape(-1, 2, 8, 2, 8, 2)[chunk[specks], z[specks], :, y[specks], :, x[specks]] = 0
    return Hull(hull.grid, hull.chunks, rows)


def despeckle(hull: Hull) -> Hull:
    """The hull without its pieces of a few voxels, however near the plant they lie, and without hollows of one."""
    if not 0 < hull.count <= _MOST_LABELLED:
        return hull
    indices, steps = hull.indices(), np.eye(3, dtype=np.int32)
    pieces = label_pieces(hull, indices, np.ones(len(indices), bool))
    hollows = (indices + steps[0])[~hull.contains(indices + steps[0])]
    for step in (steps[0], *steps[1:], *-steps[1:]):
        hollows = hollows[hull.contains(hollows + step)]
    return Hull.empty(hull.grid).with_voxels(
        np.vstack([indices[np.bincount(pieces)[pieces] >= _FEWEST_VOXELS], hollows])
    )
