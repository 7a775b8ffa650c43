"""A shoot's traits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SOIL, STEMWORK
from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import spacing, subsample
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.geometry.curves import angle_between, turn_about
from phytoscan.traits.geometry.extents import convex_hull, cut_faces, shadow_area, widest
from phytoscan.traits.numbers import distinct
from phytoscan.traits.rows import Rows, TraitRow, flag_if
from phytoscan.traits.shoots.courses import stem_direction
from phytoscan.traits.shoots.organs import Leaf, ShootOrgans
from phytoscan.traits.surfaces.blades import Blade, fit_blades

# A hull's surface voxels have their centres 0.4 voxel inside it, and it is a polygon drawn round the stem.
_INSET, _POLYGON = 0.8, 1.07
_HIDDEN = 0.25  # An internode is bridged if this share of it is hidden, and the whole stem at a fifth of that.
_MOUND_SLOPE = 0.7  # No mound that a hull heaps on a pot is steeper.
_AT_CUT = 2  # In a carved cloud's scalar `clipped`: the plant may go on beyond this point.
_FEWEST_CUT = 10  # Points of an organ that must lie on a cut, since one or two only graze it.
_SCRAP = 0.4  # Of the area of a leaf's larger blades.
_UP = np.array([0.0, 0.0, 1.0])
SIZES = ("height", "width", "projected_area", "volume")


class Value(NamedTuple):
    """A measured value, before its doubt is known. `leaf` is an index of `ShootOrgans.leaves`."""

    trait: str
    value: float
    flags: tuple[str, ...] = ()
    leaf: int | None = None


@dataclass(frozen=True, eq=False)
class Body:
    """The points of a `cloud` that are plant, by the mask `own` (N,)."""

    cloud: Cloud
    own: np.ndarray

    @cached_property
    def points(self) -> np.ndarray:
        return self.cloud.xyz.compress(self.own, axis=0)

    @cached_property
    def pitch(self) -> float:
        return self.cloud.meta.get("voxel") or max(spacing(self.points), 1e-3)

    @cached_property
    def hull(self) -> tuple[float, np.ndarray]:
        return convex_hull(self.points)

    @cached_property
    def is_cut(self) -> np.ndarray:
        """For each of its points: whether the plant may go on beyond it, outside the volume or the pictures."""
        if (marks := self.cloud.scalars.get("clipped")) is not None:
            return marks[self.own] >= _AT_CUT
        if "clipped" in self.cloud.meta.get("flags", ()):  # With no marks, any outermost part may be the one.
            x, y, z = (column - (column.min() + column.max()) / 2 for column in self.points.T)
            return (np.hypot(x / max(x.max(), 1e-6), y / max(y.max(), 1e-6)) > 0.8) | (z > 0.97 * z.max())
        return cut_faces(self.points, self.hull[1], self.pitch)

    @property
    def clipped(self) -> str:
        return flag_if(np.count_nonzero(self.is_cut) >= _FEWEST_CUT, "clipped")

    @property
    def clipped_at_top(self) -> str:
        z = self.points[:, 2]
        return flag_if(self.clipped and (self.is_cut & (z > z.max() - 0.1 * np.ptp(z))).any(), "clipped")

    def sizes(self, ground: float, ground_flag: str = "") -> list[Value]:
        """The traits that need no organs. `ground` is the z that the height is taken from."""
        flat = self.points[:, :2]
        a, b = widest(flat)
        return [
            Value("height", float(self.points[:, 2].max()) - ground, (ground_flag, self.clipped_at_top)),
            Value("width", float(np.linalg.norm(flat[a] - flat[b])), (self.clipped,)),
            Value("projected_area", shadow_area(flat, self.pitch), (self.clipped,)),
            Value("volume", self.hull[0], (self.clipped,)),
        ]


def rows_without_organs(cloud: Cloud, own: np.ndarray, rows: Rows, soil: float | None) -> list[TraitRow]:
    """The sizes of the points in the mask `own` (N,), and empty rows for what needs a stem."""
    body = Body(cloud, own)
    if len(body.points) < 3:
        values = [Value(trait, np.nan, ("empty",)) for trait in SIZES]
    else:
        values = body.sizes(float(body.points[:, 2].min()) if soil is None else soil)
    if cloud.label is not None:
        values += [Value(trait, np.nan) for trait in ("leaf_count", "stem_length", "stem_diameter")]
    for one in values:
        rows.add(TRAITS[one.trait].organ, one.trait, one.value, *one.flags)
    return rows.rows


def fit_sheets(cloud: Cloud, organs: ShootOrgans) -> dict[int, Blade]:
    """A sheet for each of this plant's blades."""
    return fit_blades(replace(cloud, blade=organs.blade * organs.attached, meta={**cloud.meta, "form": organs.form}))


