"""The ranges that each kind of plant is drawn from. A new species is a row here.

The fields are explained where their classes are: `GrassHabit`, `BroadleafHabit`, `InflorescenceHabit`, `LeafShape`.
The ranges were set by eye, beside real scans, and are wider than any one variety.
"""

from typing import NamedTuple

from phytoscan.core.crops import GrowthForm
from phytoscan.simulation.plants.shoot import Ranges


class Habit(NamedTuple):
    form: GrowthForm
    plant: Ranges
    leaf: Ranges


_GRASS = {
    "leaves": (1.9, 17), "first_blade": (30, 65), "growth": (1.2, 1.6), "longest_blade": (550, 1100),
    "blade_width": (0.065, 0.14), "first_sheath": (15, 60), "collar_gap": (0.08, 0.35), "girth": (0.1, 0.22),
    "whorl": (1.2, 3.8), "leaf_angle": (0.25, 0.85), "droop": (0.7, 3.2), "twist": (0.15, 0.9),
    "ruffle": (0.05, 0.45), "scatter": (0.08, 0.55), "lean": (0.02, 0.3), "tillers": (0, 0), "shed": (-0.2, 0.4),
    "withered": (0, 0.45),
}  # fmt: skip
_SORGHUM = _GRASS | {
    "leaves": (1.7, 8), "first_blade": (16, 50), "growth": (1.15, 1.7), "longest_blade": (120, 800),
    "blade_width": (0.035, 0.11), "first_sheath": (10, 60), "collar_gap": (0.08, 0.42), "girth": (0.11, 0.28),
    "whorl": (1.0, 2.6), "leaf_angle": (0.12, 0.75), "lean": (0.06, 0.6), "ruffle": (0.03, 0.3), "tillers": (0, 1.2),
}  # fmt: skip
_CEREAL = _SORGHUM | {
    "leaves": (2.5, 8), "first_blade": (45, 110), "growth": (1.1, 1.35), "longest_blade": (220, 450),
    "blade_width": (0.03, 0.06), "whorl": (1.0, 1.8), "twist": (0.5, 1.8), "tillers": (0, 5), "lean": (0.02, 0.2),
}  # fmt: skip

_ANY_BROADLEAF = {
    "leaves": (1.0, 16), "unfolding": (1.8, 5), "seed_leaf": (12, 55), "seed_leaf_width": (0.25, 0.9),
    "seed_leaf_stalk": (0.08, 0.5), "hypocotyl": (8, 90), "internode": (4, 70), "girth": (0.6, 1.6),
    "first_leaf": (30, 100), "longest_leaf": (60, 260), "divergence": (125, 170), "opposite": (-0.5, 2),
    "simple_leaves": (0, 0), "leaf_angle": (0.6, 1.3), "lean": (0.02, 0.3), "branching": (-0.5, 0.5),
    "trusses": (-0.4, 0.3), "pods": (0, 0), "shed": (-0.3, 0.25),
}  # fmt: skip
_SIMPLE_LEAF = {
    "stalk": (0.05, 0.6), "stalk_girth": (0.3, 0.65), "pairs": (0, 0), "first_pair": (0, 0), "leaflet": (0, 0),
    "blade_width": (0.3, 1.0), "broadest": (0.28, 0.6), "base": (0.4, 1.5), "tip": (0.5, 1.4), "heart": (0, 0.4),
    "lobing": (0.01, 0.25), "lobes": (3, 8), "droop": (0.03, 0.6), "levelling": (0.1, 1), "hang": (-0.3, 0.6),
    "wilt": (0.15, 1.6), "fold": (-0.1, 0.5), "curl": (-0.4, 1.2), "ruffle": (0.03, 0.25),
}  # fmt: skip
_PINNATE_LEAF = _SIMPLE_LEAF | {
    "stalk": (0.5, 0.72), "stalk_girth": (0.45, 0.75), "pairs": (1, 4), "first_pair": (0.35, 0.8),
    "leaflet": (0.35, 0.9), "blade_width": (0.45, 0.75), "broadest": (0.3, 0.5), "base": (0.5, 1.0), "heart": (0, 0.2),
    "lobing": (0.05, 0.55), "lobes": (2, 5), "droop": (0.15, 1.0), "levelling": (0, 0.6), "wilt": (0.4, 2.2),
    "curl": (0, 1.5),
}  # fmt: skip
_ROSETTE_LEAF = _SIMPLE_LEAF | {
    "stalk": (0.03, 0.45), "blade_width": (0.35, 0.8), "broadest": (0.45, 0.72), "base": (0.7, 2.2),
    "tip": (0.45, 0.8), "heart": (0, 0), "hang": (-0.5, 0.1), "wilt": (0.1, 1.0), "stalk_girth": (0.45, 0.8),
}  # fmt: skip

