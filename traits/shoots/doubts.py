"""How far each of a shoot's values may be off: its 90 % interval, and a flag if it may be grossly wrong."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import expit

from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.judges import Clues, judge_named, log_ratio
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.measure import Value, blade_shares, end_blade
from phytoscan.traits.shoots.organs import ShootOrgans
from phytoscan.traits.shoots.ranking.order import node_blur
from phytoscan.traits.surfaces.blades import Blade

SHOOT_TRAITS = tuple(name for name, trait in TRAITS.items() if trait.organ in ("plant", "stem", "leaf"))
GROSS = 0.2  # A value is grossly wrong if it is off by this share, or by this many hundred degrees.
_FINE = 0.02  # Errors are judged on a scale that is even below this one and logarithmic above it.
_POWERS = {"mm": 1, "mm2": 2, "mm3": 3}
FLAG_CHANCE = 0.2  # A value is flagged if its chance of being grossly wrong is higher.
_HARM = 0.66  # The share of the values at a wrong rank that are grossly wrong. The rest are like their neighbours.
_SWAP = 0.15  # The chance from which a flag names a shared node as the reason for doubt.
_UPRIGHT = 0.25  # The sine of the tilt below which a leaf's bearing is unsure.


def error(trait: str, value: np.ndarray | float, other: np.ndarray | float) -> np.ndarray:
    """How far `other` lies above `value`: in hundreds of degrees for angles, and else as the log of their ratio."""
    if TRAITS[trait].unit == "deg":
        return ((np.subtract(other, value) + 180) % 360 - 180) / 100
    return log_ratio(np.maximum(other, 0), np.maximum(value, 0))


def on_scale(errors: np.ndarray) -> np.ndarray:
    return np.arcsinh(errors / _FINE)


def value_clues(
    values: Sequence[Value], organs: ShootOrgans, found: Analysis, order: np.ndarray, sheets: Mapping[int, Blade]
) -> Clues:
    """What the error of each value depends on. `order` gives each leaf's index in `found.leaves`."""
    leaves = _leaf_clues(organs, found, order, sheets)
    index = np.array([-1 if one.leaf is None else one.leaf for one in values])
    is_ranked = index >= 0
    clues = {name: np.append(column, 0)[index] for name, column in leaves.items()}
    for name in ("gap", "miss", "swap", "level", "pair"):
        clues[f"lower_{name}"] = np.append(leaves[name], 0)[np.maximum(index - 1, -1)]
    # A count depends on every leaf, and a ranked value only on those up to its own.
    for name in ("miscount", "left_out", "odd_turns", "odd_internodes"):
        clues[name] = np.where(is_ranked, clues[name], leaves[f"all_{name}"].max(initial=0))
        del clues[f"all_{name}"]
    measured = {(one.trait, one.leaf): one.value for one in values}
    for name, step in (("down", -1), ("up", 1)):
        others = [measured.get((one.trait, None if one.leaf is None else one.leaf + step), 0) for one in values]
        change = np.abs([error(one.trait, one.value, other) for one, other in zip(values, others, strict=True)])
        clues[f"change_{name}"] = np.minimum(change, 2.5 * GROSS)
        clues[f"risk_{name}"] = clues["swap"] * np.minimum(change / GROSS, 1.5)
    power = np.array([_POWERS.get(TRAITS[one.trait].unit, 0) for one in values])
    size = np.nan_to_num([max(one.value, 0) for one in values]) ** (1 / np.maximum(power, 1))
    clues["in_cells"] = log_ratio(size, found.tissue.cell) * (power > 0)
    clues["in_radii"] = log_ratio(size, found.branching.radius) * (power > 0)
    clues["of_leaf"], clues["is_bridged"] = is_ranked, np.array(["bridged" in one.flags for one in values])
    traits = np.array([one.trait for one in values])
    return clues | _plant_clues(organs, found, sheets) | {f"is_{name}": traits == name for name in SHOOT_TRAITS}