def shoot_values(cloud: Cloud, organs: ShootOrgans, sheets: Mapping[int, Blade], soil: float | None) -> list[Value]:
    """Every trait of a shoot, with the flags that do not depend on its doubt. `soil` is the soil's z, if known."""
    body, stem, leaves = Body(cloud, organs.attached), organs.stem, organs.leaves
    ground, ground_flag = (soil, "") if soil is not None else _ground(cloud, organs)
    seen_from = stem.shows_from

    def diameter(start: float, stop: float) -> float:
        seen, voxel = stem.diameter(start, max(stop, seen_from + stem.along[1])), cloud.meta.get("voxel")
        return (seen + _INSET * voxel) / _POLYGON if voxel else seen

    def bridged(start: float, stop: float, share: float = _HIDDEN) -> str:
        return flag_if(stem.hidden_share(start, stop) > share, "bridged")

    stem_length = stem.length + (stem.points[0, 2] - ground) * (soil is not None or bool(ground_flag))
    values = [
        *body.sizes(ground, ground_flag),
        Value("leaf_count", len(leaves), (body.clipped_at_top,)),
        Value("blade_count", organs.blade_count, (body.clipped,)),
        Value("total_leaf_area", sum(sheet.area for sheet in sheets.values()), (body.clipped,)),
        Value(
            "stem_length", stem_length, (body.clipped_at_top, ground_flag, bridged(seen_from, stem.length, _HIDDEN / 5))
        ),
        Value("stem_diameter", diameter(0, max((leaf.along for leaf in leaves), default=stem.length))),
    ]
    cut = np.unique(organs.instance[organs.attached][body.is_cut], return_counts=True)
    cut_ranks, shares = cut[0][cut[1] >= _FEWEST_CUT], blade_shares(organs, sheets)
    needs_blade = organs.form != "inflorescence"
    for index, leaf in enumerate(leaves):
        own = [Value("node_height", leaf.node[2] - ground, (ground_flag,))]
        if index:
            below = leaves[index - 1]
            start, stop = sorted((below.along, leaf.along))
            own.append(Value("phyllotactic_angle", _divergence(organs, below, leaf)))
            if not leaf.shares_node:
                length, flags = float(np.linalg.norm(leaf.node - below.node)), (bridged(start, stop),)
                own += [
                    Value("internode_length", length, flags),
                    Value("internode_diameter", diameter(start, stop), flags),
                ]
        own.append(Value("leaf_angle", angle_between(leaf.direction, stem_direction(stem, leaf.along)), leaf.flags))
        blades = shares.get(leaf.rank, {})
        leaf_flags = flag_if(leaf.rank in cut_ranks, "clipped"), flag_if(not blades and needs_blade, "no_blade")
        own += [
            Value("leaf_length", leaf.length, leaf_flags),
            *_blade_values(blades, sheets, leaf.midrib[-1], leaf_flags),
        ]
        values += [one._replace(leaf=index) for one in own]
    return values


