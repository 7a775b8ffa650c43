"""The main stem, followed cylinder by cylinder through branches, clutter and gaps."""

from statistics import median

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.grid import thin
from phytoscan.traits.geometry.curves import Centreline, angle_between, arc_lengths, smooth
from phytoscan.traits.geometry.cylinders import Cylinder, find_cylinders, fit_cylinder, half_window

_STARTS = 4
_MAX_STEPS = 1000
_FORK = 7  # Steps after which a branch stands clear of the stem.
_MAX_GAP = 40  # Stem radii.


def find_stem(points: np.ndarray, cell: float, max_radius: float = np.inf) -> Centreline | None:
    """The thickest long, upright tube among stem `points` (N, 3) about `cell` mm apart; None if there is no tube.

    It is followed both ways from its clearest parts, because the lowest point of a plant is often a hanging leaf.
    """
    starts = sorted((c for c in find_cylinders(points, cell) if c.radius <= max_radius), key=_merit, reverse=True)
    starts = [start for start in starts if _merit(start) > 0.25 * _merit(starts[0])]
    tracks: list[list[Cylinder]] = []
    for _ in range(_STARTS):
        if not starts:
            break
        start = starts[0] if starts[0].direction[2] >= 0 else starts[0].reversed()
        below = [cylinder.reversed() for cylinder in _follow(points, start.reversed(), cell)[:0:-1]]
        tracks.append(below + _follow(points, start, cell))
        centres = np.array([cylinder.centre for cylinder in tracks[-1]])
        reach = half_window(start.radius, cell)
        starts = [other for other in starts[1:] if np.linalg.norm(centres - other.centre, axis=1).min() > reach]
    if not tracks:
        return None
    track = max(tracks, key=lambda track: sum(_merit(c) * half_window(c.radius, cell) for c in track))
    return _centreline(_without_foot(_base_first(track)), cell)


def _merit(cylinder: Cylinder) -> float:
    return cylinder.radius * cylinder.support**3 * cylinder.purity**2 * (0.15 + cylinder.direction[2] ** 2)


def _base_first(track: list[Cylinder]) -> list[Cylinder]:
    upside_down = track[0].centre[2] > track[-1].centre[2] and track[0].radius < track[-1].radius
    return [cylinder.reversed() for cylinder in track[::-1]] if upside_down else track


def _without_foot(track: list[Cylinder]) -> list[Cylinder]:
    """Drop a first stretch that runs off sideways: at the pot, the track can stray over the soil or a fallen leaf."""
    third = len(track) // 3
    heading = unit(track[min(2 * third + 1, len(track) - 1)].centre - track[third].centre)
    aside = [i for i in range(third) if angle_between(track[i + 1].centre - track[i].centre, heading) > 55]
    aside = [i for i in aside if abs(track[i].direction[2]) < 0.75]
    return track[aside[-1] + 2 :] if aside else track


def _follow(points: np.ndarray, start: Cylinder, cell: float) -> list[Cylinder]:
    """The cylinders from `start` onwards."""
    track, settled = [start], 1
    for _ in range(_MAX_STEPS):
        # One fit at a junction can be off, so the next is predicted from several.
        last = track[-1]
        radius = median(cylinder.radius for cylinder in track[-7:])
        heading = unit(sum(c.direction * c.support * weight for weight, c in enumerate(track[-3:], 1)))
        step = half_window(radius, cell) / 2
        ahead = fit_cylinder(points, Cylinder(last.centre + step * heading, heading, radius), cell)
        continues = (
            ahead.support >= 0.3 and ahead.front > 0 and 0.7 < (ahead.radius + cell / 2) / (radius + cell / 2) < 1.5
        )
        if not (continues and angle_between(ahead.direction, heading) < 25):
            resumed = _resume(points, track, radius, cell)
            if resumed is None:
                break
            ahead = resumed
        behind = np.array([cylinder.centre for cylinder in track[-40:-1]]).reshape(-1, 3)
        if (np.linalg.norm(behind - ahead.centre, axis=1) < 0.7 * step).any():
            break
        track.append(ahead)
        if len(track) >= settled + _FORK and (straight := _straight_on(points, track, cell)):
            track[1 - _FORK :] = [straight]
            settled = len(track)
    return track