def _plant_clues(organs: ShootOrgans, found: Analysis, sheets: Mapping[int, Blade]) -> Clues:
    cloud, tissue, stem, radius = found.cloud, found.tissue, found.stem, found.branching.radius
    areas = np.array([1e-9, *(sheet.area for sheet in sheets.values())])
    thickness = np.average([0, *(sheet.thickness / max(sheet.width, 1e-6) for sheet in sheets.values())], weights=areas)
    lowest = min((leaf.along for leaf in organs.leaves), default=stem.length)
    return {
        "fineness": log_ratio(radius, tissue.cell),
        "stem_in_radii": log_ratio(stem.length, radius),
        "buried": log_ratio(
            stem.shows_from + tissue.cell, max((leaf.length for leaf in organs.leaves), default=radius)
        ),
        "foot_clear": np.arcsinh((lowest - stem.shows_from) / radius),
        "blade_count": np.log1p(len(sheets)),
        "all_thickness": np.log(thickness + 0.01),
        "is_predicted": cloud.confidence is not None,
        "is_carved": "voxel" in cloud.meta,
        "has_petioles": found.habit.has_petioles,
        "has_leaflets": found.habit.has_leaflets,
    }


def _leaf_clues(
    organs: ShootOrgans, found: Analysis, order: np.ndarray, sheets: Mapping[int, Blade]
) -> dict[str, np.ndarray]:
    """Each (L,), in the order of the ranks."""
    shapes, ranking, radius, count = found.shapes, found.ranking, found.branching.radius, len(order)
    along, length = shapes.along[order], shapes.length[order]
    clues = {name: np.log1p(getattr(shapes, name)[order]) for name in ("length", "gap", "miss", "aside")}
    direction = np.reshape([leaf.direction for leaf in organs.leaves], (-1, 3))
    chords = np.array([np.linalg.norm(leaf.midrib[-1] - leaf.node) for leaf in organs.leaves])
    blur = node_blur(shapes, found.form)[order]
    clues |= {
        "level": np.hypot(*direction[:, :2].T),
        "angle": shapes.angle[order],
        "stalk": shapes.stalk[order] / length,
        "straightness": chords / radius / length,
        "smallness": log_ratio(length, length.max(initial=0)),
        "below_tip": np.log1p(np.maximum(found.stem.length / radius - along, 0)),
        "rank": np.log1p(np.arange(count)),
        "internode": log_ratio(np.abs(np.diff(along, prepend=0)) + 0.1, np.hypot(blur, np.roll(blur, 1))),
        "swap": np.sqrt(np.maximum(1 - ranking.sure[np.argsort(ranking.order)][order], 0)),
        "pair": ranking.shares_node | np.roll(ranking.shares_node, -1),
    }
    doubt = np.minimum(found.chances, 1 - found.chances) * (found.given is None)
    is_below = found.branch_shapes.along < along[:, None] + 2
    clues["miscount"] = np.sqrt(np.minimum(is_below @ doubt, 2))
    clues["all_miscount"] = np.full(count, np.sqrt(min(doubt.sum(), 2)))
    left_out = found.branch_shapes.size**2 * (found.chances <= 0.5) / (np.max(shapes.size, initial=0) ** 2 + 1)
    clues["left_out"] = np.sqrt(np.minimum(is_below @ left_out, 2))
    clues["all_left_out"] = np.full(count, np.sqrt(min(left_out.sum(), 2)))

    # A leaf that was missed doubles one turn and one internode.
    turns = np.exp(1j * np.radians(np.diff(shapes.bearing[order])))
    is_spiral = ~(clues["pair"][1:] | clues["pair"][:-1])
    odd_turns = np.abs(np.angle(turns * np.conj(turns @ is_spiral))) * is_spiral
    clues["odd_turn"] = np.append(0, odd_turns)[:count]
    steps = np.abs(np.diff(along)) + 1
    odd_steps = log_ratio(steps, np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))[: len(steps)] + 1)
    for name, odd in (("odd_turns", odd_turns), ("odd_internodes", odd_steps)):
        clues[name] = clues[f"all_{name}"] = np.maximum.accumulate(np.append(0, odd))[:count]
    return clues | _blade_clues(organs, found, order, sheets)


