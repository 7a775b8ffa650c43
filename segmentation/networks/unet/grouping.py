"""From the votes of voxels to numbered blades or leaves.

Neighbours that agree closely are joined into patches. Patches are then joined in pairs, the likeliest first.
"""

from typing import NamedTuple

import numpy as np

from phytoscan.core.jit import kernel
from phytoscan.core.spatial.sampling import search_tree

# Columns of a table of votes. The code fills the rest.
CENTRE, LOG_REACH, LOG_SIZE, CODE = slice(0, 3), 3, 4, 5

PATCH_STEPS = (0.25, 0.45)  # Distances between votes, well below the one at which the network's odds are even.
CANDIDATES = 6  # Patches with the nearest centres, which a patch may join across a hole in the scan.
# The log odds that two patches are of one organ: a weight for each column of `_evidence`, and a constant. The weights
# are a logistic fit, rounded. The constant is that of the best blade F1 on the real tuning plants.
ODDS_WEIGHTS, ODDS_CONSTANT = np.array([-4.5, -3.4, -0.55]), 5.7
FRAGMENT_SHARE = 0.55  # A group with less of the voxels that it expects is a scrap of its neighbour.
FEWEST_VOXELS = 4
SCRAP_SHARE = 0.3  # Of its size that a group may gain before its pairs are judged afresh.


class _Seams(NamedTuple):
    """K `pairs` (K, 2) of groups, each with its count of `contacts` and the sum of the `steps` in the votes there."""

    pairs: np.ndarray
    contacts: np.ndarray
    steps: np.ndarray


class _Groups:
    """Voxels in groups. A group is named by its root voxel, whose rows hold the group's mean vote and size."""

    def __init__(self, votes: np.ndarray) -> None:
        self.means = np.array(votes, np.float32, order="C")
        self.sizes, self.parent = np.ones(len(votes), np.float32), np.arange(len(votes))

    def of(self, voxels: np.ndarray) -> np.ndarray:
        return _roots(self.parent, voxels.ravel()).reshape(voxels.shape)

    def join(self, pairs: np.ndarray, limit: float = np.inf) -> None:
        _join(pairs, limit, self.means, self.sizes, self.parent)


def group_votes(votes: np.ndarray, members: np.ndarray, places: np.ndarray, around: np.ndarray) -> np.ndarray:
    """(V,) int32: each voxel's organ, numbered from 1 upwards by height, or 0 for one that is not among `members`.

    `votes` (V, C) has the columns above, `members` is (V,) bool, `places` (V, 3) and `around` (V, 27).
    """
    numbers, rows = np.zeros(len(votes), np.int32), np.flatnonzero(members)
    if not len(rows):
        return numbers
    groups, touching = _Groups(votes), _touching(around, members)
    steps = _distances(groups.means, touching)
    for limit in PATCH_STEPS:
        groups.join(touching[steps < limit], limit)
    roots, seams = rows, _Seams(touching, np.ones(len(steps)), steps)
    while True:
        roots = roots[groups.parent[roots] == roots]
        seams, pairs, evidence = _evidence(groups, roots, seams)
        odds = evidence @ ODDS_WEIGHTS + ODDS_CONSTANT
        if not (odds > 0).any():
            break
        groups.join(_disjoint(pairs[np.argsort(-odds, kind="stable")[: np.count_nonzero(odds > 0)]], groups.sizes))

    group = groups.of(rows)
    whole = groups.sizes[group] >= np.maximum(FRAGMENT_SHARE * np.exp(groups.means[group, LOG_SIZE]), FEWEST_VOXELS)
    if whole.any() and not whole.all():
        group[~whole] = group[whole][search_tree(places[rows[whole]]).query(places[rows[~whole]])[1]]
    roots, group = np.unique(group, return_inverse=True)
    numbers[rows] = 1 + np.argsort(np.argsort(groups.means[roots, 2], kind="stable"))[group]
    return numbers


def _evidence(groups: _Groups, roots: np.ndarray, seams: _Seams) -> tuple[_Seams, np.ndarray, np.ndarray]:
    """The seams as they now are, the pairs (K, 2) of groups that touch or vote alike, and three columns on each pair.

    These are the distance between their mean votes; the mean step across their seam, which is small where votes merely
    drift along a long blade; and the logarithm of their size together over the size that they expect.
    """
    centres, count, touching = groups.means[roots, CENTRE], len(groups.parent), groups.of(seams.pairs)
    near = search_tree(centres).query(centres, range(1, min(CANDIDATES + 1, len(roots)) + 1))[1]
    a, b = np.r_[touching[:, 0], np.repeat(roots, near.shape[1])], np.r_[touching[:, 1], roots[near.ravel()]]
    across = np.flatnonzero(a != b)
    a, b, seam = a[across], b[across], across[across < len(touching)]
    keys, pair = np.unique(np.minimum(a, b) * count + np.maximum(a, b), return_inverse=True)
    pairs = np.column_stack(np.divmod(keys, count))
    contacts, steps = (np.bincount(pair[: len(seam)], values[seam], len(keys)) for values in seams[1:])
    apart, sizes, expected = _distances(groups.means, pairs), groups.sizes[pairs], groups.means[pairs, LOG_SIZE]
    together, touch = sizes[:, 0] + sizes[:, 1], contacts > 0
    crowding = np.log(together) - np.einsum("kp,kp->k", sizes, expected) / together
    evidence = np.column_stack([apart, np.where(touch, steps / contacts.clip(1), apart), crowding])
    return _Seams(pairs[touch], contacts[touch], steps[touch]), pairs, evidence


@kernel
def _disjoint(pairs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The first of the `pairs` (K, 2) for each group. A group may also take in scraps, which hardly change it."""
    room, taken = SCRAP_SHARE * sizes, np.zeros(len(pairs), np.bool_)
    free = np.ones(len(sizes), np.bool_)
    for pair in range(len(pairs)):
        small, large = pairs[pair, 0], pairs[pair, 1]
        if sizes[small] > sizes[large]:
            small, large = large, small
        if free[small] and room[large] >= 0:
            taken[pair], free[small], free[large] = True, False, False
            room[large] -= sizes[small]
            room[small] = -1
    return pairs[taken]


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
