"""How one tomato plant differs from the next: ranges for three cultivars, and the form drawn from them."""

import colorsys
from dataclasses import dataclass

import numpy as np

from phytoscan.core.errors import InputError

_SHARED = {
    "droop": (0.6, 2.5),
    "wilt": (0.5, 2.8),
    "curl": (0.2, 1.4),
    "ruffle": (0.3, 1.3),
    "stalk_length": (0.6, 1.35),
    "stalk_girth": (0.85, 1.35),
    "leaf_angle": (55.0, 85.0),
    "scatter": (8.0, 35.0),
    "lean": (0.02, 0.28),
    "shoots": (0.0, 0.4),
}
CULTIVARS = {
    "truss": {
        "leaf_size": (0.9, 1.15),
        "blade_length": (0.32, 0.41),
        "blade_width": (0.56, 0.76),
        "lobing": (0.35, 0.7),
        "extras": (0.6, 1.2),
        "girth": (0.95, 1.3),
        "leafiness": (0.85, 1.1),
    },
    "cocktail": {
        "leaf_size": (0.85, 1.12),
        "blade_length": (0.3, 0.39),
        "blade_width": (0.5, 0.7),
        "lobing": (0.35, 0.75),
        "extras": (0.5, 1.15),
        "girth": (0.8, 1.15),
        "leafiness": (0.85, 1.2),
    },
    "cherry": {
        "leaf_size": (0.72, 1.0),
        "blade_length": (0.27, 0.36),
        "blade_width": (0.45, 0.64),
        "lobing": (0.15, 0.55),
        "extras": (0.15, 0.7),
        "girth": (0.65, 1.0),
        "leafiness": (1.0, 1.35),
    },
}


@dataclass(frozen=True, eq=False)
class Form:
    """One plant's habit. Values are factors on a typical plant's, unless a comment says otherwise."""

    cultivar: str
    leaf_colour: np.ndarray
    stem_colour: np.ndarray
    leaf_size: float
    blade_length: float  # Of the largest leaflet, as a share of its leaf.
    blade_width: float  # As a share of the blade's length.
    lobing: float  # Depth of the cuts, as a share of the half width.
    extras: float  # Chance of a small leaflet at each place for one.
    girth: float
    leafiness: float
    droop: float  # Of the rachis.
    wilt: float  # Of the leaflets.
    curl: float
    ruffle: float
    stalk_length: float
    stalk_girth: float
    leaf_angle: float  # Degrees, for a grown leaf.
    scatter: float  # Degrees of spread about the golden angle.
    lean: float  # Slope of the free stem.
    shoots: float  # Chance of a side shoot in an axil.


def draw_form(rng: np.random.Generator, cultivar: str | None = None) -> Form:
    """A form of the named cultivar, or of any."""
    name = str(rng.choice(list(CULTIVARS))) if cultivar is None else cultivar
    if name not in CULTIVARS:
        raise InputError(f"there is no cultivar {name!r}; choose from {', '.join(CULTIVARS)}")
    hue, saturation, value = rng.uniform([0.2, 0.25, 0.26], [0.31, 0.6, 0.46])
    # Stems run from the leaves' green to the purple brown of anthocyanin.
    green = np.array(colorsys.hsv_to_rgb(hue - 0.02, saturation * 0.85, value * rng.uniform(1.0, 1.5)))
    stem = green + rng.uniform(0, 0.95) * (value * np.array([1.15, 1.06, 0.92]) * rng.uniform(0.85, 1.2) - green)
    drawn = {key: float(rng.uniform(*limits)) for key, limits in (_SHARED | CULTIVARS[name]).items()}
    return Form(name, np.array(colorsys.hsv_to_rgb(hue, saturation, value)), stem, **drawn)
