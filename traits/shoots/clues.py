"""What the judges are told of a shoot's rings and branches. No clue depends on the plant's size in mm."""

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.geometry.curves import angles_between
from phytoscan.traits.judges import Clues, log_ratio
from phytoscan.traits.shoots.branches import Branching
from phytoscan.traits.shoots.courses import stem_direction
from phytoscan.traits.shoots.habits import Habit
from phytoscan.traits.shoots.leaves import Branch
from phytoscan.traits.shoots.parts import RING
from phytoscan.traits.shoots.tree import Tree

_UP = np.array([0.0, 0.0, 1.0])
_LOOK = 8  # Stem radii over which the direction and girth before and after a ring are judged.
_AXIL = 25.0  # Degrees of bearing that set two branches as far apart as one stem radius of height does.


def ring_clues(tree: Tree, habit: Habit, hint: np.ndarray) -> Clues:
    """What tells the main stem from a petiole, a branch or a tiller, for each ring of a tree rooted at the base.

    `hint` (K,) is a model's log-odds of the same, or 0.
    """
    parts, count, size = tree.parts, tree.ring_count, tree.parts.tissue.size
    points, girth, step = tree.points, tree.of_rings(parts.rings.counts), RING * parts.tissue.cell
    own, bulk = np.arange(len(points)), tree.total(girth)
    parent, heir = np.where(tree.parent < 0, own, tree.parent), tree.heirs(bulk)
    base = int(tree.cost.argmin())
    trunk = np.unique(tree.walk(heir, np.array([base]), 60))
    radius = max(float(np.quantile(parts.rings.radii[trunk], 0.6)), step / 6)
    look = int(np.clip(round(_LOOK * radius / step), 3, 12))
    behind, ahead = tree.walk(parent, own, 3 * look), tree.walk(heir, own, 3 * look)
    heading = unit(points[parent] - points[behind[look + 1]] + [0, 0, step / 2])
    long_heading = unit(points - points[base] + [0, 0, step])
    near, far = (unit(points[ahead[n]] - points[parent] + 1e-6 * heading) for n in (look - 1, -1))
    girth_ahead = np.median(girth[ahead[:look]], axis=0)

    # A leaf's side organs are short beside its blades, and its foliage lies to one side of the stem.
    longest = tree.heirs(tree.reach)
    is_side = (longest[parent] != own) & (tree.area > 0)
    stalk_reach = tree.farthest(tree.steps * tree.is_ring)
    side, side_stalk = (_beyond(tree, tree.largest(reach * is_side)) for reach in (tree.reach, stalk_reach))
    blade = tree.largest(tree.of_blades(parts.blades.radii))
    areas = tree.of_blades(parts.blades.areas)
    foliage = (
        np.column_stack([tree.total(areas * column) for column in points.T]) / np.maximum(tree.area, 1e-9)[:, None]
    )
    last = longest
    for _ in range(12):
        last = last[last]

    # A fork is remembered all the way out, as what was given up there.
    turn = angles_between(heading, near)
    is_minor = (heir[parent] != own) & (tree.parent >= 0)
    is_limb = tree.is_ring & ((tree.area > 0) | (tree.reach > 4 * radius))
    straightest = tree.heirs((200 - turn) * is_limb)[parent]
    clues = {
        "hint": tree.of_rings(hint),
        "hint_ahead": tree.of_rings(hint)[ahead[:look]].mean(axis=0),
        "turn": turn,
        "far_turn": angles_between(heading, far),
        "off_course": angles_between(long_heading, far),
        "tilt": angles_between(_UP, near),
        "tilt_behind": angles_between(_UP, heading),
        "tilt_from_base": angles_between(_UP, long_heading),
        "bend": angles_between(heading, unit(points[behind[look]] - points[behind[-1]] + [0, 0, step / 2])),
        "bend_ahead": angles_between(near, far),
        "girth_change": log_ratio(girth_ahead, np.median(girth[behind[1 : 2 * look]], axis=0)),
        "girth": log_ratio(girth_ahead, np.median(girth[trunk])),
        "own_girth": log_ratio(girth, np.median(girth[trunk])),
        "stalk_share": log_ratio(bulk, bulk[base]),
        "stalk_kept": log_ratio(bulk, bulk[behind[look]]),
        "area_share": log_ratio(tree.area, tree.area[base]),
        "area_kept": log_ratio(tree.area, tree.area[behind[look]]),
        "blades": np.log1p(tree.total(~tree.is_ring)),
        "blade_size": log_ratio(blade, blade[base]),
        "last_blade": log_ratio(tree.of_blades(parts.blades.radii)[last], blade),
        "side_organ": log_ratio(side, blade),
        "side_reach": log_ratio(side, tree.reach),
        "side_stalk": log_ratio(side_stalk, radius),
        "foliage_aside": angles_between(long_heading, unit(foliage - points)) * (tree.area > 0),
        "reach": log_ratio(tree.reach, size),
        "stalk_reach": log_ratio(stalk_reach, radius),
        "from_base": log_ratio(tree.from_root(tree.steps), radius),
        "rise": (tree.largest(np.where(tree.is_ring, points[:, 2], -size)) - points[:count, 2].max()) / size,
        "height": (points[:, 2] - points[base, 2]) / max(np.ptp(points[:, 2]), step),
        "leap": np.log1p(tree.from_root(np.maximum(tree.steps - 2 * step, 0)) / radius),
        "minor_forks": np.log1p(tree.from_root(is_minor * -log_ratio(bulk, bulk[parent]))),
        "turned_forks": np.log1p(
            tree.from_root(np.maximum(turn - turn[straightest], 0) * (straightest != parent)) / 10
        ),
    }
    whole = {"fineness": log_ratio(radius, step), "stoutness": log_ratio(radius, size), **habit._asdict()}
    return {name: values[:count] for name, values in clues.items()} | whole


