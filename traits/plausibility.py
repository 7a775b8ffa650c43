"""Whether a cloud can be what it is taken for: a plant that stands upright, in millimetres."""

import numpy as np

from phytoscan.core.cloud import UNLABELLED
from phytoscan.core.crops import FOLIAGE, SOIL, STEMWORK, GrowthForm
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import principal_axes, search_tree, span, subsample
from phytoscan.traits.geometry.curves import angle_between
from phytoscan.traits.judges import Clues, chances, judge_named
from phytoscan.traits.shoots.organs import ShootOrgans

AXES = ("z", "-z", "y", "-y", "x", "-x")
_DIRECTIONS = np.array([[0, 0, 1], [0, 0, -1], [0, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]], float)
_SLABS = np.array([0, 0.07, 0.25, 0.75, 0.93, 1.001])  # Of the extent along an axis.
_CELLS, _PATCH = 70, 14  # Cells across the plant, and in one patch of its surface.
_UPRIGHT = 0.02  # A plant is flagged if its chance of standing on z is less. Real maize may lean by 45 degrees.
_POT, _OVER_POT = 0.15, 25.0  # The least share of the points in a pot, and the most degrees that its plant leans.

_STEM_DIAMETERS = (0.4, 120.0)  # mm
# The least length in mm of the longest leaf, for each further blade of a plant, and the most that this comes to.
_LEAF_PER_BLADE: dict[GrowthForm, tuple[float, float]] = {
    "broadleaf": (1.5, 50.0),
    "grass": (14.0, 130.0),
    "inflorescence": (1.0, 7.0),
}


def axis_clues(xyz: np.ndarray, label: np.ndarray | None) -> Clues | None:
    """For each of `AXES`: the plant's profile along it, and how its parts lie. None if there are too few points."""
    kept = subsample(xyz, 12_000)
    if len(kept) < 8 * _PATCH:
        return None
    size = max(span(xyz[kept]), 1e-6)
    grid = thin(xyz[kept], size / _CELLS)
    cells, label = grid.points / size, np.full(len(kept), UNLABELLED) if label is None else label[kept]
    if len(cells) < 4 * _PATCH:
        return None
    soil, stemwork, foliage = (np.bincount(grid.cell, label == one) / grid.counts for one in (SOIL, STEMWORK, FOLIAGE))
    probes = np.arange(0, len(cells), len(cells) // 500 + 1)
    _, spreads, axes = principal_axes(cells[search_tree(cells).query(cells[probes], _PATCH)[1]])
    stalk, sheet = -np.diff(spreads, axis=1).T / np.maximum(spreads[:, 0], 1e-9)
    # Stemwork far from any foliage is most often the foot of the stem.
    leaves = cells[foliage > 0.5]
    bare = stemwork * search_tree(leaves).query(cells)[0] ** 3 if len(leaves) else stemwork
    rows = []
    for up in _DIRECTIONS:
        low, high = np.quantile(cells @ up, [0.002, 0.998])
        level = np.clip((cells @ up - low) / max(high - low, 1e-6), 0, 1)
        across = cells[:, up == 0] - np.median(cells[:, up == 0], axis=0)
        slab = np.digitize(level, _SLABS[1:])
        counts = np.maximum(np.bincount(slab, minlength=len(_SLABS) - 1), 1)
        middles = np.column_stack([np.bincount(slab, column, len(counts)) / counts for column in across.T])
        spread = np.sqrt(np.bincount(slab, ((across - middles[slab]) ** 2).sum(axis=1), len(counts)) / counts)
        row = {"extent": high - low}
        for name, values in (
            ("spread", np.log(spread + 1 / _CELLS)),
            ("aside", np.hypot(*middles.T)),
            ("stemwork", np.bincount(slab, stemwork - foliage, len(counts)) / counts),
        ):
            row |= {f"{name}_{number}": value for number, value in enumerate(values)}
        for name, weights in (("soil", soil), ("stemwork", stemwork), ("bare", bare)):
            row[f"{name}_level"] = (level - level.mean()) @ weights / (weights.sum() + 1e-9)
        row["soil_level"] *= min(1, 10 * soil.mean())
        for name, weights in (("stalks", stalk), ("stemwork", stemwork[probes] * stalk), ("bare", bare[probes])):
            row[f"upright_{name}"] = ((axes[:, 0] @ up) ** 2 - 1 / 3) @ weights / (weights.sum() + 1e-9)
        rows.append(row | {"level_sheets": (axes[:, 2] @ up) ** 2 @ sheet / (sheet.sum() + 1e-9)})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _up_from_pot(xyz: np.ndarray, label: np.ndarray) -> str | None:
    """The axis along which a pot lies straight beneath the plant, which outweighs anything in the plant's shape."""
    kept = subsample(xyz, 2000)
    pot, plant = (xyz[kept[own]] for own in (label[kept] == SOIL, label[kept] >= STEMWORK))
    if min(len(pot), len(plant)) <= _POT * len(kept):
        return None
    rise = plant.mean(axis=0) - pot.mean(axis=0)
    up = _DIRECTIONS[axis := int((_DIRECTIONS @ rise).argmax())]
    is_above = np.quantile(pot @ up, 0.9) < np.median(plant @ up) and angle_between(rise, up) < _OVER_POT
    return AXES[axis] if is_above else None


def likely_up(xyz: np.ndarray, label: np.ndarray | None) -> str:
    """The axis that points up for a shoot's points `xyz` (N, 3) with classes `label` (N,). In doubt that is z."""
    if label is not None and (up := _up_from_pot(xyz, label)):
        return up
    if (clues := axis_clues(xyz, label)) is None:
        return "z"
    shares = chances(judge_named("up")(clues).T)[0]
    return "z" if shares[0] >= _UPRIGHT else AXES[shares.argmax()]


def has_likely_size(organs: ShootOrgans) -> bool:
    """False for a stem or leaves that no such plant with so many blades has, as when cm are taken for mm."""
    each, most = _LEAF_PER_BLADE[organs.form]
    longest = max((leaf.length for leaf in organs.leaves), default=np.inf)
    diameter = 2 * np.median(organs.stem.radii)
    return _STEM_DIAMETERS[0] <= diameter <= _STEM_DIAMETERS[1] and longest >= min(
        each * (organs.blade_count - 1), most
    )
