"""Following one plant's blades and leaves through all of its scans."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from phytoscan.core.geometry import invert, rigid, transform_points
from phytoscan.traits.tracking.linking import link
from phytoscan.traits.tracking.pairs import TURNS, Fits, best_match, fit_scans, link_costs
from phytoscan.traits.tracking.sketch import Sketch

# Each scan is compared with the next three, and the comparisons count this much. An organ may be missing from two.
GAP_WEIGHTS = {1: 1.0, 2: 0.5, 3: 0.25}
# A blade that goes missing and comes back must fit better, or a fallen one's number would pass to a new one.
GAP_TRUST = {1: 1.0, 2: 0.85, 3: 0.7}
_SURE_MARGIN = 4.0  # A turn is sure if every turn a quarter away or more costs this much more.
_SMALL_TURN = 3  # Steps. A pot that is put back by eye is turned by no more.
_MIN_SURE_TURNS = 2  # So many sure turns show how the pots of a series were handled.
_HANDLING_WEIGHT = 2.0  # The costs of blades count the same evidence about twice over, so this must too.
_MIN_RISES, _RISE_MARGIN = 6, 2.0  # So many matches show the usual rise, which is this multiple of their median.
_MIN_SHARED = 0.25  # Two leaves are one only if they share this much of their blades.
_BARE_LEAF_DRIFT = 0.15  # As a share of the plant's size: how far an organ with no blade moves between scans.


class Tracked(NamedTuple):
    """One scan's new number for each of its `blades` and `leaves`, and the (4, 4) move into the first scan's frame."""

    blades: dict[int, int]
    leaves: dict[int, int]
    first_from_scan: np.ndarray


def track(sketches: Sequence[Sketch]) -> list[Tracked]:
    """Number the blades and leaves of one plant's scans, given in order of time, so that each keeps its number.

        tracked = track([sketch_plant(cloud) for cloud in clouds])

    The scans may be turned about z and shifted against each other. Blades are numbered as they appear, and leaves
    from the lowest up. A number is not used again after its organ has fallen.
    """
    pairs = [(t - gap, t) for t in range(len(sketches)) for gap in GAP_WEIGHTS if t >= gap]
    leafy = [len(sketch.numbers) > 0 for sketch in sketches]
    rise = _usual_rise([sketch for sketch in sketches if len(sketch.numbers)])
    fits = {(s, t): fit_scans(sketches[s], sketches[t], (t - s) * rise) for s, t in pairs if leafy[s] and leafy[t]}
    steps = _choose_turns(len(sketches), fits)
    chosen = {(s, t): _nearest_best(fit.costs, steps[t] - steps[s]) for (s, t), fit in fits.items()}
    blade_costs = {
        (s, t): GAP_WEIGHTS[t - s] * link_costs(sketches[s], sketches[t], fit, chosen[s, t], GAP_TRUST[t - s])
        for (s, t), fit in fits.items()
    }
    blades = link([len(sketch.numbers) for sketch in sketches], blade_costs)
    frames = _frames(sketches, fits, chosen)
    leaf_costs = {
        (s, t): GAP_WEIGHTS[t - s]
        * _leaf_costs(sketches[s], sketches[t], blades[s][:, None] == blades[t], invert(frames[t]) @ frames[s])
        for s, t in pairs
    }
    leaves = link([len(sketch.ranks) for sketch in sketches], leaf_costs)
    blade_numbers, ranks = _blade_numbers(sketches, blades), _ranks(leaves)
    return [
        Tracked(
            dict(zip(sketch.numbers.tolist(), blade_numbers[own_blades].tolist(), strict=True)),
            dict(zip(sketch.ranks.tolist(), ranks[own_leaves].tolist(), strict=True)),
            frame,
        )
        for sketch, own_blades, own_leaves, frame in zip(sketches, blades, leaves, frames, strict=True)
    ]


def _usual_rise(sketches: Sequence[Sketch]) -> float:
    """The mm by which most blades' bases rise or sink from one scan to the next, by a first match of the two."""
    rises: list[float] = []
    for a, b in pairwise(sketches):
        fits = fit_scans(a, b)
        rows, columns = best_match(link_costs(a, b, fits, int(fits.costs.argmin())))
        rises += list(np.abs((b.midribs[columns, 0, 2] - b.foot[2]) - (a.midribs[rows, 0, 2] - a.foot[2])))
    return _RISE_MARGIN * float(np.median(rises)) if len(rises) >= _MIN_RISES else np.inf


def _choose_turns(count: int, fits: Mapping[tuple[int, int], Fits]) -> np.ndarray:
    """(count,) each scan's turn against the first, in steps, such that all pairs of scans fit well together."""
    handling = _handling_costs([fit.costs for (s, t), fit in fits.items() if t == s + 1])
    curves = {}
    for (s, t), fit in fits.items():
        # Leaves twist, so turns over several scans need not add up exactly.
        nearby = np.min([np.roll(fit.costs, shift) for shift in (-1, 0, 1)], axis=0)
        curves[s, t] = fit.costs + handling if t == s + 1 else GAP_WEIGHTS[t - s] * (nearby + handling)
    steps = np.zeros(count, int)

    def turn(moving: range, known: int) -> bool:
        """Turn some scans together to their best fit with the rest of the first `known`. Says whether they moved."""
        total, extra = np.zeros(TURNS), np.arange(TURNS)
        for (s, t), curve in curves.items():
            if t < known and (s in moving) != (t in moving):
                total += curve[(steps[t] - steps[s] + (extra if t in moving else -extra)) % TURNS]
        steps[moving.start : moving.stop] += total.argmin()
        return bool(total.argmin())

    for scan in range(1, count):
        turn(range(scan, count), scan + 1)
    moves = [moving for scan in range(1, count) for moving in (range(scan, count), range(scan, scan + 1))]
    while sum(turn(moving, count) for moving in moves):
        pass
    return steps


