"""Stitching partial clouds that another scanner made."""

from collections.abc import Sequence

import numpy as np

from phytoscan.core.cloud import Cloud, Reconstruction
from phytoscan.core.errors import InputError, import_open3d
from phytoscan.core.geometry import invert, rotation_angle
from phytoscan.core.rigs import TURNTABLE
from phytoscan.core.spatial import sampling
from phytoscan.core.stopwatch import Stopwatch
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.structured_light.settings import TurntableSettings
from phytoscan.reconstruction.structured_light.stitching.fusion import clean, fuse
from phytoscan.reconstruction.structured_light.stitching.initial_poses import find_poses
from phytoscan.reconstruction.structured_light.stitching.still_parts import find_still_parts
from phytoscan.reconstruction.structured_light.stitching.surfels import NORMAL, XYZ, Neighbours, moved

LEAST_POINTS = 200
MOST_POINTS = 30_000_000

_LEAST_SIZE_MM = 3.0  # Anything smaller is taken to be in metres.
_NEIGHBOURS = 16  # That a normal is fitted to.
_FIRMLY_FACING = 0.5  # The cosine, to the scanner, past which a normal's direction is beyond doubt.
_LEAST_WEIGHT = 0.05  # Of a point that is seen edge on, where one that faces the scanner has 1.


def stitch_clouds(
    clouds: Sequence[Cloud],
    angles: Sequence[float],
    settings: TurntableSettings | None = None,
    names: Sequence[object] | None = None,
) -> Reconstruction:
    """Register and fuse clouds taken at about these `angles` (degrees) round z, each in the scanner's own frame.

    The result is in the first cloud's frame; the summary has each one's `pose` in it. A view's colour is that of its
    own nearest point, or the blend of the others' where it has none. Walls and a floor that stood still are cut
    out first. Of `settings`, `voxel`, `sigma` and `keep_backdrop` apply.
    """
    settings, watch = settings or TurntableSettings(), Stopwatch()
    names = names or [f"cloud {number}" for number in range(len(clouds))]
    if len(clouds) < 2 or len(clouds) != len(angles) or sum(map(len, clouds)) > MOST_POINTS:
        raise InputError(f"stitching takes two or more clouds, an angle for each, and {MOST_POINTS:,} points at most")
    given = [len(cloud) for cloud in clouds]
    with watch("backdrop"):
        spacing = _usual_spacing(clouds, names)
        if not settings.keep_backdrop:
            clouds = _without_backdrop(clouds, angles, spacing, names)
            spacing = _usual_spacing(clouds, names) if given != [len(cloud) for cloud in clouds] else spacing
    with watch("normals"):
        patches = parallel_map(_as_surfels, clouds)
    with watch("register"):
        stitch = find_poses(patches, angles, spacing, up=(0, 0, 1))
    voxel = settings.voxel or spacing
    sigma = spacing if settings.sigma is None else settings.sigma
    with watch("fuse"):
        surfels = clean(fuse(patches, stitch.poses, voxel), spacing, voxel, sigma)
    with watch("colour"):
        views = zip(patches, stitch.poses, strict=True)
        twins = [_twins(moved(surfels, invert(pose)), patch, 2 * max(voxel, spacing)) for patch, pose in views]
        colour, view_colours = _colours(clouds, twins)
    counts = [len(cloud) for cloud in clouds]
    flags, notes = stitch.warnings(counts)
    if cut := sum(given) - sum(counts):
        notes.append(f"{cut:,} points of walls or floor stood still, and were cut out.")
    stops = [
        {"name": str(name), **row, "turn": round(rotation_angle(pose), 3), "pose": pose.tolist()}
        for name, row, pose in zip(names, stitch.table(angles, counts), stitch.poses, strict=True)
    ]
    summary = {
        "settings": {"voxel": voxel, "sigma": sigma},
        "points": len(surfels),
        "stops": stops,
        "flags": flags,
        "notes": notes,
        "seconds": watch.seconds,
    }
    visible, meta = np.column_stack(twins) >= 0, {"rig": TURNTABLE.name, "flags": flags}
    return Reconstruction(Cloud(surfels[XYZ], surfels[NORMAL], colour, view_colours, visible, meta=meta), summary)


def _without_backdrop(
    clouds: Sequence[Cloud], angles: Sequence[float], spacing: float, names: Sequence[object]
) -> list[Cloud]:
    still = find_still_parts([cloud.xyz for cloud in clouds], angles, spacing)
    for name, own in zip(names, still, strict=True):
        if np.count_nonzero(~own) < LEAST_POINTS:
            raise InputError(f"{name}: all of it lies where it does in the other scans. Did the table turn?")
    return [cloud.select(~own) if own.any() else cloud for cloud, own in zip(clouds, still, strict=True)]


def _usual_spacing(clouds: Sequence[Cloud], names: Sequence[object]) -> float:
    return float(np.median([_spacing(cloud, name) for cloud, name in zip(clouds, names, strict=True)]))


def _spacing(cloud: Cloud, name: object) -> float:
    """The side of the square of surface that each point stands for, in mm."""
    if len(cloud) < LEAST_POINTS:
        raise InputError(f"{name}: it has {len(cloud)} points; stitching needs at least {LEAST_POINTS}")
    if (size := float(np.ptp(cloud.xyz, axis=0).max())) < _LEAST_SIZE_MM:
        raise InputError(f"{name}: it is {size:.3g} mm across. If it is in metres, give --units m")
    if not (spacing := sampling.spacing(cloud.xyz)):
        raise InputError(f"{name}: most of its points lie on top of others")
    return spacing


def _as_surfels(cloud: Cloud) -> np.ndarray:
    """Normals are fitted afresh, since a file's may point either way. The scanner is where most of them point."""
    o3d = import_open3d()
    points = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(cloud.xyz.astype(float)))
    points.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(_NEIGHBOURS))
    normals = np.array(points.normals)
    facing = normals @ np.linalg.eigh(normals.T @ normals)[1][:, -1]
    normals *= np.where(facing < 0, -1, 1)[:, None]
    firm = np.abs(facing) > _FIRMLY_FACING
    guides = sampling.search_tree(cloud.xyz[firm]).query(cloud.xyz[~firm])[1]
    normals[~firm] *= np.where(np.sum(normals[~firm] * normals[firm][guides], axis=1) < 0, -1, 1)[:, None]
    # Seen from outside, an object bulges towards the scanner.
    normals *= -1 if np.sum(normals * (cloud.xyz - cloud.xyz.mean(axis=0, dtype=float))) < 0 else 1
    return np.column_stack([cloud.xyz, normals, _LEAST_WEIGHT + facing**2]).astype(np.float32)


def _twins(surfels: np.ndarray, patch: np.ndarray, radius: float) -> np.ndarray:
    """For each surfel, the index of the patch's point at the same place, or -1."""
    cells = Neighbours(patch, radius)
    found = cells.nearest(surfels)
    return np.where(found >= 0, cells.order[found], -1)


def _colours(clouds: Sequence[Cloud], twins: Sequence[np.ndarray]) -> tuple[np.ndarray | None, np.ndarray | None]:
    pictures = [cloud.colour[twin] for cloud, twin in zip(clouds, twins, strict=True) if cloud.colour is not None]
    if len(pictures) < len(clouds):
        return None, None
    own, seen = np.stack(pictures, axis=1), np.column_stack(twins)[..., None] >= 0
    blend = (own.sum(axis=1, where=seen) / np.maximum(seen.sum(axis=1), 1) + 0.5).astype(np.uint8)
    return blend, np.where(seen, own, blend[:, None])
