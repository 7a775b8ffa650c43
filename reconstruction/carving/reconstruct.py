"""From calibrated pictures of a plant to a cloud."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud, Reconstruction
from phytoscan.core.formats.images import as_rgb8, to_eight_bits
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving import flags
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.clipping import find_clipping, is_bare_stick
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.repair.robust_carve import Carving, carve_robustly
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.reconstruction.carving.silhouettes.borders import Window, find_windows
from phytoscan.reconstruction.carving.silhouettes.clutter import Clutter
from phytoscan.reconstruction.carving.silhouettes.single import Frames, check_frames, find_silhouettes
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume
from phytoscan.reconstruction.soil import carve_for_pot, find_soil
from phytoscan.reconstruction.views.visibility import sample_views

MAX_CLOUD_BYTES = 6 * 10**9

_LEAST_DROP = 0.05  # Of the cameras' distance: three degrees.
_POINT_BYTES, _VIEW_BYTES = 27, 4  # A point's position, normal and colour; and its colour and visibility in a view.


@dataclass(frozen=True, eq=False)
class BoothReconstruction(Reconstruction):
    """A carved cloud and its summary, the solid `hull` whose boundary the cloud is, and each view's silhouette."""

    hull: Hull
    silhouettes: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class _Views:
    """Cameras and their 8-bit frames, each cut down to its `windows` entry."""

    cameras: list[Camera]
    images: list[np.ndarray | None]
    masks: list[np.ndarray | None]
    backgrounds: list[np.ndarray | None]
    windows: list[Window]

    @classmethod
    def of(
        cls, cameras: Sequence[Camera], images: Frames | None, masks: Frames | None, backgrounds: Frames | None
    ) -> "_Views":
        photographs, empties = to_eight_bits(
            check_frames(cameras, images, "image"), check_frames(cameras, backgrounds, "empty-booth picture")
        )
        windows = find_windows(photographs)

        def cropped(frames: Frames) -> list[np.ndarray | None]:
            return [window.crop(frame) for window, frame in zip(windows, frames, strict=True)]

        inner = [window.camera(camera) for window, camera in zip(windows, cameras, strict=True)]
        return cls(
            inner, cropped(photographs), cropped(check_frames(cameras, masks, "mask")), cropped(empties), windows
        )

    def bare_photographs(self) -> list[np.ndarray] | None:
        """The RGB photographs, if they are all that any view has."""
        if any(frame is not None for frame in (*self.masks, *self.backgrounds)):
            return None
        return [as_rgb8(image) for image in self.images if image is not None]


def choose_grid(cameras: Sequence[Camera], settings: BoothSettings, floor: float | None = None) -> Grid:
    """The grid that the settings ask for, with what they leave out derived from the rig. It starts at any `floor`."""
    if settings.bounds is not None:
        return Grid.from_bounds(settings.bounds, settings.voxel or find_shared_volume(cameras).voxel)
    shared = find_shared_volume(cameras)
    # A table that is level with the cameras leaves nothing to cut, and is more likely a guess from a board on a pole.
    below_cameras = np.median([camera.centre[2] for camera in cameras]) - _LEAST_DROP * shared.distance
    if floor is not None and shared.bounds[0, 2] < floor < min(shared.bounds[1, 2], below_cameras):
        shared = replace(shared, bounds=np.maximum(shared.bounds, [-np.inf, -np.inf, floor]))
    return shared.grid(settings.voxel or shared.voxel)


