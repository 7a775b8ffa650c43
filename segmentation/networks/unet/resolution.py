"""How fine the finest voxels of a cloud are."""

from typing import Literal, NamedTuple

import numpy as np

from phytoscan.segmentation.model import plant_size
from phytoscan.segmentation.networks.unet.voxels import Voxels, locate, voxelise

VoxelRule = float | Literal["auto"]

USUAL_ACROSS = 128  # Voxels across a plant. The network is told how far a cloud departs from this.
# A fixed voxel.
PER_SPACING = 1.6  # A voxel this many point spacings wide leaves a surface without holes.
# A voxel that follows the cloud.
MOST_ACROSS = 350  # Voxels across a plant: 2 mm on a tomato that fills the booth, which parts its petiolules.
FINEST_USEFUL, LEAST_ACROSS = 1.0, 160  # Finer voxels than this many mm only help a plant with fewer than that across.
VOXELS_PER_POINT = 0.75  # Finer voxels would have no neighbours, and coarser ones would lose detail.
ORGAN_VOXELS = 10_000  # About as many as a training sample has. The network seldom saw a larger plant whole.
LEAST_COARSENING = 1.3  # Less than this is not worth a second grid.
STRAY_SHARE = 0.001  # Of the points at either end of an axis, which do not count towards the plant's size.


class Resolution(NamedTuple):
    """The voxel is the larger of `for_size` and `for_spacing`, in mm. `reference` is the network's usual voxel."""

    for_size: float
    for_spacing: float
    reference: float
    size: float | None = None  # The plant's, in mm, if the network is told where on the plant each voxel lies.

    @property
    def cell(self) -> float:
        return max(self.for_size, self.for_spacing)

    def voxelise(self, xyz: np.ndarray, colour: np.ndarray | None, turn: np.ndarray, levels: int) -> Voxels:
        """The pyramid of points (N, 3) in mm, after the (3, 3) `turn`."""
        cell = self.cell
        return voxelise(xyz, colour, turn / cell, levels, self.reference / cell, self.size and self.size / cell)

    def filled(self, xyz: np.ndarray) -> int:
        """How many voxels the points (N, 3) fill."""
        return 1 + int(np.count_nonzero(np.diff(np.sort(locate(xyz, np.eye(3) / self.cell)[0]))))

    def for_organs(self, voxels: int) -> "Resolution":
        """For a cloud that fills this many `voxels`: coarser, if that is what it takes to see its organs whole."""
        if self.size is None:
            return self
        cell = min(self.cell * (voxels / ORGAN_VOXELS) ** 0.5, self.size / LEAST_ACROSS)
        return self._replace(for_size=cell) if cell > LEAST_COARSENING * self.cell else self

    def thinned(self, kept: float) -> "Resolution":
        """For the same cloud with only this share of its points."""
        return self._replace(for_spacing=self.for_spacing / kept**0.5)


def choose_resolution(xyz: np.ndarray, rule: VoxelRule) -> Resolution:
    """For finite points (N, 3) in mm. A number is the largest voxel; `auto` follows the cloud's size and spacing."""
    size = plant_size(xyz)
    if rule != "auto":
        return Resolution(fixed_voxel(xyz, rule, size), 0.0, rule)
    low, high = np.quantile(np.ascontiguousarray(xyz.T), [STRAY_SHARE, 1 - STRAY_SHARE], axis=1, method="nearest")
    size = float((high - low.astype(float)).max()) or size
    for_size = max(size / MOST_ACROSS, min(FINEST_USEFUL, size / LEAST_ACROSS))
    return Resolution(for_size, _cell_for_spacing(xyz, for_size), size / USUAL_ACROSS, size)


def _cell_for_spacing(xyz: np.ndarray, about: float) -> float:
    """The voxel, in mm, at which the distinct points fill `VOXELS_PER_POINT` as many voxels."""
    octaves = np.arange(-4, 6)
    keys = np.sort(locate(xyz, np.eye(3) / (about * 2.0 ** octaves[0]))[0])
    changed = keys[1:] ^ keys[:-1]
    filled = np.array([1 + np.count_nonzero(changed >> 3 * step) for step in range(len(octaves))])
    return about * 2 ** float(np.interp(-np.log(VOXELS_PER_POINT), -np.log(filled / filled[0]), octaves))


def point_spacing(xyz: np.ndarray, cell: float) -> float:
    """About how far apart the points (N, 3) of a surface lie, in mm, judged in voxels of `cell` mm or twice that."""
    keys = np.sort(locate(xyz, np.eye(3) / cell)[0])
    filled, coarser = (1 + np.count_nonzero(np.diff(keys >> shift)) for shift in (0, 3))
    # A surface meets about 1.3 voxels for each voxel face of its area. Sparse points miss some of the finer ones.
    return cell * float(np.sqrt((filled if 4 * filled < len(keys) else 4 * coarser) / len(keys) / 1.3))


def fixed_voxel(xyz: np.ndarray, largest: float, size: float) -> float:
    """The finest voxel for a plant `size` mm across: `largest`, or less for a small plant that is finely scanned."""
    if size / USUAL_ACROSS >= largest:
        return largest
    return float(np.clip(max(size / USUAL_ACROSS, PER_SPACING * point_spacing(xyz, largest)), largest / 8, largest))