def _divergence(organs: ShootOrgans, below: Leaf, leaf: Leaf) -> float:
    """Degrees counter-clockwise from above. An inflorescence nods, so it is seen down its own stem, as by hand."""
    is_nodding = organs.form == "inflorescence"
    ups = [stem_direction(organs.stem, one.along) if is_nodding else _UP for one in (below, leaf)]
    sides = [np.cross(up, one.direction) for up, one in zip(ups, (below, leaf), strict=True)]
    return turn_about(unit(ups[0] + ups[1]), sides[0], sides[1]) % 360


def _blade_values(
    shares: Mapping[int, float], sheets: Mapping[int, Blade], tip: np.ndarray, flags: tuple[str, ...]
) -> list[Value]:
    if not shares:
        return [Value(trait, np.nan, (*flags, "no_blade")) for trait in ("leaf_area", "blade_length", "blade_width")]
    end = end_blade([sheets[number] for number in shares], tip)
    return [
        Value("leaf_area", sum(share * sheets[number].area for number, share in shares.items()), flags),
        Value("blade_length", end.length, flags),
        Value("blade_width", end.width, flags),
    ]


def end_blade(blades: Sequence[Blade], tip: np.ndarray) -> Blade:
    """The terminal one of a leaf's `blades`: the nearest to its `tip` (3,) that is no scrap."""
    least = _SCRAP * float(np.quantile([blade.area for blade in blades], 0.75))
    whole = [blade for blade in blades if blade.area >= least]
    return min(whole, key=lambda blade: np.linalg.norm(blade.vertices - tip, axis=1).min())


def blade_shares(organs: ShootOrgans, sheets: Mapping[int, Blade]) -> dict[int, dict[int, float]]:
    """For each rank, the share of each blade that it has. That is 1 unless someone has cut the blade in two."""
    own = organs.attached & (organs.blade > 0)
    keys = organs.blade[own].astype(np.int64) << 32 | np.maximum(organs.instance[own], 0)
    pairs, pair = distinct(keys)
    counts = np.bincount(pair)
    blade = np.unique(pairs >> 32, return_inverse=True)[1]
    shares: dict[int, dict[int, float]] = {}
    for pair, share in zip(pairs.tolist(), (counts / np.bincount(blade, counts)[blade]).tolist(), strict=True):
        if pair >> 32 in sheets:
            shares.setdefault(pair & 0xFFFFFFFF, {})[pair >> 32] = share
    return shares


def _ground(cloud: Cloud, organs: ShootOrgans) -> tuple[float, str]:
    """The z of the lowest stem point or, where a hull heaps a mound on the pot, that of the pot's rim with a flag."""
    foot, radius = organs.stem.points[0], float(np.median(organs.stem.radii))
    stemwork = cloud.xyz.compress(organs.attached & (cloud.label == STEMWORK) & (organs.instance <= 0), axis=0)
    is_near = np.linalg.norm(stemwork - foot, axis=1) < 4 * radius + 0.03 * organs.stem.length
    lowest = float(stemwork[is_near, 2].min() if is_near.any() else foot[2])
    if organs.form == "inflorescence":  # Its stem was carried down through the rosette.
        lowest = min(lowest, float(foot[2]))
    pot = cloud.xyz.compress(cloud.label == SOIL, axis=0)
    if len(pot) < 100:
        return lowest, ""
    pot = pot[subsample(pot, 20_000)]
    x, y = (pot[:, :2] - np.median(pot[:, :2], axis=0)).T
    distance, sector = np.hypot(x, y), np.floor(np.degrees(np.arctan2(y, x)) / 15)
    outermost = [(sector == one) & (distance >= 0.98 * distance[sector == one].max()) for one in np.unique(sector)]
    rim = float(np.median([pot[own, 2].max() for own in outermost]))
    is_mound = 2 * radius < lowest - rim < _MOUND_SLOPE * distance.max() or ("voxel" in cloud.meta and lowest > rim)
    return (
        (rim if lowest - rim < _MOUND_SLOPE * distance.max() else lowest, "base_hidden") if is_mound else (lowest, "")
    )