def _beyond(tree: Tree, values: np.ndarray) -> np.ndarray:
    """(P,) the largest of `values` (P,) among each part's children."""
    result = np.zeros(len(values))
    np.maximum.at(result, tree.parent[tree.order], values[tree.order])
    return result


def branch_clues(
    branching: Branching, branches: list[Branch], habit: Habit, stem_odds: np.ndarray, groups: np.ndarray | None
) -> Clues:
    """What tells a leaf from the rest, for each branch: its own shape, and how it compares with its neighbours."""
    tree, stem, radius = branching.tree, branching.stem, branching.radius
    tissue, rings, blades = tree.parts.tissue, tree.parts.rings, tree.parts.blades
    first, courses = np.array([one.first for one in branches]), [one.course for one in branches]
    along, place, length, stalk, gap, miss, area, count = (
        np.array([getattr(course, name) for course in courses], float)
        for name in ("along", "place", "length", "stalk", "gap", "miss", "area", "blades")
    )
    up = stem_direction(stem, along)
    direction = np.array([course.direction for course in courses])
    chord = np.array([course.line[-1] - course.line[0] for course in courses])
    foot = np.array([course.line[1] - course.line[0] for course in courses])
    angle, bearing = angles_between(direction, up), unit(np.cross(direction, up))
    root = tree.root[first]
    is_limb = tree.area > 0
    is_side = (
        is_limb
        & (tree.heirs(tree.reach)[tree.parent] != np.arange(len(is_limb)))
        & (branching.branch != np.arange(len(is_limb)))
    )
    side = tree.largest(tree.reach * is_side * (branching.branch >= 0) * (tree.parent >= 0))[first]
    blade = tree.largest(tree.of_blades(blades.radii))[first]
    own_rings = [one.members[tree.is_ring[one.members]] for one in branches]
    nearest_rings = [own[np.argsort(tree.travelled[own])[:6]] for own in own_rings]
    clues = {
        "length": log_ratio(length, length.max()),
        "length_in_radii": log_ratio(length, radius),
        "area": log_ratio(area, area.max()),
        "blades": np.log1p(count),
        "usual_blades": np.log1p(np.median(count[length >= np.median(length)])),
        "blade_size": log_ratio(blade, blades.radii.max(initial=0)),
        "blade_fullness": log_ratio(tree.largest(tree.of_blades(blades.areas))[first], blade**2),
        "stalk": stalk / np.maximum(length, 1e-6),
        "stalk_girth": np.array([np.median(rings.radii[own]) if len(own) else 0 for own in nearest_rings]) / radius,
        "stem_odds": np.array([stem_odds[own].mean() if len(own) else -10 for own in nearest_rings]),
        "side_organ": side / np.maximum(length, 1e-6),
        "straightness": np.linalg.norm(chord, axis=1) / np.maximum(length, 1e-6),
        "fruit": log_ratio(_unnumbered(branching, branches), area + radius**2),
        "gap": np.log1p(gap / radius),
        "gap_share": gap / np.maximum(length, 1e-6),
        "aside": np.log1p(np.linalg.norm(np.cross(foot, up), axis=1) / radius),
        "miss": np.log1p(miss / radius),
        "foot_cost": np.log1p(tree.cost[root] / radius),
        "shared_stalk": np.log1p(tree.from_root(tree.steps * branching.shared)[first] / radius),
        "held_by_blade": ~tree.is_ring[tree.parent[first]] & (tree.parent[first] >= 0),
        "angle": angle,
        "tip_angle": angles_between(unit(chord), up),
        "above_base": np.log1p(along / radius),
        "below_tip": np.log1p((stem.length - along) / radius),
        "past_tip": np.log1p((place - along) / radius),
    }
    rise, turn = (along[None] - along[:, None]) / radius, angles_between(bearing[None], bearing[:, None])
    apart = np.abs(rise) + turn / _AXIL + np.diag(np.full(len(along), np.inf))
    is_sibling = (root[None] == root[:, None]) & branching.shared[root] & np.isfinite(apart)
    is_larger = length[None] > length[:, None]
    for name, among in (("larger", is_larger), ("smaller", ~is_larger), ("sibling", is_larger & is_sibling)):
        distances = np.where(among, apart, np.inf)
        other, exists, own = distances.argmin(axis=1), np.isfinite(distances.min(axis=1)), np.arange(len(along))
        clues |= {
            f"{name}_apart": np.log1p(np.minimum(distances.min(axis=1), 50)),
            f"{name}_turn": np.where(exists, turn[own, other], 180),
            f"{name}_rise": exists * np.arcsinh(rise[own, other]),
            f"{name}_angle": exists * (angle[other] - angle),
            f"{name}_length": exists * log_ratio(length[other], length),
            f"{name}_gap": exists * np.log1p(gap[other] / radius),
        }
    for name, among in (
        ("below", rise < -2),
        ("above", rise > 2),
        ("beside", (np.abs(rise) <= 2) & np.isfinite(apart)),
    ):
        weight = among / (1 + (rise * radius / (0.5 * stem.length + radius)) ** 2)
        clues[f"length_{name}"] = log_ratio((weight * length).max(axis=1) + 0.1 * length, length)
        clues[f"area_{name}"] = log_ratio((weight * area).max(axis=1) + 0.05 * area, area)
        clues[f"count_{name}"] = np.log1p((among & (length[None] > 0.5 * length[:, None])).sum(axis=1))
    whole = {"fineness": log_ratio(radius, tissue.cell), "stem_length": log_ratio(stem.length, length.max())}
    return clues | _group_clues(tree, branches, groups, is_larger) | whole | habit._asdict()


