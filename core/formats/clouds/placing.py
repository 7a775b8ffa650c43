"""From a file's own coordinates to float32 millimetres with z up."""

import logging
from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.columns import StoredCloud
from phytoscan.core.units import millimetres, upright

log = logging.getLogger(__name__)

# Beyond this, float32 steps by more than 0.008 mm, so a cloud that lies farther out is shifted by whole metres.
FAR_MM, SHIFT_STEP_MM = 100_000.0, 1000.0

# Depth cameras write 0 0 0 where they saw nothing. A real point may lie there too, but not this many times,
MISSING_DEPTH_REPEATS = 10
# nor outside a cloud of this many points by more than this share of the cloud's diagonal.
OUTLINE_POINTS, OUTLINE_MARGIN = 100, 0.1


def place(stored: StoredCloud, units: str, up: str, drop_invalid: bool, source: object) -> Cloud:
    """The cloud of `read_cloud`. `source` names it in the log."""
    scale, rotation = _scale(stored, units), upright(up)
    cloud, xyz = stored.cloud, stored.positions
    keep = _usable(xyz, drop_invalid, source)
    if keep is not None:
        cloud, xyz = cloud.select(keep), xyz[keep]
    middle = np.median(xyz[:: len(xyz) // 1000 + 1].astype(float), axis=0) * scale if len(xyz) else np.zeros(3)
    shift = np.where(np.abs(middle) > FAR_MM, np.round(middle / SHIFT_STEP_MM) * SHIFT_STEP_MM, 0.0)
    if shift.any():
        log.info("%s: far from the origin, so (%.0f, %.0f, %.0f) mm is subtracted", source, *rotation @ shift)
    if shift.any() or scale != 1:
        cloud = replace(cloud, xyz=xyz.astype(float, copy=False) * scale - shift)
    if (scale != 1 or xyz.dtype != np.float32) and not np.isfinite(cloud.xyz).all():
        raise InputError(f"a coordinate of {np.abs(xyz).max():g} is too large")
    if rotation[2, 2] != 1:
        normals = None if cloud.normals is None else cloud.normals @ rotation.T
        cloud = replace(cloud, xyz=cloud.xyz @ rotation.T, normals=normals)
    total = rotation @ (shift + scale * np.array(cloud.meta.get("shift", (0.0, 0.0, 0.0))))
    return replace(cloud, meta={**cloud.meta, "shift": total.tolist()}) if total.any() else cloud


def true_positions(cloud: Cloud) -> np.ndarray:
    """(N, 3) float64 mm: where the points were before any shift."""
    return cloud.xyz + np.array(cloud.meta.get("shift", (0.0, 0.0, 0.0)))


def _scale(stored: StoredCloud, units: str) -> float:
    """Millimetres in the file's unit. Since mm is the default, only another unit can contradict the file."""
    given = millimetres(units)
    if stored.unit_mm is not None and given not in (1, stored.unit_mm):
        raise InputError(f"its header gives a unit of {stored.unit_mm:g} mm, not {units}. Leave out --units")
    return stored.unit_mm or given


def _usable(xyz: np.ndarray, drop_invalid: bool, source: object) -> np.ndarray | None:
    """(N,) bool: the points that are real, or None if all are."""
    keep = None
    if not np.isfinite(xyz).all():
        keep = np.isfinite(xyz).all(axis=1)
        if not drop_invalid:
            raise InputError(
                f"point {keep.argmin() + 1} has a coordinate that is NaN, infinite or missing. "
                "`phytoscan convert` drops such points"
            )
        log.warning("%s: dropped %d points with a coordinate that is NaN, infinite or missing", source, (~keep).sum())
    zeros = np.flatnonzero(xyz[:, 2] == 0)
    zeros = zeros[~xyz[zeros].any(axis=1)]
    if len(zeros):
        others = np.ones(len(xyz), bool) if keep is None else keep.copy()
        others[zeros] = False
        if len(zeros) >= MISSING_DEPTH_REPEATS or _origin_is_outside(xyz[others]):
            log.warning("%s: dropped %d points at 0 0 0, which stands for missing depth", source, len(zeros))
            return others
    return keep


def _origin_is_outside(xyz: np.ndarray) -> bool:
    if len(xyz) < OUTLINE_POINTS:
        return False
    low, high = xyz.min(axis=0).astype(float), xyz.max(axis=0).astype(float)
    return bool(np.linalg.norm(np.clip(0, low, high)) > OUTLINE_MARGIN * np.linalg.norm(high - low))
