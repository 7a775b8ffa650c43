"""From a capture of either rig to a cloud and its summary."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from phytoscan.core.calibration import Calibration, background_path, read_calibration
from phytoscan.core.camera import Camera
from phytoscan.core.capture import Capture, Role, read_capture
from phytoscan.core.cloud import Reconstruction
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, write_cloud, write_mesh
from phytoscan.core.formats.files import PathLike, write_json
from phytoscan.core.formats.images import read_image
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.settings import BoothSettings

if TYPE_CHECKING:
    from phytoscan.reconstruction.carving.reconstruct import BoothReconstruction

OnView = Callable[[str, np.ndarray | None, np.ndarray], None]


@dataclass(frozen=True, eq=False)
class BoothFrames:
    """A booth capture in memory. Each list has one entry a camera, None where that frame is missing."""

    cameras: list[Camera]
    images: list[np.ndarray | None]
    masks: list[np.ndarray | None]
    backgrounds: list[np.ndarray | None]

    def silhouettes(self, thresholds: Sequence[int] | None = None) -> list[np.ndarray]:
        """One (h, w) bool silhouette a camera."""
        from phytoscan.reconstruction.carving.silhouettes import find_silhouettes

        return find_silhouettes(self.cameras, self.images, self.masks, self.backgrounds, thresholds)


def _booth_cameras(capture: Capture, calibration: Calibration) -> list[Camera]:
    return [calibration.camera(camera.name) for camera in capture.calibration.cameras]


def load_booth(capture: Capture, calibration: Calibration | None = None) -> BoothFrames:
    """Decode a booth capture's frames. `calibration` replaces the capture's own."""
    cameras = _booth_cameras(capture, calibration or capture.calibration)

    def load(job: tuple[Role, str]) -> np.ndarray | None:
        frames = capture.select(*job)
        return capture.load(frames[0]) if frames else None

    roles: tuple[Role, ...] = ("colour", "mask", "background")
    loaded, views = parallel_map(load, [(role, camera.name) for role in roles for camera in cameras]), len(cameras)
    return BoothFrames(cameras, loaded[:views], loaded[views : 2 * views], loaded[2 * views :])


def _stored_backgrounds(frames: BoothFrames, calibration_file: PathLike) -> BoothFrames:
    """The frames, with the empty-booth pictures kept beside a calibration for the views that have none."""
    paths = [background_path(calibration_file, camera.name) for camera in frames.cameras]
    backgrounds = [
        read_image(path) if own is None and path.is_file() else own
        for own, path in zip(frames.backgrounds, paths, strict=True)
    ]
    return replace(frames, backgrounds=backgrounds)


def _carve_capture(
    capture: Capture,
    calibration: Calibration,
    source: PathLike | None,
    settings: BoothSettings,
    on_view: OnView | None,
    watch: Stopwatch,
) -> "BoothReconstruction":
    if settings.bounds is None and calibration.bounds is not None:
        settings = replace(settings, bounds=tuple(np.ravel(calibration.bounds)))
    with watch("read"), ThreadPoolExecutor(1) as reader:
        # Decoding releases the GIL, so it runs while Numba loads.
        loading = reader.submit(load_booth, capture, calibration)
        from phytoscan.reconstruction.carving.reconstruct import choose_grid, reconstruct_booth

        choose_grid(_booth_cameras(capture, calibration), settings)
        frames = loading.result() if source is None else _stored_backgrounds(loading.result(), source)
    result = reconstruct_booth(
        frames.cameras, frames.images, frames.masks, settings, frames.backgrounds, calibration.gains
    )
    if on_view:
        for camera, image, mask in zip(frames.cameras, frames.images, result.silhouettes, strict=True):
            on_view(camera.name, image, mask)
    return result


def _check_outputs(output: PathLike | None, mesh: PathLike | None) -> None:
    """Refuse bad names before the work starts."""
    if mesh is not None and (
        Path(mesh).suffix.lower() != ".ply" or Path(mesh).resolve() == Path(output or "").resolve()
    ):
        raise InputError(f"{mesh}: the mesh needs a name of its own that ends in .ply")
    if output is None:
        return
    check_cloud_name(output)
    summary = Path(output).with_suffix(".json")
    if summary.is_file() and b'"points"' not in summary.read_bytes():
        raise InputError(
            f"{summary}: the cloud's summary would replace this file, which is not one. Choose another name"
        )


def _write_mesh(path: PathLike, result: "BoothReconstruction") -> None:
    from phytoscan.reconstruction.carving.mesh import hull_mesh

    vertices, faces, points = hull_mesh(result.hull)
    write_mesh(path, vertices, faces, None if result.cloud.colour is None else result.cloud.colour[points])


def reconstruct(
    capture: Capture | PathLike,
    output: PathLike | None = None,
    *,
    settings: BoothSettings | None = None,
    calibration: Calibration | PathLike | None = None,
    mesh: PathLike | None = None,
    on_view: OnView | None = None,
    **choices: Any,
) -> Reconstruction:
    """Reconstruct a capture of either rig, and write the cloud to `output` with its summary beside it as JSON.

        cloud = reconstruct("plant-7", "plant-7.ply", voxel=1).cloud

    `choices` (voxel, bounds, strict, thresholds, refine) override the fields of `settings`; a turntable takes voxel,
    bounds and refine. `calibration` replaces the capture's own. For a booth, `mesh` names a watertight PLY mesh to
    write, and `on_view(camera name, photograph or None, silhouette)` is called for each view.
    """
    settings, watch = replace(settings or BoothSettings(), **choices), Stopwatch()
    _check_outputs(output, mesh)
    record = capture if isinstance(capture, Capture) else read_capture(capture)
    if calibration is None or isinstance(calibration, Calibration):
        rig, source = calibration or record.calibration, None
    else:
        rig, source = read_calibration(calibration), calibration
    result: Reconstruction
    with naming(record.folder):
        if record.rig == "booth":
            result = _carve_capture(record, rig, source, settings, on_view, watch)
            if mesh is not None:
                with watch("mesh"):
                    _write_mesh(mesh, result)
        elif settings.strict or settings.thresholds or mesh is not None:
            raise InputError("--strict, --thresholds and --mesh are for a booth, and this is a turntable capture")
        else:
            from phytoscan.app.clouds.stitch import reconstruct_scan

            result = reconstruct_scan(record, rig, settings.voxel, settings.bounds, settings.refine)
    identity = {"plant": record.plant, "time": record.time}
    cloud = replace(result.cloud, meta={**identity, **result.cloud.meta})
    if output is not None:
        with watch("write"):
            write_cloud(output, cloud)
    summary = {**identity, **result.summary, "seconds": {**result.summary["seconds"], **watch.seconds}}
    if output is not None:
        write_json(Path(output).with_suffix(".json"), summary)
    return Reconstruction(cloud, summary)
