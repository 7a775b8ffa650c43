"""The few measures by which the branches of one stem are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.crops import GrowthForm
from phytoscan.core.geometry import unit
from phytoscan.traits.geometry.curves import angles_between
from phytoscan.traits.shoots.branches import Branching
from phytoscan.traits.shoots.courses import Branch, stem_direction

HANGING = 110.0  # Degrees from the stem.
FOOT = 4.0  # Stem radii that count as the foot of a stem or a stalk.
# A rosette's leaf starts no higher than this share of its length, at over this many degrees from the stem.
_FLAT, _LYING = (0.3, 70.0), (0.7, 95.0)
_AXIL = (35.0, 3.0)  # Degrees of bearing, and stem radii of height, within which two branches share an axil.
_TWISTED = 3.0  # How many times farther off than that an inflorescence's hanging leaf may lie.


@dataclass(frozen=True, eq=False)
class Shapes:
    """Of B branches, each (B,), with lengths in stem radii. `length`, `stalk`, `gap` and `miss` are a `Course`'s.

    - `along`: the node's place on the stem. It is `clear` of the lowest part that shows, and `below_tip`.
    - `aside`: how far from the stem's axis the branch first shows. `size`: the root of its blades' area.
    - `angle`: the degrees from the stem, `tip_angle` those of the chord to its tip, and `bearing` those round the stem.
    - `is_forked`: it has a long side stalk. `shared`: the stalk that it has in common with others of its `root`.
    """

    along: np.ndarray
    clear: np.ndarray
    below_tip: np.ndarray
    length: np.ndarray
    stalk: np.ndarray
    gap: np.ndarray
    miss: np.ndarray
    aside: np.ndarray
    size: np.ndarray
    shared: np.ndarray
    angle: np.ndarray
    tip_angle: np.ndarray
    bearing: np.ndarray
    is_forked: np.ndarray
    root: np.ndarray

    @cached_property
    def rise(self) -> np.ndarray:
        """(B, B) how far a column's node lies above a row's."""
        return self.along - self.along[:, None]

    @cached_property
    def turn(self) -> np.ndarray:
        """(B, B) the degrees between two bearings, 0 to 180."""
        return np.abs((self.bearing - self.bearing[:, None] + 180) % 360 - 180)

    @cached_property
    def is_rosette(self) -> np.ndarray:
        """(B,) bool: what lies round an inflorescence's foot, and does not rise clear of it as a side shoot does."""
        is_at_foot, is_low = self.clear < FOOT, self.clear < _LYING[0] * self.length
        is_in_heart = is_at_foot | ((self.clear < _FLAT[0] * self.length) & (self.stalk < _FLAT[0] * self.length))
        is_flat = (self.angle > _FLAT[1]) & (is_in_heart | (is_low & (self.gap > FOOT / 2)))
        return is_flat | (is_low & (self.angle > _LYING[1])) | (is_at_foot & (2 * self.gap > self.stalk + FOOT))

    def in_one_axil(self, form: GrowthForm) -> np.ndarray:
        """(B, B) from 1 for two branches that leave one node on one side, to 0."""
        hangs = (self.angle > HANGING) & (form == "inflorescence")
        slack = np.where(hangs != hangs[:, None], _TWISTED, 1)
        apart = self.turn / (_AXIL[0] * slack), self.rise / (_AXIL[1] * slack + 0.15 * (self.gap + self.gap[:, None]))
        return np.exp(-0.5 * (apart[0] ** 4 + apart[1] ** 4))


def shapes_of(branching: Branching, branches: Sequence[Branch]) -> Shapes:
    stem, courses = branching.stem, [one.course for one in branches]
    along, length, stalk, gap, miss, area = (
        np.array([getattr(course, name) for course in courses], float)
        for name in ("along", "length", "stalk", "gap", "miss", "area")
    )
    up = stem_direction(stem, along)
    direction = np.reshape([course.direction for course in courses], (-1, 3))
    foot = np.reshape([course.foot - course.line[0] for course in courses], (-1, 3))
    chord = unit(np.reshape([course.line[-1] - course.line[0] for course in courses], (-1, 3)))
    aside = np.linalg.norm(np.cross(foot, up), axis=1)
    # Bearings are counted from a side of the stem that does not jump, however the plant leans.
    east = unit(np.cross(np.eye(3)[np.abs(stem.chord(0, stem.length)).argmin()], up))
    bearing = np.degrees(np.arctan2((direction * np.cross(up, east)).sum(axis=1), (direction * east).sum(axis=1)))
    tree, first = branching.tree, np.array([one.first for one in branches], int)
    shared = tree.from_root(tree.steps * branching.shared)[first]
    in_mm = {"along": along, "clear": along - stem.shows_from, "below_tip": stem.length - along, "aside": aside}
    in_mm |= {"length": length + 1e-6, "stalk": stalk, "gap": gap, "miss": miss, "size": area**0.5, "shared": shared}
    return Shapes(
        **{name: values / branching.radius for name, values in in_mm.items()},
        angle=angles_between(direction, up),
        tip_angle=angles_between(chord, up),
        bearing=bearing,
        is_forked=np.array([branching.forked[one.members].any() for one in branches], bool),
        root=tree.root[first],
    )
