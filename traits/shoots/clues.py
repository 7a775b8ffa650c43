"""What the judge of a broadleaf's main stem is told of its rings. No clue depends on the plant's size in mm."""

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.traits.geometry.curves import angles_between
from phytoscan.traits.judges import Clues, log_ratio
from phytoscan.traits.shoots.parts import RING
from phytoscan.traits.shoots.tree import Tree

_UP = np.array([0.0, 0.0, 1.0])
_LOOK = 8  # Stem radii over which the direction and girth before and after a ring are judged.


def ring_clues(tree: Tree, hint: np.ndarray) -> Clues:
    """What tells the main stem from a petiole or a branch, for each ring of a tree rooted at the base.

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
    side, side_stalk = (tree.beyond(tree.largest(reach * is_side)) for reach in (tree.reach, stalk_reach))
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
    whole = {"fineness": log_ratio(radius, step), "stoutness": log_ratio(radius, size)}
    return {name: values[:count] for name, values in clues.items()} | whole
