"""The main stem: where it starts, which way it takes at each fork, where it ends, and its centreline."""

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.graphs import Edges, components, join
from phytoscan.core.spatial.paths import shortest_paths
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.geometry.curves import Centreline, angles_between, arc_lengths, points_at, smooth
from phytoscan.traits.geometry.cylinders import Cylinder, fit_cylinder, half_window
from phytoscan.traits.shoots.parts import RING, Parts
from phytoscan.traits.shoots.tree import Tree

# A base may lie this many mm higher for each mm that it is nearer the plant's middle, and for each mm of leap spared.
_BASE_ASIDE, _BASE_LEAP = 0.5, 0.25
_LONG = 5.0  # Stemwork that is this many times as long as wide is one stem.
_BASE_DOUBT = 1 / 30  # Of the plant's size: how much higher it may lie for each unit of log-odds that it has more.
# A ring is thin below this share of the stem's girth, and among leaflets with this many within this share of the
# plant's size. If it is both, a base may lie higher than it by this share.
_THIN, _LEAFLETS, _AMONG, _BASE_LEAFY = 0.55, 3, 0.1, 0.2
_AS_THICK = (0.75, 2.0)  # Of the girth of the upper half of the stem.
_REFUSED = 50.0  # Log-odds that no judge gives, but a user's word does.
_SUREST = 3.0  # Log-odds. A few rings that are judged wrongly, as beside a stick, must not end the stem.
_BEND = 30.0  # Degrees. A stalk that turns off by more than this counts against being the main stem.
_SUPPORT = 0.3  # The share of a cylinder's wall that must show.
_GUESSED, _CLEAN = 0.01, 0.35  # Weights: of a place with no fit, and the least share of the best that sets the radius.
_WALL = 1.3  # Radii from the axis within which some cell must lie, or the stem is hidden there.
_UPRIGHT_FOOT = 0.7  # The cosine of the largest tilt at which a hidden foot is carried down.


def find_base(parts: Parts, belief: np.ndarray) -> int:
    """The ring at the stem's foot. The lowest ring will not do: it is often of a hanging leaf, or a slip on the pot.

    `belief` (K,) is the log-odds, from a model or a user, that a ring is of the main stem, and 0 where none is known.
    """
    rings = parts.rings
    piece = components(len(rings.centres), rings.touching)
    weight = rings.counts / (1 + np.exp(-belief))
    body = piece == np.bincount(piece, weight).argmax()
    leapt = shortest_paths(join(rings.touching.weighted(0), parts.leaps), np.where(body, 0, np.inf)).cost
    offsets = rings.centres - np.average(rings.centres, axis=0, weights=weight**2)
    variances, axes = np.linalg.eigh(offsets.T * weight**2 @ offsets)
    # A long stem that leans has its foot far from under its middle.
    axis = axes[:, 2] if variances[2] > _LONG**2 * variances[1] else np.array([0.0, 0, 1])
    aside = np.linalg.norm(np.cross(offsets, axis), axis=1)
    doubt = np.maximum(-belief, 0) * parts.tissue.size * _BASE_DOUBT
    # The end of a hanging leaf's stalk is thin, and lies among its leaflets.
    is_thin = rings.counts < _THIN * np.average(rings.counts, weights=weight**2)
    if len(parts.blades.radii) >= _LEAFLETS:
        among = search_tree(parts.blades.centres).query(rings.centres, [_LEAFLETS])[0][:, 0]
        doubt += (
            _BASE_LEAFY * parts.tissue.size * (among < _AMONG * parts.tissue.size) * _or_beside(is_thin, rings.touching)
        )
    return int(np.argmin(rings.centres[:, 2] + _BASE_ASIDE * aside + _BASE_LEAP * leapt + doubt))


def _or_beside(mask: np.ndarray, touching: Edges) -> np.ndarray:
    """(K,) bool: the rings that are in the `mask` (K,), or touch one that is."""
    spread = mask.copy()
    spread[touching.a[mask[touching.b]]] = spread[touching.b[mask[touching.a]]] = True
    return spread


def culm_odds(tree: Tree, hint: np.ndarray) -> np.ndarray:
    """(K,) the log-odds that a ring is of a grass's or an inflorescence's main stem, which runs on nearly straight.

    `hint` (K,) is a model's log-odds of the same, or 0.
    """
    rings, points, own = tree.parts.rings, tree.points, np.arange(len(tree.parent))
    step = RING * tree.parts.tissue.cell
    look = int(np.clip(round(4 * np.quantile(rings.radii, 0.8) / step), 3, 12))
    behind = tree.walk(np.where(tree.parent < 0, own, tree.parent), own, 3 * look)
    near, far = points - points[behind[look]], points[behind[look]] - points[behind[-1]]
    turn = angles_between(unit(near), unit(far)) * (behind[2 * look] != behind[-1])
    leap = np.maximum(tree.steps / step - 3, 0) * (turn / _BEND) ** 2
    return (1 - (turn / _BEND) ** 2 - leap)[: len(hint)] + hint / 2


def climb(tree: Tree, odds: np.ndarray) -> np.ndarray:
    """The rings of the main stem: the way from the base with the highest sum of log-`odds` (K,)."""
    score = tree.from_root(tree.of_rings(np.clip(odds, -_SUREST, _SUREST)))
    way = tree.way_to(int(np.where(np.isfinite(tree.cost) & tree.is_ring, score, -np.inf).argmax()))
    return np.append(way, _bare_end(tree, way, odds))


