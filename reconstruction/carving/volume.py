"""The voxel grid, and what a rig's geometry says of the space worth carving."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.world import nearest_to_rays
from phytoscan.reconstruction.views.lens_table import count_views, pixel_size

MAX_VOXELS = 10**11
MAX_SIDE = 2**15
MIN_DISTANCE = 25.0  # mm. No lens is nearer its plant, and no rig in metres is larger.
MANY_VIEWS = 20  # From so many on, a few views may be wrong about a voxel and the rest still place it well.

_QUORUM_CAP = 16  # Views that never agree by chance, if they are also half of all.
_VOXEL_PX = 1.7  # The least that a voxel spans in the pictures. Finer ones only trace the pixels' staircase.
_LATTICE = 25  # Points along each side of the space that is surveyed.


@dataclass(frozen=True)
class Grid:
    """`shape` voxels along x, y and z. Voxel i has its centre at `lower + (i + 0.5) * voxel`, in millimetres."""

    lower: tuple[float, float, float]
    voxel: float
    shape: tuple[int, int, int]

    @classmethod
    def from_bounds(cls, bounds: ArrayLike, voxel: float) -> "Grid":
        """The voxels whose centres lie within (x0, y0, z0, x1, y1, z1). An absurd grid is refused."""
        lower, upper = np.reshape(bounds, (2, 3)).astype(float).tolist()
        sides = [(high - low) / voxel for low, high in zip(lower, upper, strict=True)]
        size = " x ".join(f"{high - low:g}" for low, high in zip(lower, upper, strict=True))
        if max(sides) > MAX_SIDE or math.prod(sides) > MAX_VOXELS:
            raise InputError(
                f"a volume of {size} mm holds {math.prod(sides):.2g} voxels of {voxel:g} mm; the limit is "
                f"{MAX_VOXELS:.0e}, and {MAX_SIDE} along a side. Use a larger --voxel or smaller --bounds"
            )
        nx, ny, nz = (math.floor(side + 0.5) for side in sides)
        if min(nx, ny, nz) < 1:
            raise InputError(f"a volume of {size} mm holds no voxel of {voxel:g} mm. Both are in millimetres")
        return cls((lower[0], lower[1], lower[2]), float(voxel), (nx, ny, nz))

    @property
    def bounds(self) -> np.ndarray:
        """(2, 3) lower and upper corner."""
        return np.array([self.lower, np.add(self.lower, np.multiply(self.shape, self.voxel))])

    @property
    def world_from_index(self) -> np.ndarray:
        """(4, 4) that takes a voxel's indices to its centre."""
        transform = np.diag([self.voxel, self.voxel, self.voxel, 1.0])
        transform[:3, 3] = np.add(self.lower, self.voxel / 2)
        return transform

    def centres(self, indices: np.ndarray) -> np.ndarray:
        """(N, 3) mm for (N, 3) voxel indices."""
        return (indices + 0.5) * self.voxel + self.lower


@dataclass(frozen=True, eq=False)
class SharedVolume:
    """Where the cameras look.

    `bounds` (2, 3) holds all the space that at least `quorum` cameras see; `most` is the most cameras that see any one
    place, and `pixel` the millimetres that a pixel spans there. The usual camera stands `distance` mm away.
    """

    bounds: np.ndarray
    quorum: int
    most: int
    pixel: float
    distance: float

    @property
    def voxel(self) -> float:
        """The finest of ... 0.5, 1, 2, 4 ... mm that the cameras resolve."""
        return 2.0 ** math.ceil(math.log2(_VOXEL_PX * self.pixel))

    def grid(self, voxel: float) -> Grid:
        """A grid over `bounds` with a corner at a multiple of `voxel`, so that other plants' voxels line up."""
        return Grid.from_bounds(
            [np.floor(self.bounds[0] / voxel) * voxel, np.ceil(self.bounds[1] / voxel) * voxel], voxel
        )


def quorum_of(views: int) -> int:
    """How many of `views` must see a place for their agreement to show that something is there."""
    two_thirds, half = math.ceil(2 * views / 3), math.ceil(views / 2)
    return min(views, max(3, min(two_thirds, _QUORUM_CAP), half))


def _meeting_point(cameras: Sequence[Camera]) -> np.ndarray:
    """(3,) the point nearest to the rays through the middle of each frame."""
    middles = [np.linalg.solve(camera.matrix, [*np.divide(camera.size, 2), 1]) for camera in cameras]
    axes = np.array(
        [m @ c.camera_from_world[:3, :3] / np.linalg.norm(m) for c, m in zip(cameras, middles, strict=True)]
    )
    return nearest_to_rays(np.array([camera.centre for camera in cameras]), axes)


def find_shared_volume(cameras: Sequence[Camera]) -> SharedVolume:
    """Survey the space between the cameras. A rig whose cameras share no view, or that is in metres, is refused."""
    return _survey(tuple(cameras))


@lru_cache(8)
def _survey(cameras: tuple[Camera, ...]) -> SharedVolume:
    if len(cameras) < 2:
        raise InputError(f"carving needs at least 2 views, and there are {len(cameras)}")
    middle = _meeting_point(cameras)
    distance = float(np.median([np.linalg.norm(camera.centre - middle) for camera in cameras]))
    if 1e-6 < distance < MIN_DISTANCE:
        raise InputError(
            f"the cameras stand {distance:.3g} mm from the plant, so the result would be empty. "
            "Their poses are probably in metres: import them with --units m"
        )
    lattice = np.indices((_LATTICE,) * 3).reshape(3, -1) / (_LATTICE - 1)
    bounds = np.array([middle - distance, middle + distance])
    # Each pass looks more closely at what the one before found.
    for _ in range(3):
        size = bounds[1] - bounds[0]
        points = lattice * size[:, None] + bounds[0][:, None]
        counts = count_views(cameras, points.T)
        most = int(counts.max())
        if most < 2 or distance < MIN_DISTANCE:
            raise InputError(
                "the cameras have no space in common, so the result would be empty. Their poses may be inverted: "
                "camera_from_world takes world points to a camera that looks along +z"
            )
        seen, margin = points[:, counts >= quorum_of(most)], 1.5 * size / (_LATTICE - 1)
        bounds = np.array([seen.min(axis=1) - margin, seen.max(axis=1) + margin])
    bounds.flags.writeable = False
    pixel = float(np.median([pixel_size(camera, middle) for camera in cameras]))
    return SharedVolume(bounds, quorum_of(most), most, pixel, distance)


def clip_rays(origins: np.ndarray, directions: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distances (N,) at which rays (N, 3) enter and leave a (2, 3) box. One that misses leaves first."""
    crossings = (bounds[:, None] - origins) / np.where(directions == 0, 1e-30, directions)
    entering, leaving = np.minimum(*crossings).T, np.maximum(*crossings).T
    return np.maximum(reduce(np.maximum, entering), 0), reduce(np.minimum, leaving)
