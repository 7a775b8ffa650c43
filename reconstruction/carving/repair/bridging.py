"""Joining the pieces of a hull along the cheapest paths through voxels that were nearly kept."""

import numpy as np

from phytoscan.core.numba_internals import allocation_free
from phytoscan.reconstruction.carving.hull import Hull, Lookup, number_at

MAX_COST = 15  # One less than a power of two, so that a mask wraps the ring of queues.
_SPECK = 3  # Voxels. A smaller piece is not worth a bridge.


@allocation_free
def _flood(
    lookup: Lookup,
    indices: np.ndarray,
    costs: np.ndarray,
    seeds: np.ndarray,
    roots: np.ndarray,
    parents: np.ndarray,
    links: np.ndarray,
    heads: np.ndarray,
) -> None:
    """Dijkstra's search from each seed that no earlier one reached, over voxels whose cost is not negative.

    Costs are small integers, so the queue is a ring of linked lists: `heads` by cost, and `links` by voxel.
    """
    for seed in seeds:
        if roots[seed] >= 0:
            continue
        roots[seed], parents[seed], links[seed] = seed, -1, -1
        heads[:] = -1
        heads[0], level, waiting = seed, 0, 1
        while waiting:
            while heads[level] < 0:
                level = (level + 1) & MAX_COST
            voxel = heads[level]
            heads[level], waiting = links[voxel], waiting - 1
            for side in range(6):
                step = 1 - 2 * (side & 1)
                x = indices[voxel, 0] + step * (side >> 1 == 0)
                y = indices[voxel, 1] + step * (side >> 1 == 1)
                z = indices[voxel, 2] + step * (side >> 1 == 2)
                other = number_at(lookup, x, y, z)
                if other >= 0 and roots[other] < 0 and costs[other] >= 0:
                    due = (level + costs[other]) & MAX_COST
                    roots[other], parents[other], links[other] = seed, voxel, heads[due]
                    heads[due], waiting = other, waiting + 1


def _search(space: Hull, indices: np.ndarray, costs: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each voxel, the seed that reached it and the voxel that it was reached from."""
    roots, parents, links = np.full((3, len(indices)), -1, np.int32)
    heads = np.empty(MAX_COST + 1, np.int32)
    _flood(space.lookup, indices, costs.astype(np.int8), seeds.astype(np.int32), roots, parents, links, heads)
    return roots, parents


def label_pieces(space: Hull, indices: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(N,) for each of `space.indices()`: the first voxel of its face-connected piece of `kept`, or -1."""
    return _search(space, indices, np.where(kept, 0, -1), np.flatnonzero(kept))[0]


def join_pieces(
    space: Hull, indices: np.ndarray, kept: np.ndarray, certain: np.ndarray, costs: np.ndarray
) -> np.ndarray:
    """`kept` (N,) with bridges from each piece towards the largest one that it can reach through `space`.

    `costs` (N,), from 1 to `MAX_COST`, is what it costs to add each of `indices`. A speck that holds no `certain` voxel
    is dropped, unless it lies on the way to a larger piece.
    """
    pieces = label_pieces(space, indices, kept)
    names, sizes = np.unique(pieces[kept], return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    names, sizes = names[order], sizes[order]
    parents = _search(space, indices, np.where(kept, 0, costs), names)[1]
    # The search crosses a piece at no cost, so it enters each piece just once.
    entries = np.flatnonzero(kept & (parents >= 0) & ~kept[parents])
    entry_of = dict(zip(pieces[entries].tolist(), entries.tolist(), strict=True))
    needed = set(np.unique(pieces[certain]).tolist())
    joined, done = kept.copy(), set()
    for name, size in zip(names.tolist(), sizes.tolist(), strict=True):
        if name not in needed and size < _SPECK:
            continue
        while name not in done:
            done.add(name)
            if name not in entry_of:
                break
            voxel = parents[entry_of[name]]
            while not kept[voxel]:
                joined[voxel], voxel = True, parents[voxel]
            name = int(pieces[voxel])
    return joined & ~np.isin(pieces, list(set(names.tolist()) - done))
