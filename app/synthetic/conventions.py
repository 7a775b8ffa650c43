"""Where people who label real scans draw the line between organs, applied to a simulated plant before it is scanned."""

from dataclasses import replace

import numpy as np

from phytoscan.core.crops import STEMWORK
from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.simulation.mesh import Mesh, sample_surface
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.curves import arc_lengths, point_at

WHORL_WALL = (0.6, 1.5)  # Stem radii from the axis, between which rolled blades look like more stem.
SECTORS, CLOSED_SECTORS = 12, 8  # Blades close round the axis where they fill this many of the sectors about it.
WHORL_SHARE = 0.3  # Of that tube's height, which people take for stem. Set on the real tuning plants.
CLASPING = 1.2  # Stem radii from the axis, within which a blade lies on the stem.
FOLDED_LEAF = 16.0  # Stem radii across. The leaflets of a smaller leaf have not parted.


def with_rolled_blades_as_stem(mesh: Mesh, stem: Axis, rng: np.random.Generator) -> Mesh:
    """A grass whose stem takes in what clasps it, and part of the tube of blades above its last collar."""
    top, radius, upward = stem.path[-1], stem.radius[-1], unit(stem.path[-1] - stem.path[-6])
    across = unit(np.cross(upward, [1, 0, 0]))
    axes = np.array([across, np.cross(upward, across), upward]) / radius
    centres = mesh.vertices[mesh.faces].mean(axis=1)
    x, y, z = axes @ (centres - top).T
    near = (mesh.blade > 0) & (mesh.instance > 0) & (np.hypot(x, y) < WHORL_WALL[1]) & (z > 0)
    wall = (sample_surface(mesh.select(near), radius / 4, rng).xyz - top) @ axes.T if near.any() else np.zeros((0, 3))
    wall = wall[(np.hypot(*wall[:, :2].T) > WHORL_WALL[0]) & (wall[:, 2] > 0)]
    filled = np.zeros((int(wall[:, 2].max(initial=0)) + 2, SECTORS), bool)  # A row for each radius of height.
    sector = np.floor(np.arctan2(*wall[:, :2].T) / (2 * np.pi) * SECTORS)
    filled[wall[:, 2].astype(int), sector.astype(int)] = True
    # The lowest row is passed over, since the blades start at slightly different heights.
    mouth = 1 + np.argmax(filled[1:].sum(axis=1) < CLOSED_SECTORS)
    line = point_at(stem.path, np.linspace(0, arc_lengths(stem.path)[-1], 10 * len(stem.path)))
    distance, place = search_tree(line).query(centres)
    clasping = (mesh.blade > 0) & (distance < CLASPING * stem.radius[place // 10])
    rolled = clasping | near & (z < WHORL_SHARE * mouth)
    return replace(mesh, label=np.where(rolled, STEMWORK, mesh.label), blade=np.where(rolled, 0, mesh.blade))


def with_folded_leaves_whole(mesh: Mesh, stem: Axis) -> Mesh:
    """A broadleaf plant on which a very young compound leaf is one blade."""
    blade = mesh.blade.copy()
    for rank in np.unique(mesh.instance[mesh.instance > 0]):
        own = (mesh.instance == rank) & (blade > 0)
        if own.any():
            size = np.linalg.norm(np.ptp(mesh.vertices[mesh.faces[own, 0]], axis=0))
            if size < FOLDED_LEAF * np.median(stem.radius):
                blade[own] = blade[own].min()
    return replace(mesh, blade=blade)