HABITS = {
    "maize": Habit("grass", _GRASS, {}),
    "sorghum": Habit("grass", _SORGHUM, {}),
    "tillering cereal": Habit("grass", _CEREAL, {}),
    "tomato seedling": Habit(
        "broadleaf",
        _ANY_BROADLEAF | {
            "leaves": (0, 4.2), "unfolding": (2, 4.5), "seed_leaf": (22, 44), "seed_leaf_width": (0.22, 0.45),
            "seed_leaf_stalk": (0.1, 0.38), "hypocotyl": (10, 75), "internode": (2, 22), "girth": (0.45, 0.85),
            "first_leaf": (28, 65), "longest_leaf": (45, 110), "opposite": (0, 2), "leaf_angle": (0.4, 1.05),
            "lean": (0.03, 0.5), "branching": (0, 0), "shed": (0, 0),
        },
        _PINNATE_LEAF | {"stalk": (0.42, 0.68), "pairs": (1, 3), "leaflet": (0.35, 0.8), "lobing": (0.02, 0.4)},
    ),
    "soybean": Habit(
        "broadleaf",
        _ANY_BROADLEAF | {
            "leaves": (4, 17), "unfolding": (1.6, 3.5), "seed_leaf": (14, 24), "seed_leaf_width": (0.5, 0.7),
            "seed_leaf_stalk": (0.05, 0.1), "hypocotyl": (10, 50), "internode": (14, 55), "girth": (0.9, 1.5),
            "first_leaf": (35, 75), "longest_leaf": (120, 290), "divergence": (140, 180), "opposite": (1, 1),
            "simple_leaves": (2, 2), "leaf_angle": (0.35, 0.9), "branching": (0, 0.9), "trusses": (0, 0),
            "pods": (-0.3, 1.3), "lean": (0.02, 0.15),
        },
        _SIMPLE_LEAF | {
            "stalk": (0.55, 0.73), "stalk_girth": (0.4, 0.65), "pairs": (1, 1), "first_pair": (0.8, 0.92),
            "leaflet": (0.82, 1), "blade_width": (0.33, 0.72), "broadest": (0.33, 0.5), "base": (0.5, 0.9),
            "tip": (0.6, 1.3), "heart": (0, 0), "lobing": (0, 0), "droop": (0, 0.15), "levelling": (0.75, 1),
            "hang": (-0.25, 0.65), "wilt": (0.2, 1.0), "fold": (-0.05, 0.35), "curl": (-0.2, 0.7),
            "ruffle": (0.02, 0.12),
        },
    ),
    "tobacco": Habit(
        "broadleaf",
        _ANY_BROADLEAF | {
            "leaves": (2.5, 14), "unfolding": (2.2, 4.5), "seed_leaf": (6, 16), "seed_leaf_width": (0.6, 0.9),
            "hypocotyl": (3, 22), "internode": (1, 25), "girth": (0.45, 1.1), "first_leaf": (14, 40),
            "longest_leaf": (40, 220), "divergence": (132, 143), "opposite": (0, 1.6), "leaf_angle": (0.65, 1.35),
            "branching": (-0.8, 0.3), "trusses": (0, 0),
        },
        _SIMPLE_LEAF | {
            "stalk": (0.08, 0.5), "stalk_girth": (0.4, 0.75), "blade_width": (0.55, 1.0), "broadest": (0.35, 0.58),
            "tip": (0.45, 0.95), "lobing": (0, 0.05), "hang": (-0.4, 0.3), "wilt": (0.1, 1.2),
        },
    ),
    "simple leaves": Habit("broadleaf", _ANY_BROADLEAF, _SIMPLE_LEAF),
    "opposite leaves": Habit("broadleaf", _ANY_BROADLEAF | {"opposite": (9, 9), "unfolding": (3.5, 7)}, _SIMPLE_LEAF),
    "lobed leaves": Habit(
        "broadleaf",
        _ANY_BROADLEAF | {"leaves": (1, 10)},
        _SIMPLE_LEAF | {
            "stalk": (0.35, 0.6), "blade_width": (0.8, 1.35), "broadest": (0.25, 0.4), "base": (0.35, 0.6),
            "heart": (0.1, 0.7), "lobing": (0.15, 0.65), "lobes": (2, 3.5), "levelling": (0.6, 1),
        },
    ),
    "pinnate leaves": Habit(
        "broadleaf",
        _ANY_BROADLEAF | {
            "leaves": (2.5, 12), "first_leaf": (50, 130), "longest_leaf": (110, 330), "trusses": (0, 0.3),
        },
        _PINNATE_LEAF,
    ),
    "rosette": Habit(
        "broadleaf",
        _ANY_BROADLEAF | {
            "leaves": (3, 20), "unfolding": (4, 8), "seed_leaf": (6, 25), "hypocotyl": (2, 8), "internode": (0.3, 2),
            "girth": (0.4, 1.0), "first_leaf": (14, 50), "longest_leaf": (35, 170), "divergence": (134, 141),
            "leaf_angle": (0.8, 1.4), "branching": (0, 0), "trusses": (0, 0),
        },
        _ROSETTE_LEAF,
    ),
    "arabidopsis": Habit(
        "inflorescence",
        {
            "siliques": (6, 45), "internode": (4, 12), "pedicel": (5, 15), "silique": (10, 22),
            "silique_girth": (0.27, 0.7), "silique_angle": (0.7, 1.55), "girth": (0.55, 1.2), "stem_leaves": (0, 5),
            "leaf_internode": (12, 40), "branching": (-0.3, 1.2), "rosette_leaves": (0, 18), "longest_leaf": (20, 55),
            "lean": (0.02, 0.2), "scatter": (8, 35), "pedicel_girth": (0.4, 0.9), "silique_curve": (0, 0.3),
            "pruning": (-0.8, 1.2),
        },
        _ROSETTE_LEAF,
    ),
}  # fmt: skip
