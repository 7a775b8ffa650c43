"""From a booth's frames to a cloud."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud, Reconstruction
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.flags import coverage, findings
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.repair.robust_carve import Carving, carve_robustly
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.silhouettes import Frames, find_silhouettes
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume
from phytoscan.reconstruction.views.visibility import sample_views

MAX_CLOUD_BYTES = 6 * 10**9


@dataclass(frozen=True, eq=False)
class BoothReconstruction(Reconstruction):
    """A booth's cloud and summary, the solid `hull` whose boundary the cloud is, and each view's silhouette."""

    hull: Hull
    silhouettes: list[np.ndarray]


def choose_grid(cameras: Sequence[Camera], settings: BoothSettings) -> Grid:
    """The grid that the settings ask for, with what they leave out derived from the rig."""
    if settings.bounds is not None:
        return Grid.from_bounds(settings.bounds, settings.voxel or find_shared_volume(cameras).voxel)
    shared = find_shared_volume(cameras)
    return shared.grid(settings.voxel or shared.voxel)


def reconstruct_booth(
    cameras: Sequence[Camera],
    images: Frames | None = None,
    masks: Frames | None = None,
    settings: BoothSettings | None = None,
    backgrounds: Frames | None = None,
    gains: Mapping[str, Sequence[float]] | None = None,
) -> BoothReconstruction:
    """Carve one plant and colour its surface.

        cloud = reconstruct_booth(calibration.cameras, images).cloud

    `images`, `masks` and empty-booth `backgrounds` each hold one entry a camera, None where that frame is missing.
    Every view needs an image or a mask, and a mask is used in place of the image's own silhouette. `gains` are RGB
    factors by camera name. With no plant the cloud has no points, and the summary's flags hold `empty`.
    """
    settings, watch = settings or BoothSettings(), Stopwatch()
    grid = choose_grid(cameras, settings)
    with watch("silhouettes"):
        silhouettes = find_silhouettes(cameras, images, masks, backgrounds, settings.thresholds)
    with watch("carve"):
        if settings.strict:
            carving = Carving(carve(cameras, silhouettes, grid), list(cameras))
        else:
            carving = carve_robustly(cameras, silhouettes, grid, settings.refine)
    with watch("surface"):
        xyz, normals = surface_points(carving.hull, limit=MAX_CLOUD_BYTES // (27 + 4 * len(cameras)))
    with watch("colour"):
        factors = [(gains or {}).get(camera.name) for camera in cameras]
        seen = sample_views(
            xyz, normals, carving.cameras, images, grid.voxel, factors, list(carving.left_out), silhouettes
        )
    with watch("check"):
        coverages = parallel_map(lambda view: coverage(*view), zip(cameras, silhouettes, seen.depth_maps, strict=True))
        found = list(findings(carving, silhouettes, xyz, normals, coverages))

    names = [camera.name for camera in cameras]
    if colourless := [name for view, name in enumerate(names) if images is None or images[view] is None]:
        which = "any view" if colourless == names else ", ".join(colourless)
        found.append((None, f"There is no photograph of {which}: a mask carves but gives no colour."))
    flags = list(dict.fromkeys(flag for flag, _ in found if flag))
    summary = {
        "rig": "booth",
        "settings": {**asdict(settings), "voxel": grid.voxel, "bounds": np.ravel(grid.bounds).tolist()},
        "voxels": carving.hull.count,
        "points": len(xyz),
        "flags": flags,
        "notes": [note for _, note in found],
        "coverage": dict(zip(names, coverages, strict=True)),
        "no_colour": colourless,
        "recovered_voxels": carving.recovered,
        "pose_shift_px": {names[view]: round(shift, 2) for view, shift in carving.shift_px.items()},
        "seconds": watch.seconds,
        "cameras": [camera.to_dict() for camera in carving.cameras],
    }
    meta = {"rig": "booth", "voxel": grid.voxel, "flags": flags}
    return BoothReconstruction(
        Cloud(xyz, normals, seen.colour, seen.view_colours, seen.visible, meta=meta), summary, carving.hull, silhouettes
    )
