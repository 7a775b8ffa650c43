"""What a user should know about a carved plant: coverage, flags, and the sentences that explain them."""

from collections.abc import Iterator, Sequence

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.reconstruction.carving.repair.robust_carve import Carving
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume, quorum_of
from phytoscan.reconstruction.views.lens_table import count_views
from phytoscan.reconstruction.views.visibility import DepthMap

Finding = tuple[str | None, str]

_POT_SHARE = 0.15  # Of the height that the cameras see: the bottom, where the pot always leaves the frames.
_POOR_COVERAGE = 0.6


def coverage(camera: Camera, mask: np.ndarray, drawn: DepthMap) -> float:
    """The share of a silhouette that the cloud covers. It is 0 for a blank one."""
    covered = drawn.covered(camera)
    rows, columns = (
        np.minimum((np.arange(cells) + 0.5) * drawn.cell, side - 1).astype(int)
        for cells, side in zip(covered.shape, camera.shape, strict=True)
    )
    plant = mask.take(rows, axis=0).take(columns, axis=1)
    return round(int(np.count_nonzero(plant & covered)) / max(int(np.count_nonzero(plant)), 1), 4)


def _pot_height(cameras: Sequence[Camera], middle: np.ndarray) -> float:
    reach = max(np.linalg.norm(camera.centre - middle) for camera in cameras)
    axis = middle + np.linspace(-reach, reach, 401)[:, None] * [0, 0, 1]
    counts = count_views(cameras, axis)
    heights = axis[counts >= quorum_of(counts.max()), 2]
    return float(heights[0] + _POT_SHARE * np.ptp(heights))


def _clipping(cameras: Sequence[Camera], grid: Grid, xyz: np.ndarray, normals: np.ndarray) -> Iterator[Finding]:
    stride = len(xyz) // 20_000 + 1
    beyond = xyz[::stride] + 1.5 * grid.voxel * normals[::stride]
    beyond = beyond[beyond[:, 2] > _pot_height(cameras, beyond.mean(axis=0, dtype=float))]
    framed = np.array([count_views([camera], beyond).sum() for camera in cameras])
    # A view of some detail, or of something else, is not one that the plant has outgrown.
    cut = (framed < len(beyond)) & (framed >= np.median(framed) / 5)
    if names := [cameras[view].name for view in np.flatnonzero(cut).tolist()]:
        which = ", ".join(names) if len(names) <= 4 else f"{len(names)} views"
        yield "clipped", f"The plant leaves the frame of {which}, so parts of it may be missing or coarse."
    lower, upper = grid.bounds + np.array([[-0.5], [0.5]]) * grid.voxel
    if (beyond[:, :2] < lower[:2]).any() or (beyond > upper).any():
        yield "clipped", "The plant reaches the side or the top of the volume, which cuts it off."


def _why_empty(cameras: Sequence[Camera], masks: Sequence[np.ndarray], grid: Grid) -> str:
    try:
        shared = find_shared_volume(cameras)
    except InputError as error:
        return str(error)
    blank = [camera.name for camera, mask in zip(cameras, masks, strict=True) if not mask.any()]
    if np.median([np.count_nonzero(mask) / mask.size for mask in masks]) < 1e-4:
        return "the pictures show no plant"
    if blank:
        return f"the silhouette of {', '.join(blank)} is blank"
    overlap = np.minimum(grid.bounds[1], shared.bounds[1]) - np.maximum(grid.bounds[0], shared.bounds[0])
    if (overlap < 0.1 * np.ptp(shared.bounds, axis=0)).any():
        seen = " ".join(f"{value:.0f}" for value in shared.bounds.ravel())
        return f"the volume misses most of what the cameras see, which is {seen}. Bounds are in millimetres"
    return (
        "the silhouettes do not meet in the volume. The booth may be empty, the plant thinner than a voxel, "
        "or the calibration from another rig or in metres"
    )


def _poses(carving: Carving) -> Iterator[Finding]:
    shifts = carving.shift_px
    usual = float(np.median(list(shifts.values())))
    bumped = [view for view, shift in shifts.items() if shift > max(3.0, 4 * usual)]
    for view in bumped:
        name = carving.cameras[view].name
        yield f"moved:{name}", f"{name} was {shifts[view]:.1f} pixels off its calibration. Its pose was corrected."
    if not bumped:
        yield (
            "moved",
            f"Poses were corrected by up to {max(shifts.values()):.1f} pixels: the plant or the cameras moved.",
        )


def findings(
    carving: Carving, masks: Sequence[np.ndarray], xyz: np.ndarray, normals: np.ndarray, coverages: Sequence[float]
) -> Iterator[Finding]:
    """Pairs of a flag, or None where nothing is wrong, and a sentence."""
    used = [view for view in range(len(masks)) if view not in carving.left_out]
    cameras, grid = [carving.cameras[view] for view in used], carving.hull.grid
    for view, reason in sorted(carving.left_out.items()):
        name = carving.cameras[view].name
        yield f"left_out:{name}", f"View {name} was left out: {reason}."
    if not len(xyz):
        yield "empty", f"The cloud is empty: {_why_empty(cameras, [masks[view] for view in used], grid)}."
        return
    yield from _clipping(cameras, grid, xyz, normals)
    if carving.shift_px:
        yield from _poses(carving)
    if carving.recovered:
        yield None, f"{carving.recovered:,} voxels of thin parts were recovered."
    if (usual := np.median([coverages[view] for view in used])) < _POOR_COVERAGE:
        yield (
            "poor_fit",
            f"The cloud covers only {usual:.0%} of the silhouettes. Check the calibration, bounds and backdrop.",
        )