def _unnumbered(branching: Branching, branches: list[Branch]) -> np.ndarray:
    """The mm2 of foliage that is of no blade, such as fruit and buds, and is nearest to each branch."""
    tree = branching.tree
    tissue = tree.parts.tissue
    nearest = search_tree(tree.points).query(tissue.foliage[tree.parts.blades.blade < 0])[1]
    cells = np.bincount(nearest, minlength=len(tree.points))
    return np.array([cells[one.members].sum() for one in branches]) * tissue.foliage_cell**2


def _group_clues(tree: Tree, branches: list[Branch], groups: np.ndarray | None, is_larger: np.ndarray) -> Clues:
    """How the branches agree with a model's own `groups` (P,) of parts into leaves. All are 0 if there are none."""
    names = ("group_none", "group_purity", "group_share", "group_has_larger")
    if groups is None:
        return dict.fromkeys(names, np.zeros(len(branches)))
    group = np.unique(np.append(groups, 0), return_inverse=True)[1][:-1]
    table = np.array([np.bincount(group[one.members], tree.bulk[one.members], group.max() + 1) for one in branches])
    best, own = table.argmax(axis=1), np.maximum(table.sum(axis=1), 1e-9)
    most = table.max(axis=1)
    has_larger = ((best[None] == best[:, None]) & is_larger).any(axis=1) & (best > 0)
    shares = (table[:, 0] / own, most / own, most / np.maximum(table.sum(axis=0)[best], 1e-9), has_larger)
    return {name: 2 * share - 1 for name, share in zip(names, shares, strict=True)}
