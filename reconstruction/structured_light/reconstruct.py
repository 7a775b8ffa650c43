"""From a turntable's frames to a cloud."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.cloud import Cloud, Reconstruction
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert
from phytoscan.core.patterns.sequence import MAX_STOPS, PatternSequence
from phytoscan.core.rigs import TURNTABLE
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.reconstruction.structured_light.depth.stops import Patch, Stop, inside, measure_stops
from phytoscan.reconstruction.structured_light.settings import TurntableSettings
from phytoscan.reconstruction.structured_light.stitching.fusion import clean, fuse
from phytoscan.reconstruction.structured_light.stitching.initial_poses import find_poses
from phytoscan.reconstruction.structured_light.stitching.refine_poses import Stitch, refine_stops, turn_of
from phytoscan.reconstruction.structured_light.stitching.surfels import NORMAL, XYZ
from phytoscan.reconstruction.views.visibility import sample_views

__all__ = ["Stop", "TurntableSettings", "reconstruct_turntable"]

_WIDEST_GAP_DEGREES = 190.0  # Between two stops. Past half a turn, a whole side of the plant goes unseen.
_SIGMA_A_NOISE = 1.5  # The smoothing's width for each mm of noise.
_WIDEST_SIGMA = 6  # In spacings. More would melt a grain.


def reconstruct_turntable(
    calibration: Calibration,
    sequence: PatternSequence,
    stops: Iterable[Stop],
    angles: Sequence[float],
    settings: TurntableSettings | None = None,
) -> Reconstruction:
    """Decode, triangulate and stitch a scan. `angles` holds each stop's commanded table angle, in degrees.

        result = reconstruct_turntable(calibration, sequence, [Stop(frames, colour), ...], [0, 24, 48])

    `stops` may be a generator: only a few stops' frames are held at once. The cloud is in the table's frame at angle
    0. That of a rig with no calibrated table is in the camera's frame at the first stop.
    """
    settings, watch, angles = settings or TurntableSettings(), Stopwatch(), [float(angle) for angle in angles]
    if not 0 < len(angles) <= MAX_STOPS or not np.isfinite(angles).all():
        raise InputError(f"a scan needs 1 to {MAX_STOPS} stops, each with a finite angle; this one has {len(angles)}")
    with watch("decode"):
        patches = measure_stops(calibration, sequence, stops, angles, settings)
    filled = [patch for patch in patches if len(patch.surfels)] or patches
    spacing, noise = np.median([(patch.spacing, patch.noise) for patch in filled], axis=0).tolist()
    voxel = settings.voxel or spacing
    sigma = (
        min(max(spacing, _SIGMA_A_NOISE * noise), _WIDEST_SIGMA * spacing) if settings.sigma is None else settings.sigma
    )
    with watch("register"):
        stitch = _register(calibration, patches, angles, spacing, noise, settings.refine)
    with watch("fuse"):
        if len(patches) == 1 and settings.voxel is None:
            surfels = patches[0].surfels
        else:
            kept = [p.surfels[:0] if stop in stitch.left_out else p.surfels for stop, p in enumerate(patches)]
            surfels = fuse(kept, stitch.poses, voxel)
    with watch("filter"):
        surfels = clean(surfels, spacing, voxel, sigma)
        if settings.bounds:
            surfels = surfels[inside(surfels[XYZ], np.reshape(settings.bounds, (2, 3)))]
    with watch("colour"):
        cameras = _cameras(calibration, angles, stitch)
        pictures, gains = [patch.picture for patch in patches], calibration.gains.get(calibration.cameras[0].name)
        xyz, normals = surfels[XYZ].copy(), surfels[NORMAL].copy()
        seen = sample_views(
            xyz, normals, cameras, pictures, max(voxel, spacing), [gains] * len(cameras), stitch.left_out
        )
    summary = {
        "rig": TURNTABLE.name,
        "settings": {**settings.model_dump(mode="json"), "voxel": voxel, "sigma": sigma},
        "patterns": sequence.name,
        "frame": "table" if calibration.turntable else "camera",
        "points": len(xyz),
        "noise_mm": noise,
        **_report(calibration, patches, angles, stitch, len(xyz)),
        "seconds": watch.seconds,
        "cameras": [camera.to_dict() for camera in cameras],
    }
    meta = {"rig": TURNTABLE.name, "flags": summary["flags"]}
    return Reconstruction(Cloud(xyz, normals, seen.colour, seen.view_colours, seen.visible, meta=meta), summary)


def _patch_from_camera(calibration: Calibration, angle: float) -> np.ndarray:
    table = calibration.turntable
    return table.table_from_world(angle) @ invert(calibration.cameras[0].camera_from_world) if table else np.eye(4)


def _register(
    calibration: Calibration, patches: list[Patch], angles: list[float], spacing: float, noise: float, refine: bool
) -> Stitch:
    surfels, table = [patch.surfels for patch in patches], calibration.turntable
    if len(patches) == 1:
        return Stitch([np.eye(4)], "off", [np.nan], [0.0])
    if table:
        return refine_stops(surfels, [angle * table.scale for angle in angles], spacing, noise, refine)
    if not refine:
        raise InputError("the calibration has no turntable, so the stops can only be stitched with refinement on")
    return find_poses(surfels, angles, spacing, up=(0, -1, 0))


def _cameras(calibration: Calibration, angles: list[float], stitch: Stitch) -> list[Camera]:
    """The camera as the plant saw it at each stop."""
    poses = [invert(pose @ _patch_from_camera(calibration, a)) for pose, a in zip(stitch.poses, angles, strict=True)]
    camera = calibration.cameras[0]
    return [replace(camera, name=f"stop_{number:02d}", camera_from_world=pose) for number, pose in enumerate(poses)]


def _report(
    calibration: Calibration, patches: list[Patch], angles: list[float], stitch: Stitch, points: int
) -> dict[str, Any]:
    stops = stitch.table(angles, [len(patch.surfels) for patch in patches])
    if calibration.turntable and len(patches) > 1:
        for row, pose in zip(stops, stitch.poses, strict=True):
            row["angle_error"] = round(-turn_of(pose), 4)
    flags, notes = stitch.warnings([len(patch.surfels) for patch in patches])
    if len(patches) > 1 and any(patch.clipped for patch in patches):
        flags.append("clipped")
        notes.append("The plant reaches the edge of the picture.")
    if calibration.turntable is None:
        flags.append("camera_frame")
        notes.append("The calibration has no table, so z runs away from the camera and is not up.")
    turned = np.sort(np.mod(np.multiply(angles, calibration.turntable.scale if calibration.turntable else 1), 360))
    if np.diff(turned, append=turned[0] + 360).max() > _WIDEST_GAP_DEGREES:
        flags.append("one_side")
        notes.append("The stops show the plant from one side only.")
    if not points:
        flags, notes = (
            ["empty"],
            ["Nothing was found. Is a plant on the table, the projector on, and the table turning?"],
        )
    return {"refinement": stitch.refinement, "stops": stops, "flags": flags, "notes": notes}