def _handling_costs(curves: list[np.ndarray]) -> np.ndarray:
    """(TURNS,). Where the sure turns of a series show that the pot was put back as it stood, a large one costs more."""
    size = np.minimum(np.arange(TURNS), TURNS - np.arange(TURNS))
    sure = [
        size[curve.argmin()] <= _SMALL_TURN
        for curve in curves
        if curve[np.roll(size, curve.argmin()) >= TURNS // 4].min() > curve.min() + _SURE_MARGIN
    ]
    is_small = size <= _SMALL_TURN
    share = (sum(sure) + 0.5) / (len(sure) + 1)
    if len(sure) < _MIN_SURE_TURNS or share <= 0.5:
        return np.zeros(TURNS)
    return -_HANDLING_WEIGHT * np.log(np.where(is_small, share / is_small.sum(), (1 - share) / (~is_small).sum()))


def _nearest_best(costs: np.ndarray, step: int) -> int:
    near = (step + np.arange(-1, 2)) % TURNS
    return int(near[costs[near].argmin()])


def _frames(
    sketches: Sequence[Sketch], fits: Mapping[tuple[int, int], Fits], chosen: Mapping[tuple[int, int], int]
) -> list[np.ndarray]:
    """Each scan's move into the first one's frame. The feet coincide, since a stem's foot is all that never moves."""
    frames: list[np.ndarray] = []
    for t, sketch in enumerate(sketches):
        s = next((t - gap for gap in GAP_WEIGHTS if (t - gap, t) in fits), None)
        rotation = np.eye(3) if s is None else (frames[s] @ invert(fits[s, t].later_from_earlier(chosen[s, t])))[:3, :3]
        frames.append(rigid(rotation, sketches[0].foot - rotation @ sketch.foot))
    return frames


def _leaf_costs(a: Sketch, b: Sketch, same_blade: np.ndarray, b_from_a: np.ndarray) -> np.ndarray:
    """(leaves of a, leaves of b). Leaves follow their blades; a silique or a bare stalk is known by its place."""
    areas_a, areas_b = a.leaf_blades * a.areas, b.leaf_blades * b.areas
    sums_a, sums_b = areas_a.sum(axis=1)[:, None], areas_b.sum(axis=1)
    kept = areas_a @ same_blade @ b.leaf_blades.T / np.maximum(sums_a, 1e-9)
    inherited = a.leaf_blades @ same_blade @ areas_b.T / np.maximum(sums_b, 1e-9)
    distances = np.linalg.norm(transform_points(b_from_a, a.leaf_centres)[:, None] - b.leaf_centres, axis=2)
    size = np.linalg.norm(b.leaf_centres - b.foot, axis=1).max(initial=1e-3)
    nearness = np.exp(-((distances / (_BARE_LEAF_DRIFT * size)) ** 2))
    return _MIN_SHARED - np.where((sums_a > 0) & (sums_b > 0), (kept + inherited) / 2, nearness)


def _blade_numbers(sketches: Sequence[Sketch], tracks: list[np.ndarray]) -> np.ndarray:
    """For each track, a number from 1: by the scan in which it appears, and then from the largest down."""
    first = np.unique(np.concatenate(tracks), return_index=True)[1]
    scan = np.repeat(np.arange(len(tracks)), [len(own) for own in tracks])[first]
    area = np.concatenate([sketch.areas for sketch in sketches])[first]
    return np.argsort(np.lexsort((-area, scan))) + 1


def _ranks(tracks: list[np.ndarray]) -> np.ndarray:
    """For each track, a rank from 1. Every scan, whose leaves come from the lowest up, votes on their order.

    A leaf that is seen only once, and then no more, is likely none, and is numbered after all the others.
    """
    count = 1 + max(int(own.max(initial=-1)) for own in tracks)
    is_below = np.zeros((count, count))
    for own in tracks:
        is_below[np.ix_(own, own)] += np.sign(np.arange(len(own)) - np.arange(len(own))[:, None])
    sightings = np.bincount(np.concatenate(tracks), minlength=count)
    is_fleeting = (sightings == 1) & ~np.isin(np.arange(count), [*tracks[0], *tracks[-1]])
    order: list[int] = []
    for leaf in np.flatnonzero(~is_fleeting):
        # The votes for each place in the order. Of equal ones the highest wins, since new leaves come at the top.
        support = np.concatenate([[0], np.cumsum(is_below[order, leaf])])
        order.insert(len(order) - int(support[::-1].argmax()), int(leaf))
    return np.argsort([*order, *np.flatnonzero(is_fleeting)]).astype(int) + 1