def _bare_end(tree: Tree, way: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """The rings of a tube that goes on as thick as the stem and ends in no blade. However it bends, it is no leaf."""
    girth = tree.of_rings(tree.parts.rings.counts)
    usual = np.median(girth[way[len(way) // 2 :]])
    heir, tube = tree.heirs(tree.total(girth * (girth > _AS_THICK[0] * usual))), [way[-1]]
    while heir[tube[-1]] != tube[-1]:
        tube.append(heir[tube[-1]])
    rings = np.array(tube[1:], int)
    is_bare = len(rings) >= 3 and not tree.area[rings[-3]] and odds[rings].min() > -_REFUSED
    return rings if is_bare and _AS_THICK[0] < np.median(girth[rings]) / usual < _AS_THICK[1] else rings[:0]


def fit_stem(parts: Parts, way: np.ndarray, floor: float | None) -> Centreline:
    """The centreline through the rings of `way`: by cylinders where the wall shows, and by the rings elsewhere.

    A hull hides the stem's foot in a mound, so the line is carried on down to the z of the `floor`, if there is one.
    """
    rings, cell = parts.rings, parts.tissue.cell
    # A ring at a fork takes in part of the branch, so it is too large and its middle is drawn aside.
    share = rings.counts[way] / _running(rings.counts[way], 6, 0.4)
    radii = _running(rings.radii[way], 6, 0.35)
    half = half_window(float(np.median(radii)), cell)
    line = smooth(rings.centres[way], half, np.minimum(share, 1 / share) ** 4)
    if len(way) < 2:
        line = line + np.outer([-cell, cell], [0, 0, 1])
        return Centreline(line, np.repeat(np.maximum(radii, cell / 2), 2), np.zeros(2, bool))
    arc = arc_lengths(line)
    places = np.linspace(0, arc[-1], max(2, round(2 * arc[-1] / half) + 1))
    centres, radii = points_at(line, places), np.interp(places, arc, radii)
    headings = unit(points_at(line, places + half) - points_at(line, places - half))
    wall = parts.tissue.stemwork
    wall = wall[search_tree(centres).query(wall, distance_upper_bound=2 * radii.max() + half)[0] < np.inf]
    centres, radii = _fitted(wall, list(map(Cylinder, centres, headings, radii)), half, cell)

    foot = _end(parts, way[:2], Cylinder(centres[0], -headings[0], radii[0]))
    tip = _end(parts, way[-2:], Cylinder(centres[-1], headings[-1], radii[-1]))
    if floor is not None and foot[2] > floor:
        down = unit(foot - points_at(centres, 3 * half) - [0, 0, 2 * half])
        centres, radii = np.vstack([foot, centres]), np.append(radii[0], radii)
        foot = foot + down * min(foot[2] - floor, parts.tissue.size) / max(-down[2], _UPRIGHT_FOOT)
    stem = Centreline(np.vstack([foot, centres, tip]), np.pad(radii, 1, "edge"), np.zeros(len(radii) + 2, bool))
    stem = stem.between(0, stem.length, half / 4)
    hidden = search_tree(wall).query(stem.points)[0] > _WALL * stem.radii + 2.5 * cell
    return Centreline(stem.points, stem.radii, hidden)


def _fitted(wall: np.ndarray, guesses: list[Cylinder], half: float, cell: float) -> tuple[np.ndarray, np.ndarray]:
    """Smooth centres (M, 3) and radii (M,) from evenly spaced `guesses`, each fitted to the points `wall` (N, 3)."""
    rows = []
    for guess in guesses:
        fit = fit_cylinder(wall, guess, cell)
        holds = fit.support > _SUPPORT and np.linalg.norm(fit.centre - guess.centre) < guess.radius + cell
        rows.append(
            (fit.centre, fit.radius, (fit.support * fit.purity) ** 2)
            if holds
            else (guess.centre, guess.radius, _GUESSED)
        )
    centres, radii, weights = (np.array(column) for column in zip(*rows, strict=True))
    # Where leaves crowd, no wall shows and rings take in their feet, so the radius comes from clean stretches.
    clean = np.flatnonzero(weights > max(_CLEAN * np.quantile(weights, 0.9), 2 * _GUESSED))
    if len(clean) >= 2:
        radii = np.interp(np.arange(len(radii)), clean, _running(radii[clean], 2, 0.5))
    return smooth(centres, half, weights), _running(radii, 2, 0.5)


def _end(parts: Parts, rings: np.ndarray, last: Cylinder) -> np.ndarray:
    """The point on the axis of the `last` cylinder that is level with the farthest cell of these rings."""
    offsets, cell = parts.tissue.stemwork[np.isin(parts.rings.ring, rings)] - last.centre, parts.tissue.cell
    on_axis = np.linalg.norm(np.cross(offsets, last.direction), axis=1) < 1.2 * last.radius + cell
    return last.centre + last.direction * max((offsets[on_axis] @ last.direction).max(initial=0), cell / 4)


def _running(values: np.ndarray, half: int, quantile: float) -> np.ndarray:
    """A quantile of each of `values` (M,) and the `half` before and after it."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(values, half, "symmetric"), 2 * half + 1)
    return np.quantile(windows, quantile, axis=1)
