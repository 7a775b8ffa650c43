"""Joining the organs of a whole series into tracks, from the costs between each two scans that lie close in time."""

from collections.abc import Mapping, Sequence

import numpy as np

from phytoscan.traits.tracking.pairs import best_match

_MAX_SWEEPS = 4  # Two nearly always settle it.

# For scans s < t, (organs of s, organs of t): the cost of two organs being one.
Costs = Mapping[tuple[int, int], np.ndarray]


def link(counts: Sequence[int], costs: Costs) -> list[np.ndarray]:
    """The track of each organ in each scan, such that the costs within tracks sum to little. Tracks count from 0.

    Every move is the best match of one part of the series to the rest: of all later scans to all earlier ones, or of
    one scan to those on both sides. So a later day can put right what an earlier one left in doubt.
    """
    ends = np.cumsum([0, *counts])
    tracks = [np.arange(ends[scan], ends[scan + 1]) for scan in range(len(counts))]
    for scan in range(1, len(counts)):
        _rematch(tracks, costs, range(scan, scan + 1), range(scan))
    for _ in range(_MAX_SWEEPS):
        before = _in_order_of_appearance(tracks)
        for scan in reversed(range(1, len(counts))):
            _rematch(tracks, costs, range(scan, len(counts)), range(scan))
        for scan in range(len(counts)):
            _rematch(tracks, costs, range(scan, scan + 1), range(len(counts)))
        if all(map(np.array_equal, before, _in_order_of_appearance(tracks))):
            break
    return _in_order_of_appearance(tracks)


def _rematch(tracks: list[np.ndarray], costs: Costs, moving: range, among: range) -> None:
    """Cut the `moving` scans loose, and match their pieces of track to the tracks of the other scans `among`."""
    fixed = [scan for scan in among if scan not in moving]
    if not fixed:
        return
    ours, theirs = (np.unique(np.concatenate([tracks[scan] for scan in scans])) for scans in (moving, fixed))
    total = np.zeros((len(ours), len(theirs)))
    for (s, t), between in costs.items():
        for one, other, cost in ((s, t, between), (t, s, between.T)):
            if one in moving and other in among and other not in moving:
                total[np.ix_(np.searchsorted(ours, tracks[one]), np.searchsorted(theirs, tracks[other]))] += cost
    new = 1 + max(int(track.max(initial=0)) for track in tracks) + np.arange(len(ours))
    rows, columns = best_match(total)
    new[rows] = theirs[columns]
    for scan in moving:
        tracks[scan] = new[np.searchsorted(ours, tracks[scan])]


def _in_order_of_appearance(tracks: list[np.ndarray]) -> list[np.ndarray]:
    names, first = np.unique(np.concatenate(tracks), return_index=True)
    place = np.argsort(np.argsort(first))
    return [place[np.searchsorted(names, track)] for track in tracks]
