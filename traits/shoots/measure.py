"""A tomato plant's traits."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.spatial.sampling import lattice_pitch, spacing, subsample
from phytoscan.traits.geometry.curves import Centreline, angle_between
from phytoscan.traits.geometry.extents import shadow_area, widest
from phytoscan.traits.geometry.leaf_area import leaf_areas
from phytoscan.traits.rows import Rows, TraitRow
from phytoscan.traits.shoots.organs import Leaf, ShootOrgans
from phytoscan.traits.shoots.petioles import CHORD, stem_direction
from phytoscan.traits.shoots.tissue import FOLIAGE, STEMWORK

# A hull's surface voxels have their centres 0.4 voxel inside it, and it is a polygon drawn round the stem.
_INSET, _POLYGON = 0.8, 1.07


@dataclass(frozen=True)
class _Scan:
    """The scan's `voxel` if it is a hull, the z of the stem's `base`, and any doubt about that."""

    voxel: float | None
    base: float
    base_flag: str

    def diameter(self, stem: Centreline, start: float, stop: float) -> float:
        seen = stem.diameter(start, stop)
        return (seen + _INSET * self.voxel) / _POLYGON if self.voxel else seen


def tomato_traits(
    xyz: np.ndarray,
    label: np.ndarray,
    found: ShootOrgans | None,
    plant: str = "",
    voxel: float | None = None,
    flags: Iterable[str] = (),
    soil: float | None = None,
) -> list[TraitRow]:
    """The table's rows for points `xyz` (N, 3) mm with classes `label` (N,), and their architecture if they have one.

    Points on a lattice, or with a `voxel` in mm, are taken for a visual hull and corrected for its bias. `soil` is the
    z of the soil, which a hull hides. `flags` go on every row, but `clipped` only where the cut may matter.
    """
    is_plant = found.attached if found else (label == STEMWORK) | (label == FOLIAGE)
    points = xyz.compress(is_plant, axis=0)
    voxel = voxel or lattice_pitch(points)
    flags = set(flags)
    clipped = "clipped" * ("clipped" in flags or bool(voxel and _is_cut_off(points)))
    # Without a stem or leaves this is likely a bare pot or a stick, and no value can be trusted.
    rows = Rows(plant, flags - {"clipped"} | {"no_stem" if found is None else "no_leaves" * (not found.leaves)})
    if soil is not None:
        scan = _Scan(voxel, soil, "")
    elif found:
        pot, foot = xyz.compress(label == SHOOT_CLASSES.index("soil"), axis=0), found.stem.points[0]
        scan = _Scan(voxel, _rim(pot, foot), "base_hidden") if voxel and len(pot) > 100 else _Scan(voxel, foot[2], "")
    else:
        scan = _Scan(voxel, points[:, 2].min(initial=np.inf), "")
    _add_size(rows, points, scan, clipped)
    if found is None:
        for organ, trait in (("plant", "leaf_count"), ("stem", "stem_length"), ("stem", "stem_diameter")):
            rows.add(organ, trait, None)
        return rows.rows

    stem, is_blade = found.stem, is_plant & (label == FOLIAGE)
    areas = leaf_areas(xyz.compress(is_blade, axis=0), found.instance[is_blade], len(found.leaves), voxel)
    rows.add("plant", "leaf_count", len(found.leaves), clipped)
    rows.add("plant", "blade_count", found.blade_count, clipped, "hull" * bool(voxel))
    rows.add("plant", "total_leaf_area", areas.sum(), clipped)
    length, bridged = stem.length + stem.points[0, 2] - scan.base, "bridged" * stem.is_bridged(0, stem.length)
    rows.add("stem", "stem_length", length, clipped, bridged, scan.base_flag)
    rows.add("stem", "stem_diameter", scan.diameter(stem, 0, found.leaves[-1].along if found.leaves else stem.length))
    at_edge = _ranks_at_edge(points, found.instance[is_plant]) if clipped else []
    for below, leaf in zip((None, *found.leaves), found.leaves, strict=False):
        _add_node(rows, stem, leaf, below, scan)
        doubts = (*leaf.flags, "clipped" * (leaf.rank in at_edge), "no_blade" * (not areas[leaf.rank]))
        doubts += ("bridged" * _is_scattered(leaf),)
        rows.add("leaf", "leaf_length", leaf.length, *doubts, rank=leaf.rank)
        rows.add("leaf", "leaf_area", areas[leaf.rank], *doubts, rank=leaf.rank)
    return rows.rows


def _rim(pot: np.ndarray, foot: np.ndarray) -> float:
    """The z of the pot's rim. A hull heaps a mound on the soil, so the rim is nearer to it than the stem's foot."""
    pot = pot[subsample(pot, 20_000)]
    x, y = (pot[:, :2] - np.median(pot[:, :2], axis=0)).T
    radius, sector = np.hypot(x, y), np.floor(np.degrees(np.arctan2(y, x)) / 15)
    outermost = [
        np.flatnonzero((sector == s) & (radius >= 0.98 * radius[sector == s].max())) for s in np.unique(sector)
    ]
    rim = float(np.median([pot[own, 2].max() for own in outermost]))
    # No mound is steeper than this; the widest part is then not a rim.
    return rim if 0 < foot[2] - rim < 0.7 * radius.max() else float(foot[2])


def _is_scattered(leaf: Leaf) -> bool:
    """Whether much of the midrib leaps from scrap to scrap."""
    steps = np.linalg.norm(np.diff(leaf.midrib[1:], axis=0), axis=1)
    return bool(steps[steps > max(15.0, 0.08 * leaf.length)].sum() > 0.2 * leaf.length)


def _is_cut_off(points: np.ndarray) -> bool:
    """Whether a hull ends in a flat face at the top or a side, as it does at the edge of the carved volume."""
    x, y, z = points.T
    faces = ((x, x.min()), (x, x.max()), (y, y.min()), (y, y.max()), (z, z.max())) if len(points) else ()
    return any(np.count_nonzero(column == end) > 80 for column, end in faces)


def _ranks_at_edge(points: np.ndarray, rank: np.ndarray) -> list[int]:
    """The leaves that reach the outer fifth of the plant's spread, or its top."""
    x, y, z = (column - (column.min() + column.max()) / 2 for column in points.T)
    edge = np.hypot(x / max(x.max(), 1e-6), y / max(y.max(), 1e-6)) > 0.8
    return np.unique(rank[edge | (z > 0.97 * z.max())]).tolist()


