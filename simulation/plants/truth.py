"""A simulated shoot's true traits and labels, from the curves and surfaces that it was built of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE, SOIL, STEMWORK, STICK
from phytoscan.core.geometry import unit
from phytoscan.simulation.mesh import Mesh, nearest_faces
from phytoscan.simulation.plant import Axis, TrueTrait
from phytoscan.simulation.plants.curves import arc_lengths, point_at
from phytoscan.simulation.rendering.raster import top_view_area

PETIOLE_CHORD = 30.0  # mm from the node, over which a leaf's direction is taken
STEM_CHORD = 30.0  # mm about the node, over which the stem's direction is taken
HIGHEST_MOUND = 45.0  # mm that a hull may stand above the soil that it hides
# What fills a hull's hidden space, whom it takes points from, how many spacings off those must be, and how many times
# further off it may be itself.
FILLERS = ((SOIL, (STICK, STEMWORK, FOLIAGE), 3.6, 12), (FOLIAGE, (STICK, STEMWORK), 5.7, 4))


class TrueLeaf(NamedTuple):
    """`path` (n, 3) starts at the node, and `length` runs on to the tip. The blade is the terminal one. All are mm."""

    path: np.ndarray
    length: float
    blade_length: float
    blade_width: float


def shoot_traits(
    body: Mesh, stem: Axis, nodes: np.ndarray, leaves: Sequence[TrueLeaf], nods: bool = False
) -> tuple[TrueTrait, ...]:
    """`body` is the plant without pot or stick, and `nodes` holds the index on the stem of each leaf's node.

    `leaves` are in the order of their ranks. Leaves of branches have none, but their area counts. On a stem that
    `nods`, as an inflorescence does, their turns are taken round the stem and not round the vertical.
    """
    areas = np.bincount(body.instance, _one_sided_areas(body), len(leaves) + 1)
    by_leaf = list(_leaf_traits(stem, nodes, leaves, areas[1:], nods))
    footprint = body.vertices[:, :2]
    rows = [
        ("plant", "height", body.vertices[:, 2].max() - stem.path[0, 2], "mm"),
        ("plant", "width", pdist(footprint[ConvexHull(footprint).vertices]).max(), "mm"),
        ("plant", "projected_area", top_view_area(body), "mm2"),
        ("plant", "volume", ConvexHull(body.vertices).volume, "mm3"),
        ("plant", "blade_count", np.count_nonzero(np.unique(body.blade)), "count"),
        ("plant", "leaf_count", len(leaves), "count"),
        ("plant", "total_leaf_area", areas.sum(), "mm2"),
        ("stem", "stem_length", arc_lengths(stem.path)[-1], "mm"),
        ("stem", "stem_diameter", 2 * np.median(stem.radius[: nodes[-1] + 1]), "mm"),
    ]
    return (*(TrueTrait(organ, None, name, float(value), units) for organ, name, value, units in rows), *by_leaf)


def _one_sided_areas(body: Mesh) -> np.ndarray:
    """(F,) mm2 that each face adds to the leaf area. A silique, a closed tube, counts as its length times its width."""
    areas = body.face_areas() * (body.blade > 0)
    facing = [np.bincount(body.blade, column) for column in areas * body.face_normals().T]
    closed = np.linalg.norm(facing, axis=0) < 1e-4 * np.bincount(body.blade, areas)
    return areas / np.where(closed, np.pi, 1)[body.blade]


def label_hull(cloud: Cloud, mesh: Mesh, spacing: float = 0.7) -> Cloud:
    """A carved shoot with the class, leaf and blade of the nearest surface, as a person would correct them.

    A hull fills what no camera sees into: a mound over the soil, and pockets among crowded leaves. Such points
    belong to the soil or leaves that hide them, though a stem or the stick may pass nearer. `spacing` (mm) is about 0.7
    of the hull's voxel.
    """
    faces, distance = nearest_faces(mesh, cloud.xyz, spacing)
    for filler, takes_from, adrift, reach in FILLERS:
        points = np.flatnonzero((distance > adrift * spacing) & np.isin(mesh.label[faces], takes_from))
        surface = np.flatnonzero(mesh.label == filler)
        if filler == SOIL and len(surface):
            points = points[_over(mesh.select(surface).vertices[:, :2], cloud.xyz[points, :2])]
        if len(points) and len(surface):
            nearest, gap = nearest_faces(mesh.select(surface), cloud.xyz[points], 3 * spacing)
            taken = gap < np.minimum(HIGHEST_MOUND, reach * distance[points])
            faces[points[taken]] = surface[nearest[taken]]
    return replace(cloud, label=mesh.label[faces], instance=mesh.instance[faces], blade=mesh.blade[faces])


def _over(outline: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(N,) bool: which of `places` (N, 2) lie within the convex hull of `outline` (M, 2)."""
    edges = ConvexHull(outline).equations
    return (places @ edges[:, :2].T + edges[:, 2] <= 0).all(axis=1)


def _leaf_traits(
    stem: Axis, nodes: np.ndarray, leaves: Sequence[TrueLeaf], areas: np.ndarray, nods: bool
) -> Iterator[TrueTrait]:
    places, arc = stem.path[nodes], arc_lengths(stem.path)[nodes]
    upward = unit(point_at(stem.path, arc + STEM_CHORD / 2) - point_at(stem.path, arc - STEM_CHORD / 2))
    outward = unit(np.array([point_at(leaf.path, PETIOLE_CHORD) for leaf in leaves]) - places)
    axes = upward if nods else np.tile([0.0, 0.0, 1.0], (len(leaves), 1))
    sides = np.cross(axes, outward)
    sines = (np.cross(sides[:-1], sides[1:]) * unit(axes[:-1] + axes[1:])).sum(axis=1)
    turns = np.degrees(np.arctan2(sines, (sides[:-1] * sides[1:]).sum(axis=1))) % 360
    for index, leaf in enumerate(leaves):
        rows = [
            ("node_height", places[index, 2] - stem.path[0, 2], "mm"),
            ("leaf_angle", np.degrees(np.arccos(np.clip(upward[index] @ outward[index], -1, 1))), "deg"),
            ("leaf_length", leaf.length, "mm"),
            ("leaf_area", areas[index], "mm2"),
            ("blade_length", leaf.blade_length, "mm"),
            ("blade_width", leaf.blade_width, "mm"),
        ]
        if index:
            rows.append(("phyllotactic_angle", turns[index - 1], "deg"))
            # Leaves that share a node, as the two seed leaves do, have no internode between them.
            if nodes[index] > nodes[index - 1]:
                rows.append(("internode_length", np.linalg.norm(places[index] - places[index - 1]), "mm"))
        yield from (TrueTrait("leaf", index + 1, name, float(value), units) for name, value, units in rows)