def _blade_clues(
    organs: ShootOrgans, found: Analysis, order: np.ndarray, sheets: Mapping[int, Blade]
) -> dict[str, np.ndarray]:
    """How well each leaf's blades show, and how much they touch those of other leaves."""
    tree, parts = found.branching.tree, found.parts
    owner = np.full(len(tree.parent) + 1, len(order))
    for number, index in enumerate(order):
        owner[found.leaves[index].members] = number
    leaf, edges = owner[parts.part_of[found.tissue.stem_count :]], found.tissue.foliage_edges
    touches = np.zeros(len(leaf))
    edges = edges.where(leaf[edges.a] != leaf[edges.b])
    touches[edges.a] = touches[edges.b] = 1
    cells = np.bincount(leaf, minlength=len(order) + 1)[:-1]
    rows, odd_blades, shares = [], [], blade_shares(organs, sheets)
    for number, index in enumerate(order):
        own = [sheets[one] for one in shares.get(organs.leaves[number].rank, ())]
        blades = found.leaves[index].members[found.leaves[index].members >= tree.ring_count] - tree.ring_count
        costs = tree.hold_costs[blades] / np.maximum(parts.blades.radii[blades], 1e-6)
        looseness = np.average(np.minimum(costs, 20), weights=parts.blades.areas[blades]) if len(blades) else 0
        best = end_blade(own, organs.leaves[number].midrib[-1]) if own else None
        odd_blades.append(log_ratio(best.area, np.median([sheet.area for sheet in own])) if best else 0)
        shape = (
            (best.doubt, best.thickness / best.width, best.width / best.length, best.width) if best else (1, 1, 1, 0)
        )
        rows.append((*shape, looseness))
    doubt, thickness, slenderness, width, looseness = np.reshape(rows, (-1, 5)).T
    return {
        "crowding": np.sqrt(np.bincount(leaf, touches, len(order) + 1)[:-1] / np.maximum(cells, 1)),
        "sheet_doubt": np.log(doubt + 0.01),
        "thickness": np.log(thickness + 0.01),
        "slenderness": np.log(slenderness + 0.01),
        "width_in_cells": np.log1p(width / found.tissue.foliage_cell),
        "odd_blade": np.array(odd_blades, float),
        "looseness": np.log1p(looseness),
    }


def _shift_chances(clues: Clues) -> np.ndarray:
    """(K,) for each value, the chance that its leaf has another's rank."""
    return expit(judge_named("ranks")(clues)[:, 0]) * clues["of_leaf"]


def gross_chances(shift: np.ndarray, own_odds: np.ndarray) -> np.ndarray:
    """(K,) from the chance of a `shift` of rank, and the log-odds of a gross error at the right rank."""
    return shift * _HARM + (1 - shift * _HARM) * expit(own_odds)


def judge_values(values: Sequence[Value], clues: Clues, ranks_given: bool) -> list[tuple[tuple[float, float], str]]:
    """Each value's interval, and the likeliest reason for it to be grossly wrong, or "" if that is unlikely."""
    shift = _shift_chances(clues) * (not ranks_given)
    odds, below, above = judge_named("doubts")(clues | {"shift": shift}).T
    errors = _FINE * np.sinh(np.clip(np.column_stack([np.minimum(below, 0), np.maximum(above, 0)]), -6, 6))
    is_doubted, by_rank = gross_chances(shift, odds) > FLAG_CHANCE, shift * _HARM > expit(odds)
    is_swap = np.maximum(clues["swap"], clues["lower_swap"] * clues["is_phyllotactic_angle"]) ** 2 > _SWAP
    is_upright = clues["is_phyllotactic_angle"] & (np.minimum(clues["level"], clues["lower_level"]) < _UPRIGHT)
    reasons = np.select(
        [
            ~is_doubted | (clues["is_leaf_count"] & ranks_given),
            is_swap & (not ranks_given),
            by_rank | clues["is_leaf_count"],
            is_upright,
        ],
        ["", "same_node", "unsure_count", "upright"],
        "imprecise",
    )
    judged = []
    for one, own, reason in zip(values, errors, reasons.tolist(), strict=True):
        ends = one.value + 100 * own if TRAITS[one.trait].unit == "deg" else one.value * np.exp(own)
        judged.append(((min(ends), max(ends)), reason))
    return judged
