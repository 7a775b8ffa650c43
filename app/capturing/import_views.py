"""Make a booth capture from photographs and masks taken elsewhere."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.core.calibration import background_path
from phytoscan.core.capture import Capture, CaptureWriter, Role, Stored
from phytoscan.core.errors import InputError
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.files import PathLike, list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES, as_mask, encode_image, read_image
from phytoscan.core.formats.numbering import by_number, match_files
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)


def import_views(
    cameras: PathLike,
    output: PathLike,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    backgrounds: PathLike | None = None,
    plant: str | None = None,
    time: str | None = None,
    units: str | None = None,
    up: str | None = None,
    shift: Sequence[float] = (0.0, 0.0, 0.0),
    bounds: Sequence[float] | None = None,
) -> Capture:
    """Write the capture `output` from folders of `images`, `masks` or both, matched to `cameras` by number.

    `cameras`, `units`, `up` and `shift` are as in `core.read_cameras`. `backgrounds` holds pictures of the empty booth.
    `bounds` (x0 y0 z0 x1 y1 z1, mm) records the working volume. `plant` defaults to the output folder's name, and
    `time` (ISO 8601) to now. A camera with neither a photograph nor a mask is left out.
    """
    if images is None and masks is None:
        raise InputError("give a folder of photographs (--images), of masks (--masks) or both")
    folders: dict[Role, PathLike | None] = {"colour": images, "mask": masks, "background": backgrounds}
    pictures = {role: _pictures(folder) for role, folder in folders.items() if folder is not None}
    calibration = read_cameras(cameras, units, up, shift, lambda: _sizes(pictures))
    names = [camera.name for camera in calibration.cameras]
    views = {role: match_files(files, names) for role, files in pictures.items()}
    if backgrounds is None and images is not None:
        views["background"] = {name: path for name in names if (path := background_path(cameras, name)).is_file()}
    seen = {*views.get("colour", ()), *views.get("mask", ())}
    if unseen := [name for name in names if name not in seen]:
        log.warning("Left out, with neither a photograph nor a mask: %s", ", ".join(unseen))
    calibration = replace(
        calibration,
        cameras=tuple(camera for camera in calibration.cameras if camera.name in seen),
        bounds=calibration.bounds if bounds is None else np.reshape(bounds, (2, 3)),
    )
    frames = [(role, name, path) for role, files in views.items() for name, path in files.items() if name in seen]
    with CaptureWriter(output, "booth", plant or Path(output).resolve().name, calibration, time) as writer:
        parallel_map(lambda frame: _store(writer, *frame), frames)
        return writer.finish(devices={"imported": {"cameras": Path(cameras).name, "without_frames": unseen}})


def _store(writer: CaptureWriter, role: Role, camera: str, path: Path) -> None:
    """Keep a picture's pixels in the form that is quickest to read, unless that would double its size."""
    image = read_image(path)
    writer.calibration.camera(camera).check_image(image.shape, path)
    if role == "mask":
        stored = Stored.of(encode_image(as_mask(image)))
    elif 2 * path.stat().st_size > image.nbytes:
        stored = Stored.of(encode_image(image, compress=False))
    else:
        stored = Stored.of(path.read_bytes(), path.suffix)
    writer.add_stored(stored, role, camera)


def _pictures(folder: PathLike) -> list[Path]:
    files = list_files(folder, IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{folder}: it holds no pictures ({' '.join(IMAGE_SUFFIXES)})")
    return files


def _sizes(pictures: dict[Role, list[Path]]) -> dict[int, tuple[int, int]]:
    """(width, height) by view number. Masks come first because they decode faster."""
    files = by_number(pictures.get("colour", [])) | by_number(pictures.get("mask", []))
    shapes = parallel_map(lambda path: read_image(path).shape, files.values())
    return {number: (shape[1], shape[0]) for number, shape in zip(files, shapes, strict=True)}