def _add_size(rows: Rows, points: np.ndarray, scan: _Scan, clipped: str) -> None:
    if len(points) < 3:
        for trait in ("height", "width", "projected_area"):
            rows.add("plant", trait, None, "empty")
        return
    a, b = widest(points[:, :2])
    rows.add("plant", "height", points[:, 2].max() - scan.base, scan.base_flag, clipped)
    rows.add("plant", "width", float(np.linalg.norm(points[a, :2] - points[b, :2])), clipped)
    rows.add("plant", "projected_area", shadow_area(points[:, :2], scan.voxel or max(spacing(points), 1e-3)), clipped)


def _add_node(rows: Rows, stem: Centreline, leaf: Leaf, below: Leaf | None, scan: _Scan) -> None:
    def add(trait: str, value: float | None, *flags: str) -> None:
        rows.add("leaf", trait, value, *flags, *leaf.flags, rank=leaf.rank)

    add("node_height", leaf.node[2] - scan.base, scan.base_flag)
    if below:
        doubts = (*below.flags, "bridged" * stem.is_bridged(below.along, leaf.along))
        # Leaves as close as this, such as the two cotyledons, may be ranked either way round.
        shared = "same_node" * bool(leaf.along - below.along < stem.radius_at(leaf.along) + 1)
        upright = "upright" * any(np.hypot(*one.direction[:2]) < 0.25 for one in (below, leaf))
        turn = np.arctan2(leaf.direction[1], leaf.direction[0]) - np.arctan2(below.direction[1], below.direction[0])
        add("internode_length", float(np.linalg.norm(leaf.node - below.node)), *doubts, shared)
        add("internode_diameter", scan.diameter(stem, below.along, leaf.along), *doubts, shared)
        add("phyllotactic_angle", np.degrees(turn) % 360, *below.flags, shared, upright)
    bridged = "bridged" * stem.is_bridged(leaf.along - CHORD / 2, leaf.along + CHORD / 2)
    add("leaf_angle", angle_between(leaf.direction, stem_direction(stem, leaf.along)), bridged)
