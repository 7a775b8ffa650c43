"""Turntable captures and ready-made partial clouds, from disk to one cloud."""

from collections.abc import Iterator, Sequence

import numpy as np

from phytoscan.app.capturing.import_patterns import in_turn
from phytoscan.app.clouds.output import check_cloud_output, write_reconstruction
from phytoscan.core.calibration import Calibration
from phytoscan.core.capture import MANIFEST, Capture, Frame
from phytoscan.core.cloud import Reconstruction
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.images import as_grey
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.core.settings import validate
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.structured_light.partial_clouds import stitch_clouds
from phytoscan.reconstruction.structured_light.reconstruct import Stop, TurntableSettings, reconstruct_turntable


def reconstruct_scan(
    capture: Capture,
    calibration: Calibration | None = None,
    voxel: float | None = None,
    bounds: Sequence[float] | None = None,
    refine: bool = True,
    settings: TurntableSettings | None = None,
) -> Reconstruction:
    """Reconstruct a turntable capture with its own patterns, reading a few stops at a time.

    `calibration` replaces the capture's. `settings`, if given, replaces `voxel`, `bounds` and `refine`.
    """
    manifest = capture.folder / MANIFEST
    if capture.patterns is None:
        raise InputError(f"{manifest}: it does not say which patterns were shown")
    sequence = PatternSequence.from_dict(capture.patterns, manifest)
    settings = settings or validate(TurntableSettings, {"voxel": voxel, "bounds": bounds, "refine": refine}, "settings")
    angles = capture.angles or (0.0,)
    if any(frame.stop >= len(angles) for frame in capture.frames):
        raise InputError(f"{manifest}: it has frames of more stops than its {len(angles)} angles")
    stops = _load_stops(capture, len(angles), len(sequence))
    return reconstruct_turntable(calibration or capture.calibration, sequence, stops, angles, settings)


def _load_stops(capture: Capture, stops: int, patterns: int) -> Iterator[Stop]:
    for stop in range(stops):
        yield _load_stop(capture, stop, patterns)


def _load_stop(capture: Capture, stop: int, patterns: int) -> Stop:
    camera = capture.calibration.cameras[0]
    frames, colours = (capture.select(role, camera.name, stop) for role in ("pattern", "colour"))
    if [frame.index for frame in frames] != list(range(patterns)):
        raise InputError(f"{capture.folder}: stop {stop} has {len(frames)} pattern frames, not one each of {patterns}")

    def load(frame: Frame) -> np.ndarray:
        return capture.load(frame) if frame.role == "colour" else as_grey(capture.load(frame))

    images = parallel_map(load, [*colours[:1], *frames])
    names = [capture.folder / frame.file for frame in frames]
    return Stop(images[-patterns:], images[0] if colours else None, names)


def stitch(
    clouds: Sequence[PathLike],
    output: PathLike | None = None,
    *,
    angles: Sequence[float] | None = None,
    step: float | None = None,
    units: str = "mm",
    up: str = "z",
    voxel: float | None = None,
    sigma: float | None = None,
    keep_backdrop: bool = False,
) -> Reconstruction:
    """Stitch partial clouds, each in the scanner's own frame, and write the result with its summary beside it.

    They were taken at about `angles`, or `step` degrees apart, or evenly round the circle, turning either way about
    the axis `up`. The result is in the first cloud's frame, in millimetres with z up. Walls and a floor that stood
    still are cut out, unless `keep_backdrop` is set.
    """
    check_cloud_output(output, clouds)
    settings = validate(TurntableSettings, {"voxel": voxel, "sigma": sigma, "keep_backdrop": keep_backdrop}, "settings")
    paths, angles = in_turn(clouds, angles, step)
    parts = [read_cloud(path, units, up, drop_invalid=True) for path in paths]
    result = stitch_clouds(parts, angles, settings, names=paths)
    return result if output is None else write_reconstruction(output, result)
