"""The steps from a labelled cloud to a shoot's organs. Each is taken when it is first asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import GrowthForm
from phytoscan.core.errors import InputError
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.geometry.curves import Centreline
from phytoscan.traits.judges import Clues, judge_named
from phytoscan.traits.shoots.blades import cut_by_leaf, number_cells
from phytoscan.traits.shoots.branches import Branching, find_branching
from phytoscan.traits.shoots.clues import ring_clues
from phytoscan.traits.shoots.courses import Branch
from phytoscan.traits.shoots.habits import HABITS, Habit, form_chances
from phytoscan.traits.shoots.leaves import Groups, gather_leaves, given_leaves, trace_branches
from phytoscan.traits.shoots.parts import Parts, find_parts
from phytoscan.traits.shoots.ranking.choosing import leaf_chances
from phytoscan.traits.shoots.ranking.order import Ranking, rank_leaves
from phytoscan.traits.shoots.ranking.shapes import Shapes, shapes_of
from phytoscan.traits.shoots.stem import climb, culm_odds, find_base, fit_stem
from phytoscan.traits.shoots.tissue import Tissue, build_tissue
from phytoscan.traits.shoots.tree import Tree, grow_tree

_HEART = 0.03  # Of the plant's size: the radius of a rosette's heart.
_GIVEN = 100.0  # Log-odds against the main stem, for stemwork that someone has put in a leaf.


@dataclass(frozen=True, eq=False)
class Analysis:
    """Of a `cloud` with `label`, and with `blade` and `instance` where those are to be followed.

    A model's hints are read from the scalars `main_stem` and `leaf_group`. `soil` is the soil's z in mm, and a
    `given_form` of None is recognised. Points and lines are in the frame of the `tissue`.
    """

    cloud: Cloud
    given_form: GrowthForm | None = None
    soil: float | None = None

    @cached_property
    def tissue(self) -> Tissue:
        return build_tissue(self.cloud.xyz, np.asarray(self.cloud.label), self.cloud.meta.get("voxel"))

    @cached_property
    def blade_numbers(self) -> np.ndarray:
        """(F,) for each foliage cell."""
        given = self.cloud.blade
        return number_cells(self.tissue, None if given is None else self.tissue.commonest(given))

    @cached_property
    def given(self) -> np.ndarray | None:
        """(M,) the leaf that each cell was given."""
        return None if self.cloud.instance is None else self.tissue.commonest(self.cloud.instance)

    @cached_property
    def parts(self) -> Parts:
        if not self.tissue.stem_count:
            raise InputError("all of the stemwork lies far from the foliage")
        blade = self.blade_numbers
        if self.given is not None:
            blade = cut_by_leaf(blade, self.given[self.tissue.stem_count :])
        return find_parts(self.tissue, blade)

    @cached_property
    def stem_hint(self) -> np.ndarray:
        """(K,) the model's log-odds that each ring is of the main stem, or 0."""
        if (hint := self.cloud.scalars.get("main_stem")) is None:
            return np.zeros(len(self.parts.rings.centres))
        share = self.parts.ring_means(self.tissue.mean(np.nan_to_num(hint, nan=0.5).clip(0, 1)))
        return np.log((share + 0.01) / (1.01 - share))

    @cached_property
    def _given_odds(self) -> np.ndarray | float:
        return 0.0 if self.given is None else -_GIVEN * (self.parts.ring_means(self.given > 0) > 0.7)

    @cached_property
    def tree(self) -> Tree:
        """Rooted at the base of the stem."""
        start = np.full(len(self.parts.rings.centres), np.inf)
        start[find_base(self.parts, self.stem_hint + np.maximum(self._given_odds, -8))] = 0
        return grow_tree(self.parts, start, 1.0)

    @cached_property
    def forms(self) -> dict[GrowthForm, float]:
        """How likely each growth form is, by the plant's shape alone."""
        return form_chances(self.tree)

    @property
    def form(self) -> GrowthForm:
        return self.given_form or max(self.forms, key=self.forms.__getitem__)

    @property
    def habit(self) -> Habit:
        return HABITS[self.form]

    @cached_property
    def ring_clues(self) -> Clues:
        return ring_clues(self.tree, self.stem_hint)

    @cached_property
    def stem_odds(self) -> np.ndarray:
        """(K,) the log-odds that each ring is of the main stem."""
        if not self.habit.has_leaflets:
            return culm_odds(self.tree, self.stem_hint) + self._given_odds
        return np.diff(judge_named("stem")(self.ring_clues))[:, 0] + self._given_odds

    @cached_property
    def stem_rings(self) -> np.ndarray:
        return climb(self.tree, self.stem_odds)

    @cached_property
    def stem(self) -> Centreline:
        floor = None if self.soil is None else self.soil + self.tissue.own_from_world[2, 3]
        if floor is None and self.form == "inflorescence":  # Its stem comes up through the rosette.
            aside = self.tissue.points[:, :2] - self.parts.rings.centres[self.stem_rings[0], :2]
            floor = float(self.tissue.points[np.hypot(*aside.T) < _HEART * self.tissue.size, 2].min(initial=np.inf))
        return fit_stem(self.parts, self.stem_rings, floor)

    @cached_property
    def branching(self) -> Branching:
        return find_branching(self.parts, self.stem, self.stem_rings, self.habit)

    @cached_property
    def branches(self) -> list[Branch]:
        """Everything on the stem that may be a ranked organ."""
        return trace_branches(self.branching, self.habit)

    @cached_property
    def groups(self) -> Groups | None:
        if (hint := self.cloud.scalars.get("leaf_group")) is None:
            return None
        group = self.parts.commonest(self.tissue.commonest(np.nan_to_num(hint).clip(0, 1e6).astype(np.int32)))
        bulk = self.branching.tree.bulk
        most = [np.bincount(group[one.members], bulk[one.members]).argmax() for one in self.branches]
        return Groups(group, np.array(most, int))

    @cached_property
    def branch_shapes(self) -> Shapes:
        return shapes_of(self.branching, self.branches)

    @cached_property
    def chances(self) -> np.ndarray:
        """(B,) that each branch is a ranked organ."""
        if not self.branches:
            return np.zeros(0)
        return leaf_chances(self.branch_shapes, self.groups and self.groups.of_branches, self.form)

    @cached_property
    def leaves(self) -> list[Branch]:
        """In no order."""
        if self.given is not None:
            return given_leaves(self.branching, self.parts.commonest(self.given), self.habit)
        is_leaf = self.chances > 0.5
        return gather_leaves(self.branching, self.branches, self.branch_shapes, is_leaf, self.groups, self.form)

    @cached_property
    def shapes(self) -> Shapes:
        return shapes_of(self.branching, self.leaves)

    @cached_property
    def ranking(self) -> Ranking:
        return rank_leaves(self.shapes, self.form)

    def cell_ranks(self, rank: np.ndarray) -> np.ndarray:
        """(M,) from each part's `rank` (P,), which is -1 for scraps. Those go with their nearest neighbour."""
        points, rank = self.tissue.points, np.append(rank, -1)[self.parts.part_of]
        # A ring of the stem takes in the feet of the stalks that leave it.
        on_stem = np.flatnonzero(self.branching.inside[self.parts.rings.ring])
        along, distance = self.stem.locate(points[on_stem])
        feet = on_stem[distance > self.stem.radius_at(along) + self.tissue.cell]
        rank[feet if len(feet) < len(on_stem) else []] = -1
        known = np.flatnonzero(rank >= 0)
        rank[rank < 0] = rank[known[search_tree(points[known]).query(points[rank < 0])[1]]]
        return rank
