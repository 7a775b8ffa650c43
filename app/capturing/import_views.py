"""Make a capture from photographs, masks or videos that were taken elsewhere."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from phytoscan.app.capturing.known_length import KnownLength
from phytoscan.app.capturing.view_pictures import Pictures
from phytoscan.core.calibration import MAX_CAMERAS, Calibration, background_path
from phytoscan.core.capture import Capture, CaptureWriter, Role, Stored, refuse_overwrite
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.cameras.dispatch import StoredCameras, read_stored_cameras
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.images import encode_image, read_image
from phytoscan.core.formats.masks import Colour, backdrop_of_files, cut_out, read_mask
from phytoscan.core.formats.numbering import match_files
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.rigs import BOOTH, PHOTO_TURNTABLE
from phytoscan.core.threads import parallel_map
from phytoscan.core.units import millimetres

log = logging.getLogger(__name__)

VIDEO_FRAMES = 60  # Six degrees apart, which is near enough for COLMAP to match thin plants.

Slot = tuple[Role, str, int]  # A frame's role, camera and stop.


@dataclass(frozen=True, eq=False)
class _Plan:
    """What goes into the capture. `facts` are recorded with it."""

    calibration: Calibration
    files: dict[Slot, Path]
    angles: Sequence[float] = ()
    facts: dict[str, Any] = field(default_factory=dict)


def import_views(
    cameras: PathLike | None,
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
    *,
    angles: Sequence[float] | None = None,
    step: float | None = None,
    frames: int = VIDEO_FRAMES,
    mat: str | None = None,
    radius: float | None = None,
    length: float | None = None,
    ends: Sequence[str] = (),
) -> Capture:
    """Write the capture `output` from `images`, `masks` or both: each a folder of pictures or videos, or one video.

    - `cameras`, `units`, `up` and `shift` are as in `core.read_cameras`. With a turntable's calibration the pictures
      are its stops, at `angles`, or `step` degrees apart, or evenly round.
    - With no `cameras` the poses come from a printed `mat` under the pot, or from COLMAP if a length is known.
    - `radius`, or `length` and `ends`, scale poses that have no scale: see `KnownLength`.
    - `frames` is how many are taken from a video that goes round the plant.
    - `backgrounds` holds pictures of the empty booth, and `bounds` (x0 y0 z0 x1 y1 z1, mm) is the working volume.
    - `plant` defaults to the output folder's name, and `time` (ISO 8601) to now.

    A camera with neither a photograph nor a mask is left out, and so is a picture with no pose.
    """
    if images is None and masks is None:
        raise InputError("give photographs (--images), masks (--masks) or both")
    if not 2 <= frames <= MAX_CAMERAS:
        raise InputError(f"--frames must be from 2 to {MAX_CAMERAS}, not {frames}")
    known, scale = KnownLength(radius, length, ends), millimetres(units) if units else None
    if known and (units or mat):
        raise InputError(f"the scale comes from {'--units' if units else '--mat'} or from a known length, not both")
    if cameras is not None and mat:
        raise InputError("the poses come from --cameras or from --mat, not both")
    if cameras is None and units:
        raise InputError("--units describes the poses in --cameras. Without those, use a mat or give a known length")
    if cameras is None and not known and (up or any(shift)):
        raise InputError("a mat sets the origin and which way is up, so --up and --shift do not go with it")
    check_outputs(folders=[output])
    refuse_overwrite(Path(output))
    sources: dict[Role, PathLike | None] = {"colour": images, "mask": masks, "background": backgrounds}
    with TemporaryDirectory(prefix="phytoscan-") as scratch:
        pictures = {role: Pictures.at(path, Path(scratch, role)) for role, path in sources.items() if path is not None}
        stored, posed, facts = _find_poses(cameras, pictures, frames, mat, bool(known))
        with naming(cameras or images):
            calibration = stored.placed(known.scale(stored.calibration.cameras) if known else scale, up, shift)
        if calibration.turntable is not None:
            plan = _plan_stops(calibration, pictures, angles, step, frames)
        elif angles is not None or step is not None:
            raise InputError("--angles and --step need the --cameras of a turntable. Run phytoscan calibrate turntable")
        else:
            plan = _plan_views(calibration, pictures, stored.per_picture, posed)
        if cameras is not None and backgrounds is None and images is not None:
            kept = {camera.name: background_path(cameras, camera.name) for camera in plan.calibration.cameras}
            plan.files.update({("background", name, 0): path for name, path in kept.items() if path.is_file()})
        if bounds is not None:
            plan = replace(plan, calibration=replace(plan.calibration, bounds=np.reshape(bounds, (2, 3))))
        plan.facts.update(facts, scale_given=bool(known or units))
        return _write(plan, output, plant or Path(output).resolve().name, time)


def _find_poses(
    cameras: PathLike | None, pictures: Mapping[Role, Pictures], frames: int, mat: str | None, length_known: bool
) -> tuple[StoredCameras, dict[str, Path], dict[str, Any]]:
    """The cameras, the photographs by name if they were found from those, and what to record of how."""
    if cameras is not None:

        def sizes() -> dict[int, tuple[int, int]]:
            shown = [pictures[role] for role in pictures if role != "background"]
            return {number: size for of_role in shown for number, size in of_role.sizes().items()}

        return read_stored_cameras(cameras, sizes), {}, {"cameras": Path(cameras).name}
    if "colour" not in pictures:
        raise InputError("poses cannot be found from masks alone: give --cameras, or the photographs too")
    colour = pictures["colour"]
    photographs = colour.unposed(frames)
    with naming(colour.source):
        if length_known:
            from phytoscan.app.capturing.sfm import solve_poses

            solved = solve_poses(photographs, colour.scratch / "colmap")
            return StoredCameras.solved(solved), photographs, {"cameras": "structure from motion"}
        from phytoscan.calibration.mat import pose_from_mat

        try:
            poses = pose_from_mat({name: partial(read_image, path) for name, path in photographs.items()}, mat)
        except InputError as error:
            others = "With no mat, give --cameras, or one known length (--radius, or --length with --ends)"
            raise InputError(str(error) if mat else f"{str(error).rstrip('.')}. {others}") from error
    for name, reason in poses.left_out.items():
        log.info("%s: %s.", name, reason)
    return StoredCameras(poses.calibration, per_picture=True), photographs, {"mat": str(poses.mat)}


def _plan_views(
    calibration: Calibration, pictures: Mapping[Role, Pictures], per_picture: bool, photographs: Mapping[str, Path]
) -> _Plan:
    """One picture of each role for each camera. `photographs` are those that the cameras were found from, if any."""
    names = [camera.name for camera in calibration.cameras]
    files: dict[Slot, Path] = {}
    without_pose: list[str] = []
    for role, of_role in pictures.items():
        if role == "colour" and photographs:
            found = {name: photographs[name] for name in names}
            strays = [path.name for name, path in photographs.items() if name not in found]
        else:
            found, strays = of_role.of_cameras(names, per_picture, own_frames=bool(photographs))
        files |= {(role, name, 0): path for name, path in found.items()}
        without_pose += strays
    seen = {name for role, name, _ in files if role != "background"}
    if without_frames := [name for name in names if name not in seen]:
        log.warning("Left out, with neither a photograph nor a mask: %s", ", ".join(without_frames))
    if without_pose:
        log.warning("Left out, with no pose: %s", ", ".join(without_pose))
    return _Plan(
        replace(calibration, cameras=tuple(camera for camera in calibration.cameras if camera.name in seen)),
        {slot: path for slot, path in files.items() if slot[1] in seen},
        facts={"without_frames": without_frames, "without_pose": without_pose},
    )


def _plan_stops(
    calibration: Calibration,
    pictures: Mapping[Role, Pictures],
    angles: Sequence[float] | None,
    step: float | None,
    frames: int,
) -> _Plan:
    """One picture of each role for each camera at each stop of a turntable, and one background for each camera."""
    names = [camera.name for camera in calibration.cameras]
    files: dict[Slot, Path] = {}
    turned: list[float] = []
    for role, of_role in pictures.items():
        if role == "background":
            empty = of_role.files()
            found = {names[0]: empty[0]} if len(names) == 1 and empty else match_files(empty, names)
            files |= {(role, name, 0): path for name, path in found.items()}
            continue
        with naming(of_role.source):
            series, own = of_role.of_stops(names, angles, step, frames)
        if turned and len(own) != len(turned):
            raise InputError(f"{of_role.source}: there are {len(own)} masks for {len(turned)} stops")
        turned = turned or own
        files |= {(role, name, stop): path for name, paths in series.items() for stop, path in enumerate(paths)}
    return _Plan(replace(calibration, projector=None), files, turned)


def _write(plan: _Plan, output: PathLike, plant: str, time: str | None) -> Capture:
    backdrop = backdrop_of_files([path for (role, _, _), path in plan.files.items() if role == "mask"])
    rig = PHOTO_TURNTABLE if plan.angles else BOOTH
    with CaptureWriter(output, rig.name, plant, plan.calibration, time) as writer:
        parallel_map(lambda slot: _store(writer, plan.files, slot, backdrop), plan.files)
        return writer.finish(tuple(plan.angles), devices={"imported": plan.facts})


def _store(writer: CaptureWriter, files: Mapping[Slot, Path], slot: Slot, backdrop: Colour) -> None:
    """Keep a picture's pixels in the form that is quickest to read, unless that would double its size."""
    (role, camera, stop), path = slot, files[slot]
    image = read_mask(path, backdrop) if role == "mask" else read_image(path, alpha=True)
    writer.calibration.camera(camera).check_image(image.shape, path)
    if role == "mask":
        stored = Stored.of(encode_image(image))
    elif 2 * path.stat().st_size > image.nbytes:
        stored = Stored.of(encode_image(image if image.ndim == 2 else image[..., :3], compress=False))
    else:
        stored = Stored.of(path.read_bytes(), path.suffix)
    writer.add_stored(stored, role, camera, stop)
    if role == "colour" and ("mask", camera, stop) not in files and (mask := cut_out(image)) is not None:
        writer.add_stored(Stored.of(encode_image(mask)), "mask", camera, stop)
