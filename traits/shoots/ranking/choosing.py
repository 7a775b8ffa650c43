"""Which branches of the main stem are ranked organs.

Every branch starts as one, and loses log-odds for each objection to it. No objection touches a leaf that grows as the
textbooks say, so such a leaf is kept on any plant, however unlike the simulated ones.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from phytoscan.core.crops import GrowthForm
from phytoscan.traits.shoots.ranking.shapes import FOOT, HANGING, Shapes

Objections = dict[str, np.ndarray]

_PRIOR = 4.0
# The log-odds that one unit of each objection costs. They began as a logistic fit to simulated plants.
_WEIGHTS: dict[GrowthForm, dict[str, float]] = {
    "broadleaf": {
        "short": 1.1, "small": 1.1, "bare": 3.0, "askew": 1.2, "passing": 2.2, "adrift": 1.5, "hanging": 1.2,
        "leaflet": 2.9, "steep": 1.1, "forked": 0.9, "ungrouped": 1.6, "grouped": 2.0, "twin": 1.5, "shoot": 2.4,
        "dwarf": 1.0, "part": 0.5, "scrap": 2.2, "sibling": 5.0, "truss": 4.0, "leader": 5.0,
    },
    "grass": {
        "short": 5.0, "coleoptile": 9.0, "aside": 3.3, "tiller": 2.0, "ungrouped": 1.5, "twin": 0.7, "dwarf": 0.5,
        "part": 1.2,
    },
    "inflorescence": {"short": 2.0, "askew": 2.0, "rosette": 7.0, "fallen": 4.0, "twin": 7.0, "dwarf": 1.5},
}  # fmt: skip

# Where an objection sets in. Lengths are in stem radii.
_SHORT, _MISS, _PASSING, _ASIDE = 6.0, 0.8, 3.0, 2.0
_COLEOPTILE = 10.0  # What is left of it at a grass's foot is shorter than this.
_SHARED = 1.2  # Blades that part from a longer common stalk than this are leaflets.
_DRIFT = 0.25  # The miss that is allowed for each radius of a stalk that is hidden.
_STALKED, _TRUSS = 0.33, 0.6  # The share of a branch's length that is stalk.
_IN_WHORL = 0.05  # Of a blade's length: how far from the axis it may first show, where others hide its foot.
_ADRIFT = 0.25  # Of a leaf's length: how far from the stem it first shows.
_SMALL, _DWARF = 2.0, 1.5  # How many times larger the plant's largest leaf is, and the leaves on both sides are.
_STEEP, _LEADER = 35.0, 15.0  # Degrees from the stem.


def leaf_chances(shapes: Shapes, groups: np.ndarray | None, form: GrowthForm) -> np.ndarray:
    """(B,) that each branch is a ranked organ. `groups` (B,) is the leaf that a model put each in, or 0 for none."""
    return _chances(objections(shapes, groups, form), form)


def objections(shapes: Shapes, groups: np.ndarray | None, form: GrowthForm) -> Objections:
    """Each (B,), and 0 where there is nothing to object to. A model's support counts as less than none."""
    own: Objections = {}
    if groups is not None:
        is_best = _best_stalks(shapes, groups) & (form == "broadleaf")
        loose = ((groups == groups[:, None]) & ~is_best) @ (shapes.size**2 * ~_is_rooted(shapes))
        shapes = replace(shapes, size=np.sqrt(shapes.size**2 + is_best * loose))
        own = {"ungrouped": 1.0 * (groups == 0), "grouped": -1.0 * is_best * (_SMALL * shapes.size > shapes.size.max())}
    own |= _to_shape(shapes)
    return own | _from_rivals(shapes, groups, _chances(own, form), form)


def _is_rooted(shapes: Shapes) -> np.ndarray:
    return (shapes.stalk > FOOT) & (shapes.miss < _ASIDE)


def _best_stalks(shapes: Shapes, groups: np.ndarray) -> np.ndarray:
    """(B,) bool: the branch that stands for each of a model's leaves, and for those of its blades that hang loose."""
    merit = (shapes.stalk + 0.1 * shapes.size) * np.sin(np.radians(shapes.angle)) / (1 + shapes.miss + shapes.gap)
    return (groups > 0) & (merit >= ((groups == groups[:, None]) * merit).max(axis=1))


def _chances(found: Objections, form: GrowthForm) -> np.ndarray:
    return expit(_PRIOR - sum(weight * found[name] for name, weight in _WEIGHTS[form].items() if name in found))


