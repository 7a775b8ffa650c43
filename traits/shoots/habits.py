"""What sets the growth forms apart when their organs are found, and recognising a form from its parts."""

from typing import NamedTuple

import numpy as np

from phytoscan.core.crops import GrowthForm
from phytoscan.traits.judges import Clues, chances, judge_named, log_ratio
from phytoscan.traits.shoots.tree import Tree


class Habit(NamedTuple):
    """How a growth form is built.

    - `has_petioles`: an organ is a stalk with all that it bears. Otherwise it is one blade, on a sheath.
    - `has_leaflets`: one leaf may have several blades.
    - `sessile_cost`: in blade radii, what counts against a blade sitting on the stem itself, below its tip.
    - `farthest_foot`: the stem radii over which the hidden foot of a stalk is bridged.
    """

    has_petioles: bool
    has_leaflets: bool
    sessile_cost: float
    farthest_foot: float


HABITS: dict[GrowthForm, Habit] = {
    "broadleaf": Habit(has_petioles=True, has_leaflets=True, sessile_cost=1, farthest_foot=8),
    "grass": Habit(has_petioles=False, has_leaflets=False, sessile_cost=0, farthest_foot=8),
    "inflorescence": Habit(has_petioles=True, has_leaflets=False, sessile_cost=-1, farthest_foot=20),
}


def form_clues(tree: Tree) -> Clues:
    """The sizes and shapes of a plant's blades and stalks, from a tree that is rooted at its base."""
    rings, blades, tissue = tree.parts.rings, tree.parts.blades, tree.parts.tissue
    radii, areas = (values if len(values) else np.ones(1) for values in (blades.radii, blades.areas))
    stalks = tree.steps * tree.is_ring
    clues = {
        "blades": np.log(len(radii)),
        "largest_blade": log_ratio(radii.max(), tissue.size),
        "usual_blade": log_ratio(np.median(radii), tissue.size),
        "fullness": log_ratio(areas.sum(), (radii**2).sum()),
        "usual_fullness": np.median(log_ratio(areas, radii**2)),
        "longest_stalk": log_ratio(tree.farthest(stalks).max(), tissue.size),
        "branching": log_ratio(stalks.sum(), tree.farthest(stalks).max()),
        "stoutness": log_ratio(np.quantile(rings.radii, 0.8), tissue.size),
        "taper": log_ratio(*np.quantile(rings.radii, [0.25, 0.8])),
        "stalk_share": log_ratio(tissue.stem_count * tissue.cell**2, areas.sum()),
        "stalk_height": log_ratio(np.ptp(rings.centres[:, 2]), radii.max()),
        "fineness": log_ratio(tissue.size, tissue.foliage_cell),
    }
    if len(blades.radii):
        rise = (blades.centres - tissue.foliage[tree.foot])[:, 2] / np.maximum(blades.radii, 1e-6)
        # An inflorescence has its broad blades at the foot, and many slender ones far above them.
        level = (blades.centres[:, 2] - rings.centres[:, 2].min()) / max(np.ptp(rings.centres[:, 2]), tissue.cell)
        return clues | {
            "blade_rise": np.average(rise, weights=areas),
            "blade_level": min(np.average(level, weights=areas), 2),
            "small_blade_level": min(np.average(level, weights=1 / areas), 2),
        }
    return clues | dict.fromkeys(("blade_rise", "blade_level", "small_blade_level"), 0.0)


def form_chances(tree: Tree) -> dict[GrowthForm, float]:
    return dict(zip(HABITS, chances(judge_named("form")(form_clues(tree)))[0].tolist(), strict=True))
