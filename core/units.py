"""Other people's units and up axes, turned into ours at the edge."""

import re

import numpy as np

from phytoscan.core.errors import InputError

MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0}

# Rotations, never mirrors, so that a spiral of leaves keeps its hand. "-y" is the one that TomatoWUR uses.
UPRIGHT = {
    "z": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "y": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "x": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "-z": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
    "-y": [[0, 0, -1], [1, 0, 0], [0, -1, 0]],
    "-x": [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
}


def millimetres(units: str) -> float:
    """Millimetres in one of `units`: mm, cm or m."""
    if units.lower() not in MILLIMETRES:
        raise InputError(f"units must be one of {', '.join(MILLIMETRES)}, not {units!r}")
    return MILLIMETRES[units.lower()]


def spelt_unit(key: str) -> float | None:
    """Millimetres in a unit as a header spells it, in lower case: `cm`, `in_m`, `millimeters`. None if it is none."""
    short = re.sub(r"^(?:(c)enti|(m)illi)?met(?:er|re)s?$", r"\1\2m", key.removeprefix("in_"))
    return MILLIMETRES.get(short)


def upright(up: str) -> np.ndarray:
    """The (3, 3) rotation that takes the axis `up` to +z."""
    axis = up.lower().removeprefix("+")
    if axis not in UPRIGHT:
        raise InputError(f"up must be one of {', '.join(UPRIGHT)}, not {up!r}")
    return np.array(UPRIGHT[axis], float)
