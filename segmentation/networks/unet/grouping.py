"""From the votes of voxels to numbered blades or leaves: neighbours that agree are joined, the closest first."""

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.sampling import search_tree

# Columns of a table of votes. The code fills the rest.
CENTRE, LOG_REACH, LOG_SIZE, CODE = slice(0, 3), 3, 4, 5

JOIN_STEPS = (0.3, 0.55, 0.8, 1.0)  # Distances between votes. One is where the network's odds are even.
CANDIDATES = 8  # Groups with the nearest centres, which a group may join across a hole in the scan.
FRAGMENT_SHARE = 0.25  # A group with less of the voxels that it expects is a scrap of its neighbour.
FEWEST_VOXELS = 4


def group_votes(votes: np.ndarray, members: np.ndarray, places: np.ndarray, around: np.ndarray) -> np.ndarray:
    """(V,) int32: each voxel's organ, numbered from 1 upwards by height, or 0 for one that is not among `members`.

    `votes` (V, C) has the columns above, `members` is (V,) bool, `places` (V, 3) and `around` (V, 27).
    """
    numbers, rows = np.zeros(len(votes), np.int32), np.flatnonzero(members)
    if not len(rows):
        return numbers
    means, sizes, parent = (
        np.array(votes, np.float32, order="C"),
        np.ones(len(votes), np.float32),
        np.arange(len(votes)),
    )
    touching = _touching(around, members)
    distances = _distances(means, touching)
    for limit in JOIN_STEPS:
        _join(touching[distances < limit], limit, means, sizes, parent)
        touching, distances = touching[distances >= limit / 2], distances[distances >= limit / 2]
    for _ in range(2):
        roots = rows[parent[rows] == rows]
        centres = means[roots, CENTRE]
        near = search_tree(centres).query(centres, range(1, min(CANDIDATES + 1, len(roots)) + 1))[1]
        pairs = np.column_stack([np.repeat(roots, near.shape[1]), roots[near.ravel()]])
        _join(pairs[np.argsort(_distances(means, pairs), kind="stable")], JOIN_STEPS[-1], means, sizes, parent)

    group = _roots(parent, rows)
    whole = sizes[group] >= np.maximum(FRAGMENT_SHARE * np.exp(means[group, LOG_SIZE]), FEWEST_VOXELS)
    if whole.any() and not whole.all():
        group[~whole] = group[whole][search_tree(places[rows[whole]]).query(places[rows[~whole]])[1]]
    roots, group = np.unique(group, return_inverse=True)
    numbers[rows] = 1 + np.argsort(np.argsort(means[roots, 2], kind="stable"))[group]
    return numbers


@kernel
def _touching(around: np.ndarray, members: np.ndarray) -> np.ndarray:
    """(E, 2) pairs of members that share a face, an edge or a corner, each pair once."""
    pairs, count = np.empty((13 * np.count_nonzero(members), 2), np.int64), 0
    for voxel in range(len(around)):
        if members[voxel]:
            for column in range(13):
                other = around[voxel, column]
                if other >= 0 and members[other]:
                    pairs[count, 0], pairs[count, 1] = voxel, other
                    count += 1
    return pairs[:count]


@kernel(inline="always")
def _distance(votes: np.ndarray, a: int, b: int) -> float:
    centres, codes = np.float32(0), np.float32(0)
    for column in range(3):
        centres += (votes[a, column] - votes[b, column]) ** 2
    for column in range(CODE, votes.shape[1]):
        codes += (votes[a, column] - votes[b, column]) ** 2
    return np.sqrt(centres * np.exp(-votes[a, LOG_REACH] - votes[b, LOG_REACH]) + codes)


@kernel(fastmath=True)
def _distances(votes: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    distances = np.empty(len(pairs), np.float32)
    for pair in range(len(pairs)):
        distances[pair] = _distance(votes, pairs[pair, 0], pairs[pair, 1])
    return distances


@kernel(inline="always")
def _root(parent: np.ndarray, voxel: int) -> int:
    while parent[voxel] != voxel:
        parent[voxel] = parent[parent[voxel]]
        voxel = parent[voxel]
    return voxel


@kernel
def _roots(parent: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    roots = np.empty_like(voxels)
    for index in range(len(voxels)):
        roots[index] = _root(parent, voxels[index])
    return roots


@kernel(fastmath=True)
def _join(pairs: np.ndarray, limit: float, means: np.ndarray, sizes: np.ndarray, parent: np.ndarray) -> None:
    """Join the groups of each pair if their mean votes agree, so that a chain of small steps cannot join two blades."""
    for pair in range(len(pairs)):
        a, b = _root(parent, pairs[pair, 0]), _root(parent, pairs[pair, 1])
        if a != b and _distance(means, a, b) < limit:
            if sizes[a] < sizes[b]:
                a, b = b, a
            sizes[a] += sizes[b]
            parent[b] = a
            for column in range(means.shape[1]):
                means[a, column] += (means[b, column] - means[a, column]) * (sizes[b] / sizes[a])
