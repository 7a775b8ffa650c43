"""One mesh of a plant's blades and stalks, with every vertex labelled by its organ."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import FOLIAGE, SHOOT, STEMWORK
from phytoscan.core.geometry import unit
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.surfaces.blades import Blade

_SIDES = 10


class OrganMesh(NamedTuple):
    """`vertices`, a cloud with `label`, `instance`, `blade` and `colour`, and triangles `faces` (F, 3) among them.

    No triangle joins two organs. Triangles run counter-clockwise seen from above a blade or from outside a stalk.
    """

    vertices: Cloud
    faces: np.ndarray


def organ_mesh(blades: Mapping[int, Blade], ranks: Mapping[int, int], skeleton: Skeleton | None = None) -> OrganMesh:
    """Sheets of `blades`, each in the leaf that `ranks` gives for its number, and tubes along the `skeleton`."""
    parts = [(one.vertices, one.faces, (FOLIAGE, ranks.get(number, 0), number)) for number, one in blades.items()]
    if skeleton is not None:
        for run in _stalks(skeleton):
            radii = skeleton.radii[run]
            if skeleton.parents[run[0]] >= 0 or skeleton.orders[run[0]] != skeleton.orders[run[1]]:
                radii[0] = radii[1]  # A branch starts on the axis of something thicker.
            parts.append((*tube(skeleton.points[run], radii), (STEMWORK, skeleton.leaves[run[-1]], 0)))
    sizes = [len(vertices) for vertices, _, _ in parts]
    label, instance, blade = np.repeat(np.array([organ for *_, organ in parts], int).reshape(-1, 3), sizes, axis=0).T
    xyz = np.vstack([np.empty((0, 3)), *(vertices for vertices, _, _ in parts)])
    firsts = np.cumsum([0, *sizes])
    faces = np.vstack([np.empty((0, 3), int), *(part[1] + first for part, first in zip(parts, firsts, strict=False))])
    colour, meta = np.array(SHOOT.colours)[label], {"classes": list(SHOOT.classes)}
    cloud = Cloud(xyz, colour=colour, label=label, instance=instance, blade=blade, meta=meta)
    return OrganMesh(cloud, faces.astype(np.int32))


def _stalks(skeleton: Skeleton) -> list[list[int]]:
    """The skeleton's unbranched runs of one order and one leaf. Each starts at the point that it grows from."""
    runs: list[list[int]] = []
    ending_at: dict[int, list[int]] = {}
    organs = list(zip(skeleton.orders.tolist(), skeleton.leaves.tolist(), strict=True))
    for point, parent in enumerate(skeleton.parents.tolist()):
        if parent < 0 or np.array_equal(skeleton.points[point], skeleton.points[parent]):
            continue
        if parent in ending_at and organs[parent] == organs[point]:
            run = ending_at.pop(parent)
        else:
            runs.append(run := [parent])
        run.append(point)
        ending_at[point] = run
    return runs


def tube(path: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertices (V, 3) and triangles (F, 3) of a closed tube along `path` (M, 3), as wide on average as its `radii`."""
    tangents = unit(np.gradient(path, axis=0))
    across, carried = np.empty_like(tangents), np.eye(3)[np.abs(tangents[0]).argmin()]
    for i, tangent in enumerate(tangents):
        carried = carried - tangent * (carried @ tangent)
        carried = across[i] = carried / (np.sqrt(carried @ carried) + 1e-12)
    turn = np.linspace(0, 2 * np.pi, _SIDES, endpoint=False)[:, None]
    spokes = np.cos(turn) * across[:, None] + np.sin(turn) * np.cross(tangents, across)[:, None]
    rings = path[:, None] + (radii / np.sinc(1 / _SIDES))[:, None, None] * spokes
    index = np.arange(len(path) * _SIDES).reshape(-1, _SIDES)
    after, ends = np.roll(index, -1, axis=1), np.full(_SIDES, index.size)
    walls = np.stack([index[:-1], after[:-1], after[1:], index[:-1], after[1:], index[1:]], axis=-1).reshape(-1, 3)
    caps = [np.column_stack([ends, after[0], index[0]]), np.column_stack([ends + 1, index[-1], after[-1]])]
    return np.vstack([rings.reshape(-1, 3), path[[0, -1]]]), np.vstack([walls, *caps])