def _straight_on(points: np.ndarray, track: list[Cylinder], cell: float) -> Cylinder | None:
    """If the last steps veered into a thick branch, the cylinder where the stem goes on without them."""
    fork, last = track[-_FORK], track[-1]
    heading = unit(sum(cylinder.direction for cylinder in track[-_FORK - 3 : 1 - _FORK]))
    turn = angle_between(heading, last.direction)
    if turn < 15:
        return None
    found = Cylinder(fork.centre + heading * np.linalg.norm(last.centre - fork.centre), heading, last.radius)
    for _ in range(2):
        found = fit_cylinder(points, found, cell)
    apart = np.linalg.norm(np.cross(found.centre - last.centre, last.direction)) > last.radius + cell
    gain = (turn - angle_between(heading, found.centre - fork.centre)) / 80
    thick = np.log((found.radius + cell / 2) / (last.radius + cell / 2)) + min(gain, 0.25) > 0
    return (
        found if apart and thick and found.support > 0.55 and angle_between(heading, found.direction) < turn else None
    )


def _resume(points: np.ndarray, track: list[Cylinder], radius: float, cell: float) -> Cylinder | None:
    """Where the tube goes on after a gap or a kink: the nearest cylinder that is about as thick and lines up."""
    half = half_window(radius, cell)
    origin = track[max(-2, -len(track))].centre
    heading = unit(sum(cylinder.direction * cylinder.support for cylinder in track[-5:]))
    offsets = points - origin
    distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    cone = np.where(distances < 4 * half, -0.1, np.cos(np.radians(30)))
    ahead = (offsets @ heading > cone * distances) & (distances < _MAX_GAP * radius + 4 * half)
    nearby = points[ahead]
    seeds = thin(points[ahead & (distances > 1.4 * half)], max(2.5 * radius, 3 * cell))
    seeds_by_distance = seeds.points[np.argsort(np.linalg.norm(seeds.points - origin, axis=1))]
    best, least = None, np.inf
    for seed in seeds_by_distance[:150]:
        if np.linalg.norm(seed - origin) / half > least + 2:
            break
        found = Cylinder(seed, unit(seed - origin), radius)
        for _ in range(2):
            found = fit_cylinder(nearby, found._replace(radius=radius), cell, 0.01)
        chord = found.centre - origin
        gap, ratio = float(np.linalg.norm(chord)) / half, (found.radius + cell / 2) / (radius + cell / 2)
        if found.support < 0.45 or found.purity < 0.6 or gap < 1.2 or not 0.62 < ratio < 1.4:
            continue
        leave, arrive = angle_between(heading, chord), angle_between(chord, found.direction)
        kink = gap < 4 and ratio > 0.82 and leave + arrive < 110 and arrive < 45
        lines_up = max(leave, arrive) < 28 and (gap < 6 or ratio > 0.7)
        cost = gap + (leave + arrive) / 8 + 10 * abs(np.log(ratio))
        if (kink or lines_up) and cost < least:
            best, least = found, cost
    return best


def _centreline(track: list[Cylinder], cell: float) -> Centreline:
    """Join the cylinders, out to the last points at both ends, with a smooth curve across each gap."""
    first, last = track[0], track[-1]
    rows = [(first.centre + min(first.back, -cell / 4) * first.direction, first.radius, 1.0, False)]
    for before, after in zip(track, [*track[1:], None], strict=True):
        rows.append((before.centre, before.radius, (before.support * before.purity) ** 2, False))
        if after is None:
            break
        half, gap = half_window(before.radius, cell), float(np.linalg.norm(after.centre - before.centre))
        for t in np.linspace(0, 1, max(2, int(2 * gap / half) + 1))[1:-1]:
            chord = (after.centre - before.centre) / gap
            bow = (1 - t) * (before.direction - chord) - t * (after.direction - chord)
            point = before.centre + t * gap * (chord + 0.5 * (1 - t) * bow)
            hidden = before.front < t * gap < gap + after.back
            rows.append((point, (1 - t) * before.radius + t * after.radius, 0.05, hidden))
    rows.append((last.centre + max(last.front, cell / 4) * last.direction, last.radius, 1.0, False))
    points, radii, weights, bridged = (np.array(column) for column in zip(*rows, strict=True))
    half = half_window(float(np.median(radii)), cell)
    points = smooth(points, 0.8 * half, weights)
    # A junction swells a few fits in a row; a running median leaves the taper.
    radii = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(radii, 3, "reflect"), 7), axis=1)
    return Centreline(points, radii, bridged).between(0, arc_lengths(points)[-1], half / 4)
