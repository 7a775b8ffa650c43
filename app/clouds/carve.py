"""Captures that are carved: from their frames on disk to a cloud."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from phytoscan.core.calibration import Calibration, background_path
from phytoscan.core.camera import Camera
from phytoscan.core.capture import Capture, Role
from phytoscan.core.cloud import Reconstruction
from phytoscan.core.formats.clouds.dispatch import write_mesh
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.images import as_rgb8, read_image, to_eight_bits
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.settings import BoothSettings

if TYPE_CHECKING:
    from phytoscan.reconstruction.carving.reconstruct import BoothReconstruction


@dataclass(frozen=True, eq=False)
class BoothFrames:
    """A capture's pictures in memory. Each list has one entry a view, None where that frame is missing."""

    cameras: list[Camera]
    images: list[np.ndarray | None]
    masks: list[np.ndarray | None]
    backgrounds: list[np.ndarray | None]

    def silhouettes(self, thresholds: Sequence[int] | None = None) -> list[np.ndarray]:
        """One (h, w) bool silhouette a view."""
        from phytoscan.reconstruction.carving.silhouettes.single import find_silhouettes

        return find_silhouettes(self.cameras, self.images, self.masks, self.backgrounds, thresholds)


def load_booth(
    capture: Capture, calibration: Calibration | None = None, calibration_file: PathLike | None = None
) -> BoothFrames:
    """Decode the frames of a capture that is carved. `calibration` replaces the capture's own.

    The empty-booth pictures kept beside `calibration_file` serve the views that have none.
    """
    views = capture.views(calibration)
    roles: tuple[Role, ...] = ("colour", "mask", "background")
    frames = [[capture.frame_of(view, role) for view in views] for role in roles]
    # One background may serve every stop of a table, and is decoded once.
    distinct = {frame.file: frame for of_role in frames for frame in of_role if frame}
    pixels = dict(zip(distinct, parallel_map(capture.load, distinct.values()), strict=True))
    images, masks, backgrounds = ([pixels[frame.file] if frame else None for frame in of_role] for of_role in frames)
    if calibration_file is not None:
        lacking = {view.source for view, own in zip(views, backgrounds, strict=True) if own is None}
        paths = {camera: background_path(calibration_file, camera) for camera in lacking}
        stored = {camera: read_image(path) for camera, path in paths.items() if path.is_file()}
        backgrounds = [stored.get(v.source) if own is None else own for v, own in zip(views, backgrounds, strict=True)]
    images, backgrounds = to_eight_bits(images, backgrounds)
    if mat := capture.devices.get("imported", {}).get("mat"):
        images = _without_print(images, [view.camera for view in capture.views()], mat)
    return BoothFrames([view.camera for view in views], images, masks, backgrounds)


def _without_print(images: list[np.ndarray | None], cameras: list[Camera], mat: str) -> list[np.ndarray | None]:
    """Photographs with blank paper in place of a mat's ink, which would be carved as plant."""
    from phytoscan.calibration.mat_print import paint_out_mat
    from phytoscan.calibration.targets.boards import parse_board

    board = parse_board(mat)

    def paint(image: np.ndarray | None, camera: Camera) -> np.ndarray | None:
        return None if image is None else paint_out_mat(as_rgb8(image), camera, board)

    return parallel_map(lambda view: paint(*view), zip(images, cameras, strict=True))


def carve_capture(
    capture: Capture,
    calibration: Calibration,
    settings: BoothSettings,
    calibration_file: PathLike | None = None,
    mesh: PathLike | None = None,
    on_view: Callable[[str, np.ndarray | None, np.ndarray], None] | None = None,
) -> Reconstruction:
    """Carve a capture's plant. The arguments are those of `reconstruct`."""
    watch, views = Stopwatch(), capture.views(calibration)
    imported = capture.devices.get("imported", {})
    # Masks hold no table, so nothing needs cutting from them, and a calibration may only have guessed its height.
    on_table = capture.rig_kind.has_table or "mat" in imported
    floor = 0.0 if on_table and len(capture.select("mask")) < len(views) else None
    if settings.bounds is None and calibration.bounds is not None:
        settings = replace(settings, bounds=tuple(np.ravel(calibration.bounds)))
    with watch("read"), ThreadPoolExecutor(1) as reader:
        # Decoding releases the GIL, so it runs while Numba loads.
        loading = reader.submit(load_booth, capture, calibration, calibration_file)
        from phytoscan.reconstruction.carving.reconstruct import choose_grid, reconstruct_booth

        choose_grid([view.camera for view in views], settings, floor)
        frames = loading.result()
    gains = {view.camera.name: view.gains for view in views if view.gains}
    sure = calibration.quality is not None or bool(imported.get("scale_given"))
    result = reconstruct_booth(
        frames.cameras,
        frames.images,
        frames.masks,
        settings,
        frames.backgrounds,
        gains,
        floor=floor,
        sure_of_units=sure,
    )
    if on_view:
        for camera, image, mask in zip(frames.cameras, frames.images, result.silhouettes, strict=True):
            on_view(camera.name, image, mask)
    if mesh is not None:
        with watch("mesh"):
            _write_hull(mesh, result)
    return Reconstruction(result.cloud, {**result.summary, "seconds": {**watch.seconds, **result.summary["seconds"]}})


def _write_hull(path: PathLike, result: "BoothReconstruction") -> None:
    from phytoscan.reconstruction.carving.mesh import hull_mesh

    vertices, faces, points = hull_mesh(result.hull)
    write_mesh(path, vertices, faces, None if result.cloud.colour is None else result.cloud.colour[points])