def _to_shape(shapes: Shapes) -> Objections:
    stalk = shapes.stalk / shapes.length
    is_at_foot = shapes.clear < FOOT
    # Where the stem is hidden, its line is unsure too.
    slack = _DRIFT * np.minimum(shapes.gap, shapes.stalk) * (1 + is_at_foot)
    sessile = 3 * np.maximum(np.average(stalk, weights=shapes.size**2 + 1e-9) - stalk - 0.15, 0)
    is_above_stalk = ((shapes.rise < -FOOT) & (stalk > _STALKED) & (shapes.size > shapes.size[:, None])).any(axis=1)
    return {
        "short": _excess(_SHORT / shapes.length),
        "small": np.minimum(_excess(shapes.size.max() / (shapes.size + 1e-9) / _SMALL), 2),
        "bare": 1.0 * (shapes.size == 0),
        "askew": _excess((shapes.miss - slack) / _MISS),
        "passing": _excess(shapes.miss / _PASSING) * (shapes.stalk > FOOT),
        "adrift": _excess(shapes.aside / shapes.length / _ADRIFT),
        "hanging": np.maximum(shapes.angle - HANGING, 0) / 30,
        # A blade with no stalk, on a plant whose leaves have them, is most often a leaflet that leans on the stem.
        "leaflet": sessile * (is_above_stalk | (shapes.miss > _ASIDE)) * np.clip(shapes.miss / _MISS, 0.6, 1),
        "steep": np.maximum(_STEEP - shapes.angle, 0) / 15 * (shapes.below_tip > FOOT),
        "forked": 1.0 * shapes.is_forked,
        "aside": _excess(shapes.aside / np.maximum(_ASIDE, _IN_WHORL * shapes.length)),
        "tiller": _excess(shapes.aside / _ASIDE) * is_at_foot,
        "coleoptile": _excess(_COLEOPTILE / shapes.length) * is_at_foot * (_SMALL * shapes.size < shapes.size.max()),
        "rosette": 1.0 * shapes.is_rosette,
        "fallen": 1.0 * ((shapes.gap > _ASIDE) & (shapes.angle > HANGING)),
    }


def _from_rivals(shapes: Shapes, groups: np.ndarray | None, chances: np.ndarray, form: GrowthForm) -> Objections:
    """Each rival counts by its own `chances` (B,) of being a leaf.

    A `twin` shares an axil with a stronger branch, and may be its `shoot`. A `sibling` shares a larger one's stalk. A
    `dwarf` stands between much larger ones, as a `truss` does. A model put a `part` or `scrap` with a better one. Such
    a part that runs straight on from the tip is the `leader`, the stem's own end.
    """
    bulk = shapes.length if form == "inflorescence" else shapes.size + 0.1 * shapes.length
    # Of a leaf and the shoot in its axil, the leaf is the one that has opened wider. One that hangs is a poor guide.
    opened = np.where(shapes.angle > HANGING, 0, np.minimum(shapes.angle, 90))
    strength = chances * np.minimum(bulk, np.median(bulk[chances >= 0.5 * chances.max()])) * np.exp(opened / 60)
    stronger = (strength > strength[:, None]) * chances
    others = chances * bulk * ~np.eye(len(bulk), dtype=bool)
    above, below = ((others * side).max(axis=1) for side in (shapes.rise > -1, shapes.rise < 1))
    has_below = (chances * (shapes.rise < -FOOT)).max(axis=1)  # Seed leaves are small, and are no scraps.
    has_stalk = shapes.stalk > _STALKED * shapes.length
    is_sibling = (shapes.root == shapes.root[:, None]) & (bulk > bulk[:, None]) & ~has_stalk[:, None]
    dwarf = _excess(np.minimum(above, below) / bulk / _DWARF)
    is_kin = False if groups is None else (groups == groups[:, None]) & (groups > 0)
    part = (is_kin * stronger).max(axis=1)
    in_axil = shapes.in_one_axil(form) * stronger
    return {
        "twin": in_axil.max(axis=1),
        "shoot": (in_axil * (has_stalk | has_stalk[:, None])).max(axis=1),
        "sibling": np.minimum(_excess(shapes.shared / _SHARED), 1) * (is_sibling * chances).max(axis=1),
        "dwarf": dwarf,
        "truss": dwarf * (shapes.stalk > _TRUSS * shapes.length),
        "part": part,
        "leader": part * (shapes.angle < _LEADER) * has_stalk * (shapes.below_tip < FOOT),
        "scrap": (is_kin * chances * np.minimum(_excess(bulk / bulk[:, None] / _DWARF), 1)).max(axis=1) * has_below,
    }


def _excess(ratio: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(ratio, 1))
