"""A simulated tomato's true traits and labels, from the curves and surfaces that it was built of."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import unit
from phytoscan.simulation.mesh import Mesh, nearest_faces
from phytoscan.simulation.plant import Axis, TrueTrait
from phytoscan.simulation.plants.curves import arc_lengths, point_at
from phytoscan.simulation.plants.leaves import OTHER, STEMWORK, Organ
from phytoscan.simulation.plants.pots import SOIL, STICK
from phytoscan.simulation.rendering.raster import top_view_area

PETIOLE_CHORD = 30.0
STEM_CHORD = 30.0
HIGHEST_MOUND = 45.0


def tomato_traits(body: Mesh, stem: Axis, nodes: np.ndarray, leaves: Sequence[Organ]) -> tuple[TrueTrait, ...]:
    """`body` is the plant without pot or stick, and `nodes` holds the index on the stem of each leaf's node."""
    by_leaf = list(_leaf_traits(stem, nodes, leaves))
    footprint = body.vertices[:, :2]
    rows = [
        ("plant", "height", body.vertices[:, 2].max() - stem.path[0, 2], "mm"),
        ("plant", "width", pdist(footprint[ConvexHull(footprint).vertices]).max(), "mm"),
        ("plant", "projected_area", top_view_area(body), "mm2"),
        ("plant", "leaf_count", len(leaves), "count"),
        ("plant", "total_leaf_area", sum(row.value for row in by_leaf if row.trait == "leaf_area"), "mm2"),
        ("stem", "stem_length", arc_lengths(stem.path)[-1], "mm"),
        ("stem", "stem_diameter", 2 * np.median(stem.radius[: nodes[-1] + 1]), "mm"),
    ]
    return (*(TrueTrait(organ, None, name, float(value), units) for organ, name, value, units in rows), *by_leaf)


def label_hull(cloud: Cloud, mesh: Mesh) -> Cloud:
    """A carved tomato with the class and instance of the nearest surface, as a person would correct them.

    A hull fills what no camera sees into: a mound over the soil, and pockets among crowded leaves. Such points
    belong to the soil or leaves that hide them, though a stem or the stick may pass nearer.
    """
    faces, distance = nearest_faces(mesh, cloud.xyz)
    label, instance = mesh.label[faces], mesh.instance[faces]
    for filler, takes_from, adrift, reach in (
        (SOIL, (STICK, STEMWORK, OTHER), 2.5, 12),
        (OTHER, (STICK, STEMWORK), 4, 4),
    ):
        points, surface = np.flatnonzero((distance > adrift) & np.isin(label, takes_from)), mesh.label == filler
        if len(points) and surface.any():
            nearest, gap = nearest_faces(mesh.select(surface), cloud.xyz[points], 2.0)
            taken = gap < np.minimum(HIGHEST_MOUND, reach * distance[points])
            label[points[taken]], instance[points[taken]] = filler, mesh.instance[surface][nearest[taken]]
    return replace(cloud, label=label, instance=instance)


def _leaf_traits(stem: Axis, nodes: np.ndarray, leaves: Sequence[Organ]) -> Iterator[TrueTrait]:
    places, arc = stem.path[nodes], arc_lengths(stem.path)[nodes]
    upward = unit(point_at(stem.path, arc + STEM_CHORD / 2) - point_at(stem.path, arc - STEM_CHORD / 2))
    outward = unit(np.array([point_at(leaf.rachis.path, PETIOLE_CHORD) for leaf in leaves]) - places)
    bearing = np.degrees(np.arctan2(outward[:, 1], outward[:, 0]))
    for index, leaf in enumerate(leaves):
        rows = [
            ("leaf_angle", np.degrees(np.arccos(upward[index] @ outward[index])), "deg"),
            ("leaf_length", leaf.length, "mm"),
            ("leaf_area", leaf.mesh.face_areas()[leaf.mesh.label == OTHER].sum(), "mm2"),
        ]
        if index:
            rows.append(("phyllotactic_angle", (bearing[index] - bearing[index - 1]) % 360, "deg"))
        # The two seed leaves share a node, and so have no internode between them.
        if index and nodes[index] > nodes[index - 1]:
            rows.append(("internode_length", np.linalg.norm(places[index] - places[index - 1]), "mm"))
        yield from (TrueTrait("leaf", index + 1, name, float(value), units) for name, value, units in rows)
