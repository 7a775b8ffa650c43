"""Whether a cloud can be what it is taken for: a plant that stands upright, in millimetres."""

import numpy as np

from phytoscan.core.crops import GrowthForm
from phytoscan.core.spatial.grid import thin
from phytoscan.core.spatial.sampling import principal_axes, search_tree, span, subsample
from phytoscan.traits.judges import Clues, chances, judge_named, log_ratio
from phytoscan.traits.shoots.organs import ShootOrgans

AXES = ("z", "-z", "y", "-y", "x", "-x")
_DIRECTIONS = np.array([[0, 0, 1], [0, 0, -1], [0, 1, 0], [0, -1, 0], [1, 0, 0], [-1, 0, 0]], float)
_SLABS = np.array([0, 0.05, 0.12, 0.25, 0.5, 0.75, 0.88, 0.95, 1.001])  # Of the extent along an axis.
_CELLS, _PATCH = 70, 14  # Cells across the plant, and in one patch of its surface.
_UPRIGHT = 0.02  # A plant is flagged if its chance of standing on z is less. Real maize may lean by 45 degrees.

_STEM_DIAMETERS = (0.4, 120.0)  # mm
# The least length in mm of the longest leaf, for each blade that a plant bears, and the most that this comes to.
_LEAF_PER_BLADE: dict[GrowthForm, tuple[float, float]] = {
    "broadleaf": (1.5, 50.0),
    "grass": (14.0, 130.0),
    "inflorescence": (1.0, 7.0),
}


def axis_clues(points: np.ndarray) -> Clues | None:
    """For each of `AXES`: the plant's profile along it, and how its surfaces lie. None if there are too few points.

    Labels are not used, since a model labels a plant on its side as if it stood upright.
    """
    if not len(points):
        return None
    points = points[subsample(points, 20_000)]
    size = max(span(points), 1e-6)
    cells = thin(points, size / _CELLS).points
    if len(cells) < 4 * _PATCH:
        return None
    probes = cells[:: len(cells) // 800 + 1]
    _, spreads, axes = principal_axes(cells[search_tree(cells).query(probes, _PATCH)[1]])
    stalk, sheet = -np.diff(spreads, axis=1).T / np.maximum(spreads[:, 0], 1e-9)
    rows = []
    for up in _DIRECTIONS:
        low, high = np.quantile(cells @ up, [0.002, 0.998])
        across = cells[:, up == 0] - np.median(cells[:, up == 0], axis=0)
        slab = np.digitize(np.clip((cells @ up - low) / max(high - low, 1e-6), 0, 1), _SLABS[1:])
        counts = np.bincount(slab, minlength=len(_SLABS) - 1)
        middles = np.column_stack([np.bincount(slab, column, len(counts)) for column in across.T])
        middles /= np.maximum(counts, 1)[:, None]
        spread = np.sqrt(np.bincount(slab, ((across - middles[slab]) ** 2).sum(axis=1), len(counts)) / (counts + 1e-9))
        row = {"extent": (high - low) / size, "flatness": log_ratio(*np.sort(across.std(axis=0)))}
        for name, values in (
            ("filling", log_ratio(counts / np.diff(_SLABS), len(cells))),
            ("spread", log_ratio(spread + size / _CELLS, size)),
            ("aside", np.hypot(*middles.T) / size),
        ):
            row |= {f"{name}_{number}": value for number, value in enumerate(values)}
        level = (probes @ up - low) / max(high - low, 1e-6)
        for name, own in (("low", level < 0.25), ("middle", np.abs(level - 0.5) <= 0.25), ("high", level > 0.75)):
            row[f"upright_stalks_{name}"] = (stalk * (axes[:, 0] @ up) ** 2)[own].sum() / (own.sum() + 1)
            row[f"level_sheets_{name}"] = (sheet * (axes[:, 2] @ up) ** 2)[own].sum() / (own.sum() + 1)
        rows.append(row)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def likely_up(points: np.ndarray) -> str:
    """The axis that points up for a shoot's `points` (N, 3), with its pot if it has one. In doubt that is z."""
    if (clues := axis_clues(points)) is None:
        return "z"
    shares = chances(judge_named("up")(clues).T)[0]
    return "z" if shares[0] >= _UPRIGHT else AXES[shares.argmax()]


def has_likely_size(organs: ShootOrgans) -> bool:
    """False for a stem or leaves that no such plant with so many blades has, as when cm are taken for mm."""
    each, most = _LEAF_PER_BLADE[organs.form]
    longest = max((leaf.length for leaf in organs.leaves), default=np.inf)
    diameter = 2 * np.median(organs.stem.radii)
    return _STEM_DIAMETERS[0] <= diameter <= _STEM_DIAMETERS[1] and longest >= min(each * organs.blade_count, most)
