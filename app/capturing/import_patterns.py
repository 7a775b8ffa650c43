"""Make a turntable capture from pattern frames recorded elsewhere."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.core.calibration import Calibration, read_calibration
from phytoscan.core.capture import Capture, CaptureWriter, refuse_overwrite
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras.opencv import StoredPair, read_opencv_pair
from phytoscan.core.formats.files import PathLike, list_files, natural_key
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.geometry import invert
from phytoscan.core.patterns.check import check_frames
from phytoscan.core.patterns.named import DLP4500, pattern_sequence
from phytoscan.core.patterns.sequence import MAX_STOPS, PatternSequence
from phytoscan.core.rigs import TURNTABLE
from phytoscan.core.threads import parallel_map

_DECODED_STOPS = 3  # Enough to refute a description, which is the same for all.
_COLOUR = re.compile(r"(colou?r|texture|rgb)([\s_-]*\d+)?", re.IGNORECASE)


def import_patterns(
    folders: Sequence[PathLike],
    patterns: PathLike,
    calibration: PathLike,
    output: PathLike,
    *,
    angles: Sequence[float] | None = None,
    step: float | None = None,
    projector: tuple[int, int] | None = None,
    keys: Mapping[str, str] | None = None,
    units: str = "mm",
    inverse: bool = False,
    plant: str | None = None,
    time: str | None = None,
) -> Capture:
    """Write the capture `output` from one folder of frames for each stop, in the order of the numbers in their names.

    `patterns` is a layout's name or a TOML file. `calibration` is our JSON file, or an OpenCV XML or YAML one that
    `keys`, `units` and `inverse` describe as in `read_opencv_pair`; `projector` is its (columns, rows) if it does not
    say. The stops are at `angles`, or `step` degrees apart, or evenly round the circle. A picture named colour,
    color, texture or rgb is a stop's colour frame. A black, repeated or late frame is refused, and so is a
    description of the patterns or a pose that the frames refute.
    """
    from phytoscan.reconstruction.structured_light.depth.stops import DepthReader

    refuse_overwrite(Path(output))
    places, angles = in_turn(folders, angles, step)
    stops = [_stop_files(folder) for folder in places]
    height, width = read_image(stops[0][0][0]).shape[:2]
    stored: Calibration | StoredPair
    with naming(calibration):
        if Path(calibration).suffix.lower() != ".json":
            stored = read_opencv_pair(calibration, keys, units, inverse)
        else:
            stored = _with_inverse_pose(read_calibration(calibration)) if inverse else read_calibration(calibration)
    rig, sequence = _describe_rig(stored, calibration, patterns, projector, (width, height), stops[0][0])
    camera, reader = rig.cameras[0].name, DepthReader(rig, sequence)
    with CaptureWriter(output, TURNTABLE.name, plant or Path(output).resolve().name, rig, time) as writer:
        for stop, (files, colour) in enumerate(stops):
            frames = parallel_map(read_image, files)
            for path, frame in zip(files, frames, strict=True):
                rig.cameras[0].check_image(frame.shape, path)
            with naming(places[stop]):
                if stop < _DECODED_STOPS:
                    reader.read(frames, files)
                else:
                    check_frames(frames, sequence, files)
            for index, (path, frame) in enumerate(zip(files, frames, strict=True)):
                writer.add(frame, "pattern", camera, stop, index, original=path)
            if colour:
                writer.add(read_image(colour), "colour", camera, stop, original=colour)
        with naming(patterns):
            reader.check_description()
        source = {"calibration": Path(calibration).name, "folders": [folder.name for folder in places]}
        return writer.finish(tuple(angles), sequence.to_dict(), {"imported": source})


def _with_inverse_pose(calibration: Calibration) -> Calibration:
    if calibration.projector is None:
        return calibration
    camera_from_world, projector = calibration.cameras[0].camera_from_world, calibration.projector
    pose = camera_from_world @ invert(projector.camera_from_world) @ camera_from_world
    return replace(calibration, projector=replace(projector, camera_from_world=pose))


def in_turn(
    paths: Sequence[PathLike], angles: Sequence[float] | None, step: float | None
) -> tuple[list[Path], list[float]]:
    """One path and one angle in degrees for each stop.

    With no `angles`, paths that a shell sorted as 1, 10, 2 are put in the order of their numbers.
    """
    places = [Path(path) for path in paths]
    if not 0 < len(places) <= MAX_STOPS:
        raise InputError(f"give 1 to {MAX_STOPS} stops, not {len(places)}")
    if angles is not None and step is not None:
        raise InputError("give --angles or --step, not both")
    if angles is None:
        if len({re.sub(r"\d+", "", str(place)).casefold() for place in places}) == 1:
            places.sort(key=lambda place: natural_key(str(place)))
        angles = (np.arange(len(places)) * (360 / len(places) if step is None else step)).tolist()
    if len(angles) != len(places) or not np.isfinite(angles).all():
        raise InputError(f"give one finite angle for each of the {len(places)} stops; there are {len(angles)}")
    return places, [float(angle) for angle in angles]


def _stop_files(folder: Path) -> tuple[list[Path], Path | None]:
    """A stop's pattern frames in order, and its colour frame if it has one."""
    files = list_files(folder, IMAGE_SUFFIXES)
    frames = [path for path in files if not _COLOUR.fullmatch(path.stem)]
    if not frames:
        raise InputError(f"{folder}: it holds no pattern frames ({' '.join(IMAGE_SUFFIXES)})")
    return frames, next((path for path in files if path not in frames), None)


def _describe_rig(
    stored: Calibration | StoredPair,
    source: PathLike,
    patterns: PathLike,
    projector: tuple[int, int] | None,
    camera: tuple[int, int],
    files: list[Path],
) -> tuple[Calibration, PatternSequence]:
    """The calibration and the sequence, each filling in the sizes that the other lacks."""
    if isinstance(stored, StoredPair):
        size, row_shift = projector or stored.size("projector"), 0.0
        if size is None and str(patterns).lower() == "opencv-gray":
            size = _opencv_size(len(files), stored.parts["projector_matrix"])
    elif stored.projector is None:
        raise InputError(f"{source}: the calibration has no projector")
    else:
        size, row_shift = projector or stored.projector.size, stored.row_shift
    sequence = pattern_sequence(patterns, size, row_shift, len(files), found_in=files[0].parent)
    with naming(source):
        if isinstance(stored, StoredPair):
            stored = stored.calibration(stored.size("camera") or camera, size or sequence.size)
        sequence.check_projector(stored.projector)
    return replace(stored, cameras=stored.cameras[:1]), sequence


def _opencv_size(frames: int, matrix: np.ndarray) -> tuple[int, int]:
    """A size with the number of Gray planes that was recorded: the code depends on nothing else about it."""
    planes = min(max(frames // 2 - 1, 2), 28)
    if planes == 21 and matrix[1, 1] > 1.5 * matrix[0, 0]:
        return DLP4500
    return 1 << (planes + 1) // 2, 1 << planes // 2
