"""How far each of a shoot's values may be off: its 90 % interval, and a flag if it may be grossly wrong."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.judges import Clues, judge_named, log_ratio
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.leaves import LEAF, PIECE, UNRANKED
from phytoscan.traits.shoots.organs import ShootOrgans
from phytoscan.traits.surfaces.blades import Blade

SHOOT_TRAITS = tuple(name for name, trait in TRAITS.items() if trait.organ in ("plant", "stem", "leaf"))
GROSS = 0.2  # A value is grossly wrong if it is off by this share, or by this many hundred degrees.
_FINE = 0.02  # Errors are judged on a scale that is even below this one and logarithmic above it.
_POWERS = {"mm": 1, "mm2": 2, "mm3": 3}
_LEAF_CLUES = ("length", "length_in_radii", "blades", "stalk", "gap", "aside", "miss", "shared_stalk", "angle")
_PLACE_CLUES = ("straightness", "below_tip", "past_tip", "foot_cost", "count_beside", "larger_apart", "group_purity")
# Chances from which a flag names the count, or a shared node, as the reason for doubt.
_MISCOUNT, _SWAP = 0.12, 0.1
_UPRIGHT = 0.25  # The sine of the tilt below which a leaf's bearing is unsure.


class Value(NamedTuple):
    """A measured value, before its doubt is known. `leaf` is an index of `ShootOrgans.leaves`."""

    trait: str
    value: float
    flags: tuple[str, ...] = ()
    leaf: int | None = None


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
    is_ranked, is_count = index >= 0, np.array([one.trait == "leaf_count" for one in values])
    clues = {name: np.append(column, 0)[index] for name, column in leaves.items()}
    for name in ("gap", "miss", "swap_down", "level"):
        clues[f"lower_{name}"] = np.append(leaves[name], 0)[np.maximum(index - 1, -1)]
    # A count depends on every leaf, and a ranked value only on those up to its own.
    for name in ("miscount", "odd_turns", "odd_internodes"):
        clues[name] = np.where(is_ranked, clues[name], leaves[f"all_{name}"].max(initial=0))
        del clues[f"all_{name}"]
    measured = {(one.trait, one.leaf): one.value for one in values}
    for name, step in (("down", -1), ("up", 1)):
        others = [measured.get((one.trait, None if one.leaf is None else one.leaf + step), 0) for one in values]
        change = np.abs([error(one.trait, one.value, other) for one, other in zip(values, others, strict=True)])
        clues[f"change_{name}"] = np.minimum(change, 2.5 * GROSS)
        clues[f"risk_{name}"] = np.sqrt(clues[f"swap_{name}"]) * np.minimum(change / GROSS, 1.5)
    power = np.array([_POWERS.get(TRAITS[one.trait].unit, 0) for one in values])
    size = np.nan_to_num([max(one.value, 0) for one in values]) ** (1 / np.maximum(power, 1))
    clues["in_cells"] = log_ratio(size, found.tissue.cell) * (power > 0)
    clues["in_radii"] = log_ratio(size, found.branching.radius) * (power > 0)
    clues["is_ranked"], clues["is_bridged"] = is_ranked | is_count, np.array(["bridged" in one.flags for one in values])
    traits = np.array([one.trait for one in values])
    return clues | _plant_clues(organs, found, sheets) | {f"is_{name}": traits == name for name in SHOOT_TRAITS}


def _plant_clues(organs: ShootOrgans, found: Analysis, sheets: Mapping[int, Blade]) -> Clues:
    cloud, tissue, stem, radius = found.cloud, found.tissue, found.stem, found.branching.radius
    tree, odds, label = found.tree, found.stem_odds, np.asarray(cloud.label)
    is_near = np.zeros(len(odds), bool)
    is_near[found.stem_rings] = True
    is_near = tree.from_root(tree.of_rings(~is_near))[: len(odds)] < 6
    areas = np.array([1e-9, *(sheet.area for sheet in sheets.values())])
    shapes = np.array([(0, 0), *((sheet.doubt, sheet.thickness / max(sheet.width, 1e-6)) for sheet in sheets.values())])
    sheet_doubt, thickness = np.average(shapes, axis=0, weights=areas)
    foot = float(stem.along[stem.bridged.argmin()])
    in_leaves = sum(leaf.course.area for leaf in found.leaves)
    sureness = np.ones(len(cloud), np.float32) if cloud.confidence is None else cloud.confidence
    lowest = min((leaf.along for leaf in organs.leaves), default=stem.length)
    return {
        "leaf_count": np.log1p(len(organs.leaves)),
        "blade_count": np.log1p(len(sheets)),
        "fineness": log_ratio(radius, tissue.cell),
        "resolution": log_ratio(tissue.size, tissue.cell),
        "stem_in_radii": log_ratio(stem.length, radius),
        "stem_doubt": np.log1p((1 / (1 + np.exp(np.abs(odds[is_near]).clip(max=30)))).sum()),
        "stem_hidden": float(stem.bridged[stem.along >= foot].mean()),
        "stem_unevenness": float(np.std(np.log(np.maximum(stem.radii, 1e-3)))),
        "foot_hidden": np.log1p(foot / radius),
        "foot_clear": np.arcsinh((lowest - foot) / radius),
        "foot_raised": (stem.points[0, 2] - tissue.points[:, 2].min()) / tissue.size,
        "unranked_area": 1 - in_leaves / max(found.parts.blades.areas.sum(), 1e-9),
        "unnumbered": float(np.mean(found.parts.blades.blade < 0)) if len(tissue.foliage) else 0.0,
        "all_sheet_doubt": np.log(sheet_doubt + 0.01),
        "all_thickness": np.log(thickness + 0.01),
        "is_predicted": cloud.confidence is not None,
        "is_carved": "voxel" in cloud.meta,
        "stem_sureness": float(np.nanmean(np.append(sureness[label == STEMWORK], 1))),
        "leaf_sureness": float(np.nanmean(np.append(sureness[label == FOLIAGE], 1))),
        **found.habit._asdict(),
    }


def _leaf_clues(
    organs: ShootOrgans, found: Analysis, order: np.ndarray, sheets: Mapping[int, Blade]
) -> dict[str, np.ndarray]:
    """Each (L,), in the order of the ranks."""
    leaves, radius, count = [found.leaves[index] for index in order], found.branching.radius, len(order)
    clues = {name: np.asarray(found.leaf_clues.get(name, ()))[order] for name in (*_LEAF_CLUES, *_PLACE_CLUES)}
    along = np.array([leaf.along for leaf in organs.leaves])
    direction = np.reshape([leaf.direction for leaf in organs.leaves], (-1, 3))
    clues["level"] = np.hypot(*direction[:, :2].T)
    clues["internode"] = np.log1p(np.abs(np.diff(along, prepend=0)) / radius)
    swaps = found.ranking.swaps[np.ix_(order, order)]
    clues["swap_down"], clues["swap_up"] = np.tril(swaps, -1).sum(axis=1), np.triu(swaps, 1).sum(axis=1)
    if found.given is None and found.branches:
        doubt = np.minimum(found.fates[:, LEAF], 1 - found.fates[:, LEAF])
        places = np.array([one.course.along for one in found.branches])
        clues["miscount"] = (places < along[:, None] + 2 * radius) @ doubt
        clues["all_miscount"] = np.full(count, doubt.sum())
        area = np.array([one.course.area for one in found.branches])
        is_close = np.abs(places - along[:, None]) < 4 * radius
        own_area = np.array([leaf.course.area for leaf in leaves]) + radius**2
        clues["pieces"] = np.log1p(is_close @ (area * found.fates[:, PIECE]) / own_area)
        clues["shoots"] = np.log1p(is_close @ (area * found.fates[:, UNRANKED]) / own_area)
    else:
        clues |= dict.fromkeys(("miscount", "all_miscount", "pieces", "shoots"), np.zeros(count))
    for name in ("miscount", "all_miscount", "swap_down", "swap_up"):
        clues[name] = np.sqrt(np.minimum(clues[name], 2))

    # A leaf that was missed doubles one turn and one internode.
    turns = np.exp(1j * np.diff(np.arctan2(direction[:, 1], direction[:, 0])))
    odd_turns = np.abs(np.angle(turns * np.conj(turns.sum()))) * (np.diff(along) > radius)
    steps = np.abs(np.diff(along)) + radius
    odd_steps = log_ratio(steps, np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))[: len(steps)] + radius)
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
    rows = []
    for number, index in enumerate(order):
        own = [sheets[one] for one in np.unique(found.blade_numbers[leaf == number]).tolist() if one in sheets]
        blades = found.leaves[index].members[found.leaves[index].members >= tree.ring_count] - tree.ring_count
        costs = tree.hold_costs[blades] / np.maximum(parts.blades.radii[blades], 1e-6)
        looseness = np.average(np.minimum(costs, 20), weights=parts.blades.areas[blades]) if len(blades) else 0
        best = max(own, key=lambda sheet: sheet.area, default=None)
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
        "looseness": np.log1p(looseness),
    }


def judge_values(values: Sequence[Value], clues: Clues) -> list[tuple[tuple[float, float], str]]:
    """Each value's interval, and the likeliest reason for it to be grossly wrong, or "" if that is unlikely."""
    gross, below, above = judge_named("doubts")(clues).T
    errors = _FINE * np.sinh(np.clip(np.column_stack([np.minimum(below, 0), np.maximum(above, 0)]), -6, 6))
    judged = []
    for i, one in enumerate(values):
        ends = one.value + 100 * errors[i] if TRAITS[one.trait].unit == "deg" else one.value * np.exp(errors[i])
        reason = _reason(one, {name: clues[name][i] for name in _REASON_CLUES}) if gross[i] > 0 else ""
        judged.append(((min(ends), max(ends)), reason))
    return judged


_REASON_CLUES = ("miscount", "swap_down", "swap_up", "lower_swap_down", "level", "lower_level")


def _reason(value: Value, clues: Mapping[str, float]) -> str:
    if value.trait == "leaf_count":
        return "unsure_count"
    if value.leaf is not None:
        is_turn = value.trait == "phyllotactic_angle"
        if clues["miscount"] ** 2 > _MISCOUNT:
            return "unsure_count"
        if max(clues["swap_down"], clues["swap_up"], is_turn * clues["lower_swap_down"]) ** 2 > _SWAP:
            return "same_node"
        if is_turn and min(clues["level"], clues["lower_level"]) < _UPRIGHT:
            return "upright"
    return "imprecise"
