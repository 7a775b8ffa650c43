"""What a user should know about a carved plant: coverage, flags, and the sentences that explain them."""

from collections.abc import Iterator, Sequence

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.reconstruction.carving.clipping import Clipping
from phytoscan.reconstruction.carving.repair.robust_carve import Carving
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume
from phytoscan.reconstruction.views.visibility import DepthMap

# A flag, or None where nothing is wrong, and a sentence.
Finding = tuple[str | None, str]

FEWEST_VIEWS = 8

_LEAST_SPREAD = 0.15  # The mean squared sine of the views' angles from one line. An arc of 80 degrees gives this.
_NEAREST_MM = 200.0  # Few cameras stand nearer to a plant, and a booth in centimetres reads 100 to 200.
_POOR_COVERAGE = 0.6  # Of the usual silhouette. Seams and parts outside the volume cost less.
_BLANK_SHARE = 1e-4  # Of the frame: noise.
_BUMP_PX = 3.0  # A camera that was corrected by less, or by under four times the usual, did not move alone.
_LEAST_OVERLAP = 0.1  # Of what the cameras see, along any axis. Bounds that hold less are a mistake.


def coverage(camera: Camera, mask: np.ndarray, drawn: DepthMap) -> float:
    """The share of a silhouette that the cloud covers. It is 0 for a blank one."""
    covered = drawn.covered(camera)
    rows, columns = (
        np.minimum((np.arange(cells) + 0.5) * drawn.cell, side - 1).astype(int)
        for cells, side in zip(covered.shape, camera.shape, strict=True)
    )
    plant = mask.take(rows, axis=0).take(columns, axis=1)
    return round(int(np.count_nonzero(plant & covered)) / max(int(np.count_nonzero(plant)), 1), 4)


def clipping_findings(clipping: Clipping, stick: bool) -> Iterator[Finding]:
    """What to say of clipped points, which may all lie on a `stick`."""
    if stick:
        yield None, "Only the top of a stick leaves the pictures or the volume."
        return
    if names := clipping.frames:
        which = ", ".join(names) if len(names) <= 4 else f"{len(names)} views"
        yield "clipped", f"The plant leaves the frame of {which}, so parts of it may be missing or coarse."
    if clipping.volume:
        yield "clipped", "The plant reaches the side or the top of the volume, which cuts it off."


def rig_findings(cameras: Sequence[Camera], sure_of_units: bool) -> Iterator[Finding]:
    """What is wrong with the views that were used, whatever they show."""
    axes = np.array([camera.camera_from_world[2, :3] for camera in cameras])
    if len(cameras) < FEWEST_VIEWS:
        harm = "leaves come out thick, with phantoms between them"
        yield "few_views", f"Only {len(cameras)} views were carved. With under {FEWEST_VIEWS}, {harm}."
    elif 1 - np.linalg.eigvalsh(axes.T @ axes / len(axes))[-1] < _LEAST_SPREAD:
        yield "few_views", "The views all look along nearly one line, so the plant comes out stretched along it."
    if not sure_of_units and (distance := find_shared_volume(cameras).distance) < _NEAREST_MM:
        advice = "Their poses are probably in centimetres: import them with --units cm, or else with --units mm"
        yield "wrong_units", f"The cameras stand only {distance:.0f} mm from the plant. {advice}."


def _why_empty(cameras: Sequence[Camera], masks: Sequence[np.ndarray], grid: Grid) -> str:
    try:
        shared = find_shared_volume(cameras)
    except InputError as error:
        return str(error)
    blank = [camera.name for camera, mask in zip(cameras, masks, strict=True) if not mask.any()]
    if np.median([np.count_nonzero(mask) / mask.size for mask in masks]) < _BLANK_SHARE:
        return "the pictures show no plant"
    if blank:
        return f"the silhouette of {', '.join(blank)} is blank"
    overlap = np.minimum(grid.bounds[1], shared.bounds[1]) - np.maximum(grid.bounds[0], shared.bounds[0])
    if (overlap < _LEAST_OVERLAP * np.ptp(shared.bounds, axis=0)).any():
        seen = " ".join(f"{value:.0f}" for value in shared.bounds.ravel())
        return f"the volume misses most of what the cameras see, which is {seen}. Bounds are in millimetres"
    return (
        "the silhouettes do not meet in the volume. The booth may be empty, the plant thinner than a voxel, "
        "or the calibration from another rig or in metres"
    )


def _poses(carving: Carving) -> Iterator[Finding]:
    shifts = carving.shift_px
    usual = float(np.median(list(shifts.values())))
    bumped = [view for view, shift in shifts.items() if shift > max(_BUMP_PX, 4 * usual)]
    for view in bumped:
        name = carving.cameras[view].name
        yield f"moved:{name}", f"{name} was {shifts[view]:.1f} pixels off its calibration. Its pose was corrected."
    if not bumped:
        yield (
            "moved",
            f"Poses were corrected by up to {max(shifts.values()):.1f} pixels: the plant or the cameras moved.",
        )


def carving_findings(carving: Carving, coverages: Sequence[float]) -> Iterator[Finding]:
    """What was mended on the way to a hull, and how well it fits."""
    if carving.shift_px:
        yield from _poses(carving)
    if carving.recovered:
        yield None, f"{carving.recovered:,} voxels of thin parts were recovered."
    if (usual := np.median([coverages[view] for view in carving.used])) < _POOR_COVERAGE:
        yield (
            "poor_fit",
            f"The cloud covers only {usual:.0%} of the silhouettes. Check the calibration, bounds and backdrop.",
        )


def view_findings(carving: Carving) -> Iterator[Finding]:
    """The views that were left out, and why the hull is empty if it is."""
    for view, reason in sorted(carving.left_out.items()):
        name = carving.cameras[view].name
        yield f"left_out:{name}", f"View {name} was left out: {reason}."
    if not carving.hull.count:
        masks = [carving.masks[view] for view in carving.used]
        yield "empty", f"The cloud is empty: {_why_empty(carving.used_cameras, masks, carving.hull.grid)}."
