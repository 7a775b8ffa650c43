"""The default way to carve: check the hull against its silhouettes, and mend what can be mended."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.reconstruction.carving.carver import carve
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.packed_masks import Masks, pack_masks
from phytoscan.reconstruction.carving.repair.agreement import Agreement, measure_agreement
from phytoscan.reconstruction.carving.repair.outlines import REACH
from phytoscan.reconstruction.carving.repair.poses import PoseFit, refine_poses
from phytoscan.reconstruction.carving.repair.specks import drop_specks
from phytoscan.reconstruction.carving.repair.thin_parts import recover_thin_parts
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume

log = logging.getLogger(__name__)

_MAX_MISSED = 0.025
_MAX_BLOCKING = 0.08
_MAX_DISSENT = 0.06
_MAX_EXCESS = 0.06  # Of the frame. Seams in the walls and a corner of floor fill less.
_SOUND_POSES = 0.4  # Pixels by which outline rays miss when only the pixel grid is to blame.
_LEAST_SHIFT = 2.0  # Pixels. Uneven silhouettes alone move a fitted pose by less.


@dataclass(frozen=True, eq=False)
class Carving:
    """A hull and how it came about.

    `cameras` holds every view, as it was used. `left_out` gives the reason for each view that was not, by its number.
    `shift_px` says how far each pose was corrected, if any was. `recovered` counts the voxels put back into thin parts.
    """

    hull: Hull
    cameras: list[Camera]
    left_out: dict[int, str] = field(default_factory=dict)
    shift_px: dict[int, float] = field(default_factory=dict)
    recovered: int = 0


def _outliers(agreement: Agreement, masks: Masks, cameras: Sequence[Camera]) -> dict[int, str]:
    """The views that disagree grossly with the rest, and how."""
    blocking, unsupported = agreement.blocking, agreement.unsupported
    filled = np.array([masks.count(view) / np.prod(camera.size) for view, camera in enumerate(cameras)])
    blank = filled == 0
    found = {
        int(view): "its silhouette is blank"
        if blank[view]
        else f"its silhouette lacks at least {blocking[view]:.0%} of the plant"
        for view in np.argsort(-blocking)
        if blocking[view] > max(_MAX_BLOCKING, 3 * np.median(blocking), blocking.max() / 2)
        and (blank[view] or len(blocking) > 3)
    }
    if found or len(blocking) <= 3:
        return found
    # A view that blocks the plant makes the others look too full, so this is judged only when none does.
    excess = unsupported * filled
    usual = np.sort(excess)[-1 - max(1, len(unsupported) // 5)]
    return {
        int(view): f"{unsupported[view]:.0%} of its silhouette is where the other views see nothing"
        for view in np.flatnonzero(excess > _MAX_EXCESS + 2 * usual)
    }


class _Attempt:
    """The hull of the views that are not left out, and how well it fits them."""

    def __init__(self, cameras: Sequence[Camera], masks: Masks, grid: Grid, left_out: dict[int, str]) -> None:
        self.left_out, self.used = left_out, [view for view in range(len(cameras)) if view not in left_out]
        self.cameras, self.masks = [cameras[view] for view in self.used], masks.select(self.used)
        self.shared = find_shared_volume(self.cameras)
        self.hull = carve(self.cameras, self.masks, grid, self.shared.quorum)
        self.agreement = measure_agreement(self.cameras, self.masks, self.hull, self.shared)

    @property
    def poor(self) -> bool:
        return self.agreement.missed > _MAX_MISSED

    def cleaned(self) -> Hull:
        return drop_specks(self.cameras, self.hull, self.shared.most)

    def can_spare(self, views: Collection[int]) -> bool:
        """Whether there are `views`, and most would remain without them."""
        return len(views) > 0 and 2 * (len(self.left_out) + len(views)) < len(self.left_out) + len(self.used)


def _screen(cameras: Sequence[Camera], masks: Masks, grid: Grid, left_out: dict[int, str]) -> _Attempt:
    """Carve, leaving out more views until the rest roughly agree."""
    attempt = _Attempt(cameras, masks, grid, left_out)
    found = _outliers(attempt.agreement, attempt.masks, attempt.cameras)
    if not attempt.can_spare(found):
        return attempt
    without = _screen(cameras, masks, grid, left_out | {attempt.used[view]: reason for view, reason in found.items()})
    # If nothing is left to see either way, the fault is not in those views.
    return without if without.agreement.explained > 0.3 else attempt


def _lost(attempt: _Attempt, fit: PoseFit) -> list[int]:
    """The views that were moved far and still disagree with the rest."""
    dissenting = attempt.agreement.dissenting
    alone = (dissenting > max(_MAX_DISSENT, 6 * np.median(dissenting))) & (fit.shift_px > 4 * _LEAST_SHIFT)
    alone |= attempt.poor & (fit.shift_px > 2 * REACH)
    return [attempt.used[view] for view in np.flatnonzero(alone)] if len(attempt.used) > 3 else []


def carve_robustly(
    cameras: Sequence[Camera],
    masks: Sequence[np.ndarray],
    grid: Grid,
    refine: bool = True,
    left_out: dict[int, str] | None = None,
) -> Carving:
    """Carve with the views that agree, refining their poses and recovering thin parts if the hull fits them poorly.

    A view has no say on what it cannot see, and a voxel needs two thirds of the views to see it. Fewer than half of the
    views are ever left out. `left_out` gives, by number, the reason for any that are known to be bad.
    """
    packed, final, shifts = pack_masks(masks), list(cameras), {}
    attempt = _screen(cameras, packed, grid, left_out or {})
    if not (refine and attempt.poor):
        return Carving(attempt.cleaned(), final, attempt.left_out)

    log.info("The hull misses %.0f%% of the plant: refining poses and thin parts", 100 * attempt.agreement.missed)
    fit = refine_poses(attempt.cameras, [masks[view] for view in attempt.used], rays=2000, enough=_SOUND_POSES)
    if fit.shift_px.max() >= _LEAST_SHIFT and fit.after_px < fit.before_px:
        for view, camera, shift in zip(attempt.used, fit.cameras, fit.shift_px.tolist(), strict=True):
            final[view], shifts[view] = camera, shift
        attempt = _Attempt(final, packed, grid, attempt.left_out)
        if attempt.can_spare(lost := _lost(attempt, fit)):
            reasons = dict.fromkeys(lost, "its pose is too far off its calibration to be corrected")
            return carve_robustly(cameras, masks, grid, refine, attempt.left_out | reasons)
    hull = carved = attempt.cleaned()
    if attempt.poor and fit.rays:
        hull = recover_thin_parts(
            attempt.cameras, attempt.masks, hull, attempt.shared.quorum, min(2 + 4 * fit.after_px, 6)
        )
    return Carving(hull, final, attempt.left_out, shifts, hull.count - carved.count)
