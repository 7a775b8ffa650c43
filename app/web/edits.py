"""The corrections that a page can ask for, as changes to a cloud's classes and leaf numbers."""

from typing import Literal, NamedTuple

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from phytoscan.app.web.drawing import Drawing
from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.core.errors import InputError
from phytoscan.core.spatial.sampling import search_tree

MAX_SCREEN = 8192  # Pixels a side. An outline is cut off there.
MAX_RANK = 10_000

Row = tuple[float, float, float, float]


class Outline(BaseModel):
    """A loop of `pixels` drawn on a parallel view, whose two rows give a point's column and row."""

    model_config = ConfigDict(allow_inf_nan=False)

    screen_from_world: tuple[Row, Row]
    pixels: list[tuple[float, float]] = Field(min_length=1)

    def holds(self, xyz: np.ndarray) -> np.ndarray:
        """(N,) bool: which points (N, 3) lie within it, at any depth."""
        loop = np.clip(self.pixels, -MAX_SCREEN, MAX_SCREEN).astype(np.int32)
        inside = np.zeros(loop.max(axis=0).clip(0)[::-1] + 1, np.uint8)
        cv2.fillPoly(inside, [loop], 1)
        matrix = np.array(self.screen_from_world)
        column, row = np.floor(xyz @ matrix[:, :3].T + matrix[:, 3]).T
        held = (column >= 0) & (column < inside.shape[1]) & (row >= 0) & (row < inside.shape[0])
        held[held] = inside[row[held].astype(int), column[held].astype(int)]
        return held


class Edit(BaseModel):
    """One request. Its points are those of `leaf`, if that is given, that lie within all `outlines`.

    `to` is a class for `relabel`, and otherwise a leaf's number. `z` is the soil's level in mm.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    action: Literal["merge", "delete", "renumber", "new_leaf", "assign", "relabel", "soil", "undo", "redo"]
    revision: str = ""
    leaf: int | None = Field(None, ge=1)
    to: int = Field(0, ge=UNLABELLED, le=MAX_RANK)
    outlines: list[Outline] = []
    z: float | None = None


class Edited(NamedTuple):
    """The (N,) arrays that an edit changed, by their names in `Cloud`, and a sentence on what it did."""

    arrays: dict[str, np.ndarray]
    done: str


def relabel(cloud: Cloud, edit: Edit, names: dict[int, str], own_leaves: bool) -> Edited:
    """Give points a class. Leaves are then found anew, unless they are the user's `own_leaves`."""
    if edit.to not in names or cloud.label is None:
        raise InputError(f"This cloud has no class {edit.to}.")
    chosen = _chosen(cloud, edit)
    arrays = {"label": np.where(chosen, edit.to, cloud.label)}
    if own_leaves and cloud.instance is not None and edit.to not in (STEMWORK, FOLIAGE):
        arrays["instance"] = _close_gaps(cloud.instance, np.where(chosen, 0, cloud.instance))
    return Edited(arrays, f"{np.count_nonzero(chosen):,} points are now {names[edit.to]}.")


def edit_leaves(cloud: Cloud, edit: Edit, drawing: Drawing | None) -> Edited:
    """Merge, delete, renumber, split off or add to a leaf. The leaves above move up or down to suit."""
    if cloud.label is None:
        raise InputError("This cloud has no classes, so it has no leaves.")
    before = np.zeros(len(cloud), np.int32) if cloud.instance is None else cloud.instance
    chosen, leaf, to = _chosen(cloud, edit), edit.leaf, edit.to
    if edit.action in ("merge", "assign") and to and not (to > 0 and (before == to).any()):
        raise InputError(f"There is no leaf {to}.")
    if edit.action == "renumber":
        if leaf is None or to < 1:
            raise InputError("Leaves are numbered from 1.")
        between = (before >= min(leaf, to)) & (before <= max(leaf, to))
        after = np.where(chosen, to, before + between * np.sign(leaf - to))
        return Edited({"instance": after}, f"Leaf {leaf} is now leaf {to}.")
    if edit.action == "delete":
        after = _close_gaps(before, np.where(chosen, 0, before))
        return Edited({"instance": after}, f"What was leaf {leaf} no longer counts as a leaf.")

    # An outline that is drawn round a leaf also holds whatever soil or stick lies behind it.
    chosen &= np.isin(cloud.label, (STEMWORK, FOLIAGE))
    if not chosen.any():
        raise InputError("None of those points is stem or leaf. Give them one of those classes first.")
    if edit.action == "new_leaf":
        if leaf and not ((before == leaf) & ~chosen).any():
            raise InputError(f"That is the whole of leaf {leaf}. Draw round a part of it.")
        to = _rank_on_stem(cloud.xyz[chosen], drawing) or max(int(before.max()), 0) + 1
        before = before + (before >= to)
    after = _close_gaps(before, np.where(chosen, to, before))
    rank, points = after[chosen][0], f"{np.count_nonzero(chosen):,} points"
    done = {
        "merge": f"The two are now one, leaf {rank}.",
        "new_leaf": f"{points} are now a leaf of their own, number {rank}.",
        "assign": f"{points} now belong to {f'leaf {rank}' if rank else 'no leaf'}.",
    }
    return Edited({"instance": after}, done[edit.action])


def _chosen(cloud: Cloud, edit: Edit) -> np.ndarray:
    if edit.leaf is None and not edit.outlines:
        raise InputError("Pick a leaf or draw a region first.")
    chosen = np.ones(len(cloud), bool)
    if edit.leaf is not None:
        chosen &= cloud.instance == edit.leaf
    for outline in edit.outlines:
        chosen[chosen] = outline.holds(cloud.xyz[chosen])
    if not chosen.any():
        raise InputError("No point lies there, so nothing was changed.")
    return chosen


def _close_gaps(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Number down past the leaves that an edit has emptied. Gaps that were there, as of fallen leaves, stay."""
    emptied = np.setdiff1d(before[before > 0], after)
    return after - np.searchsorted(emptied, after)


def _rank_on_stem(points: np.ndarray, drawing: Drawing | None) -> int | None:
    """The number for a new leaf of `points` (N, 3): one above the leaves below where it comes nearest to the stem."""
    if not drawing or len(drawing["stem"]) < 2:
        return None
    corners = np.array(drawing["stem"])
    # The drawn stem's corners lie farther apart than nodes do.
    stem = search_tree(np.linspace(corners[:-1], corners[1:], 16, endpoint=False, axis=1).reshape(-1, 3))
    distance, along = stem.query(points)
    joint = along[distance.argmin()]
    return 1 + max((leaf["rank"] for leaf in drawing["leaves"] if stem.query(leaf["midrib"][0])[1] <= joint), default=0)