def reconstruct_booth(
    cameras: Sequence[Camera],
    images: Frames | None = None,
    masks: Frames | None = None,
    settings: BoothSettings | None = None,
    backgrounds: Frames | None = None,
    gains: Mapping[str, Sequence[float]] | None = None,
    *,
    floor: float | None = None,
    sure_of_units: bool = False,
) -> BoothReconstruction:
    """Carve one plant and colour its surface.

        cloud = reconstruct_booth(calibration.cameras, images).cloud

    `images`, `masks` and empty-booth `backgrounds` each hold one entry a camera, None where that frame is missing.
    Every view needs an image or a mask, and a mask is used in place of the image's own silhouette. `gains` are RGB
    factors by camera name. `floor` is the z of a table or mat under the pot. Unless `sure_of_units`, cameras that stand
    very close are taken to be in centimetres, and flagged. With no plant the cloud has no points, and the summary's
    flags hold `empty`.
    """
    settings, watch = settings or BoothSettings(), Stopwatch()
    with watch("silhouettes"):
        views = _Views.of(cameras, images, masks, backgrounds)
    grid = choose_grid(views.cameras, settings, floor)
    if floor is not None and abs(grid.lower[2] - floor) > grid.voxel:
        floor = None  # It is out of sight, or the bounds leave it out.
    carving = _carve(views, grid, settings, floor, watch)
    with watch("surface"):
        xyz, normals = surface_points(carving.hull, MAX_CLOUD_BYTES // (_POINT_BYTES + _VIEW_BYTES * len(cameras)))
    with watch("colour"):
        factors = [(gains or {}).get(camera.name) for camera in cameras]
        seen = sample_views(
            xyz, normals, carving.cameras, views.images, grid.voxel, factors, list(carving.left_out), carving.masks
        )
    with watch("soil"):
        cut_down = settings.strict and len(xyz) > 0
        pot = carve_for_pot(carving.cameras, carving.masks, grid) if cut_down else carving.hull
        soil = find_soil(carving.used_cameras, [views.images[view] for view in carving.used], pot)
    cloud = Cloud(xyz, normals, seen.colour, seen.view_colours, seen.visible)
    names = [camera.name for camera in cameras]
    colourless = [name for name, image in zip(names, views.images, strict=True) if image is None]
    with watch("check"):
        pictured = zip(carving.cameras, carving.masks, seen.depth_maps, strict=True)
        coverages = parallel_map(lambda view: flags.coverage(*view), pictured)
        found = list(flags.view_findings(carving))
        if len(cloud):
            cloud, clipped = _mark_clipping(cloud, carving, settings.strict, coloured=colourless != names)
            found += [*flags.rig_findings(carving.used_cameras, sure_of_units), *clipped]
            found += flags.carving_findings(carving, coverages)
    if colourless:
        which = "any view" if colourless == names else ", ".join(colourless)
        found.append((None, f"There is no photograph of {which}: a mask carves but gives no colour."))

    meta = {"rig": "booth", "voxel": grid.voxel, "flags": list(dict.fromkeys(flag for flag, _ in found if flag))}
    level = {} if soil is None else {"soil": round(soil, 1)}
    poses = [used.camera_from_world for used in carving.cameras]
    summary = {
        "rig": "booth",
        "settings": {**asdict(settings), "voxel": grid.voxel, "bounds": np.ravel(grid.bounds).tolist()},
        "voxels": carving.hull.count,
        "points": len(cloud),
        **level,
        "flags": meta["flags"],
        "notes": [note for _, note in found],
        "coverage": dict(zip(names, coverages, strict=True)),
        "no_colour": colourless,
        "recovered_voxels": carving.recovered,
        "pose_shift_px": {names[view]: round(shift, 2) for view, shift in carving.shift_px.items()},
        "seconds": watch.seconds,
        "cameras": [
            {**c.to_dict(), "camera_from_world": pose.tolist()} for c, pose in zip(cameras, poses, strict=True)
        ],
    }
    silhouettes = [window.pad(mask) for window, mask in zip(views.windows, carving.masks, strict=True)]
    return BoothReconstruction(replace(cloud, meta=meta | level), summary, carving.hull, silhouettes)


def _carve(views: _Views, grid: Grid, settings: BoothSettings, floor: float | None, watch: Stopwatch) -> Carving:
    """Find the silhouettes and carve them. Where each picture alone cannot give them, the views do so together."""
    cameras = views.cameras
    with watch("silhouettes"):
        silhouettes = find_silhouettes(cameras, views.images, views.masks, views.backgrounds, settings.thresholds)
        learn = None
        if not settings.thresholds and (photographs := views.bare_photographs()):
            clutter = Clutter(cameras, photographs, silhouettes, grid, on_table=floor is not None)
            if clutter.survives_carving():
                silhouettes = clutter.learn_silhouettes() or silhouettes
            else:
                learn = clutter.learn_silhouettes
    with watch("carve"):
        if settings.strict:
            return Carving(carve(cameras, silhouettes, grid), cameras, silhouettes)
        return carve_robustly(cameras, silhouettes, grid, settings.refine, learn)


def _mark_clipping(cloud: Cloud, carving: Carving, strict: bool, coloured: bool) -> tuple[Cloud, list[flags.Finding]]:
    """The cloud with the scalar `clipped` if any point is, and what to say of that."""
    assert cloud.normals is not None and cloud.colour is not None
    cameras = carving.used_cameras
    quorum = len(cameras) if strict else find_shared_volume(cameras).quorum
    clipping = find_clipping(cameras, carving.hull.grid, cloud.xyz, cloud.normals, quorum)
    if clipping is None:
        return cloud, []
    stick = coloured and is_bare_stick(cloud.xyz, cloud.colour, clipping.level > 0)
    return replace(cloud, scalars={"clipped": clipping.level}), list(flags.clipping_findings(clipping, stick))
