"""The default way to carve: check the hull against its silhouettes, and mend what can be mended."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.reconstruction.carving.carver import MAX_MISSES, carve
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.packed_masks import Masks, grow_masks, pack_masks
from phytoscan.reconstruction.carving.repair.agreement import Agreement, measure_agreement
from phytoscan.reconstruction.carving.repair.outlines import REACH
from phytoscan.reconstruction.carving.repair.poses import PoseFit, refine_poses
from phytoscan.reconstruction.carving.repair.specks import despeckle, drop_specks
from phytoscan.reconstruction.carving.repair.thin_parts import recover_thin_parts
from phytoscan.reconstruction.carving.volume import MANY_VIEWS, Grid, find_shared_volume

log = logging.getLogger(__name__)

_MAX_MISSED = 0.025  # Of the silhouettes. A sound rig's hull misses less, on its outline.
_MAX_DENIED = 0.002  # Of the silhouettes: what a few of many views may flatly deny before thin parts are looked for.
_MAX_BLOCKING = 0.08  # Of the plant: what one view may deny and stay. A leaf lost in glare is less.
_MAX_DISSENT = 0.06  # Of the other views' silhouettes: what a corrected view may still reject alone.
_MAX_EXCESS = 0.06  # Of the frame. Seams in the walls and a corner of floor fill less.
_SOME_STRAY, _MUCH_STRAY = 0.1, 0.4  # Of the silhouettes: what lies where the other views see nothing.
_LEAST_EXPLAINED = 0.3  # Of the silhouettes. A hull that explains less is not the plant.
_SOUND_POSES_PX = 0.4  # By which outline rays miss when only the pixel grid is to blame.
_LEAST_SHIFT_PX = 2.0  # Uneven silhouettes alone move a fitted pose by less.
_POSE_RAYS = 2000
_MAX_SLACK_PX = 6.0  # How far from a silhouette a thin part is looked for.
_SWAYING_FROM_PX = 0.7  # By which outline rays miss. With less, only thin parts are lost, and nothing is shaved.
_SWAY_PX = 2  # How far a stalk strays from its place between many views, once their poses are corrected.
_SWAYING_VIEWS = 0.15  # Of many views: how many may see a voxel within `_SWAY_PX` of their silhouette, not on it.
_HOLED_VIEWS = 0.03  # Of many views: how many may have a hole in their silhouette, where a stem lies in shade.
_BLIND_VIEWS = 0.1  # Of many views: how many may lack a thin part altogether.


@dataclass(frozen=True, eq=False)
class Carving:
    """A hull and how it came about.

    `cameras` and `masks` hold every view, as it was used. `left_out` gives the reason for each view that was not, by
    its number. `shift_px` says how far each pose was corrected, if any was. `recovered` counts the voxels put back into
    thin parts.
    """

    hull: Hull
    cameras: list[Camera]
    masks: Sequence[np.ndarray]
    left_out: dict[int, str] = field(default_factory=dict)
    shift_px: dict[int, float] = field(default_factory=dict)
    recovered: int = 0

    @property
    def used(self) -> list[int]:
        """The numbers of the views that were not left out."""
        return [view for view in range(len(self.cameras)) if view not in self.left_out]

    @property
    def used_cameras(self) -> list[Camera]:
        return [self.cameras[view] for view in self.used]


def _outliers(agreement: Agreement, masks: Masks, cameras: Sequence[Camera]) -> dict[int, str]:
    """The views that disagree grossly with the rest, and how."""
    blocking, unsupported = agreement.blocking, agreement.unsupported
    filled = np.array([masks.count(view) / np.prod(camera.size) for view, camera in enumerate(cameras)])
    blank = filled == 0
    # A culprit stands well apart from the usual view, and takes much of the blame.
    too_much = max(_MAX_BLOCKING, 3 * np.median(blocking), blocking.max() / 2)
    found = {
        int(view): "its silhouette is blank"
        if blank[view]
        else f"its silhouette lacks at least {blocking[view]:.0%} of the plant"
        for view in np.argsort(-blocking)
        if blocking[view] > too_much and (blank[view] or len(blocking) > 3)
    }
    if found or len(blocking) <= 3:
        return found
    # A view that blocks the plant makes the others look too full, so this is judged only when none does.
    excess = unsupported * filled
    worst_fifth = max(1, len(excess) // 5)
    usual = np.sort(excess)[-1 - worst_fifth]
    return {
        int(view): f"{unsupported[view]:.0%} of its silhouette is where the other views see nothing"
        for view in np.flatnonzero(excess > _MAX_EXCESS + 2 * usual)
    }


class _Attempt:
    """The hull of the views that are not left out, and how well it fits them."""

    def __init__(self, cameras: Sequence[Camera], masks: Masks, grid: Grid, left_out: dict[int, str]) -> None:
        self.all_cameras, self.all_masks, self.grid = cameras, masks, grid
        self.left_out, self.used = left_out, [view for view in range(len(cameras)) if view not in left_out]
        self.cameras, self.masks = [cameras[view] for view in self.used], masks.select(self.used)
        self.shared = find_shared_volume(self.cameras)
        self.hull = carve(self.cameras, self.masks, grid, self.shared.quorum)
        self.agreement = measure_agreement(self.cameras, self.masks, self.hull, self.shared)

    @property
    def poor(self) -> bool:
        return self.agreement.missed > _MAX_MISSED

    @property
    def many(self) -> bool:
        return len(self.used) >= MANY_VIEWS

    def share_of_views(self, share: float) -> int:
        return min(int(share * len(self.used)), MAX_MISSES) if self.many else 0

    def cleaned(self) -> Hull:
        return drop_specks(self.cameras, self.hull, self.shared.most)

    def can_spare(self, views: Collection[int]) -> bool:
        """Whether there are `views`, and most would remain without them."""
        return len(views) > 0 and 2 * (len(self.left_out) + len(views)) < len(self.left_out) + len(self.used)


def _screen(attempt: _Attempt) -> _Attempt:
    """Leave out more views until the rest roughly agree."""
    found = _outliers(attempt.agreement, attempt.masks, attempt.cameras)
    if not attempt.can_spare(found):
        return attempt
    left_out = attempt.left_out | {attempt.used[view]: reason for view, reason in found.items()}
    without = _screen(_Attempt(attempt.all_cameras, attempt.all_masks, attempt.grid, left_out))
    # If nothing is left to see either way, the fault is not in those views.
    return without if without.agreement.explained > _LEAST_EXPLAINED else attempt


def _suspect_silhouettes(attempt: _Attempt) -> bool:
    """Whether many silhouettes hold clutter. A little is carved away by the other views, unless the fit is bad too."""
    stray = attempt.agreement.stray
    troubled = attempt.poor or bool(_outliers(attempt.agreement, attempt.masks, attempt.cameras))
    return stray > (_SOME_STRAY if troubled else _MUCH_STRAY)


def _lost(attempt: _Attempt, fit: PoseFit) -> list[int]:
    """The views that were moved far and still disagree with the rest."""
    dissenting = attempt.agreement.dissenting
    alone = (dissenting > max(_MAX_DISSENT, 6 * np.median(dissenting))) & (fit.shift_px > 4 * _LEAST_SHIFT_PX)
    alone |= attempt.poor & (fit.shift_px > 2 * REACH)
    return [attempt.used[view] for view in np.flatnonzero(alone)] if len(attempt.used) > 3 else []


def _with_thin_parts(attempt: _Attempt, miss_px: float) -> Hull:
    """The hull with what it lacks put back, where outline rays pass `miss_px` from the other silhouettes."""
    cameras, masks, quorum, hull = attempt.cameras, attempt.masks, attempt.shared.quorum, attempt.hull
    if attempt.many and miss_px > _SWAYING_FROM_PX:
        # Each view shaves its own error off a stalk, so some of many must be forgiven. A broad leaf would swell
        # without end, which is why they are forgiven only a few pixels.
        forgiving = carve(cameras, masks, hull.grid, quorum, attempt.share_of_views(_SWAYING_VIEWS))
        grown = grow_masks(masks, [_SWAY_PX] * len(cameras))
        hull = forgiving & carve(cameras, grown, hull.grid, quorum, attempt.share_of_views(_HOLED_VIEWS))
    hull = drop_specks(cameras, hull, attempt.shared.most)
    slack_px = min(_SWAY_PX + (1 if attempt.many else 4) * miss_px, _MAX_SLACK_PX)
    hull = recover_thin_parts(cameras, masks, hull, quorum, slack_px, attempt.share_of_views(_BLIND_VIEWS))
    return despeckle(hull) if attempt.many else hull


def _mend(attempt: _Attempt, masks: Sequence[np.ndarray]) -> Carving:
    """Refine the poses and recover thin parts, as far as the attempt needs it."""
    start, cameras, shifts, miss_px = attempt, list(attempt.all_cameras), {}, 0.0
    if attempt.poor:
        log.info("The hull misses %.0f%% of the plant: refining poses and thin parts", 100 * attempt.agreement.missed)
        fit = refine_poses(attempt.cameras, [masks[view] for view in attempt.used], None, _POSE_RAYS, _SOUND_POSES_PX)
        if not fit.rays:
            return Carving(attempt.cleaned(), cameras, masks, attempt.left_out)
        if fit.shift_px.max() >= _LEAST_SHIFT_PX and fit.after_px < fit.before_px:
            for view, camera, shift in zip(attempt.used, fit.cameras, fit.shift_px.tolist(), strict=True):
                cameras[view], shifts[view] = camera, shift
            attempt = _Attempt(cameras, start.all_masks, start.grid, start.left_out)
            if attempt.can_spare(lost := _lost(attempt, fit)):
                left_out = start.left_out | dict.fromkeys(
                    lost, "its pose is too far off its calibration to be corrected"
                )
                return _mend(_screen(_Attempt(start.all_cameras, start.all_masks, start.grid, left_out)), masks)
        miss_px = fit.before_px if attempt.many and not shifts else fit.after_px
    hull = carved = attempt.cleaned()
    if attempt.poor or (attempt.many and attempt.agreement.denied > _MAX_DENIED):
        hull = _with_thin_parts(attempt, miss_px)
    return Carving(hull, cameras, masks, attempt.left_out, shifts, max(0, hull.count - carved.count))


def carve_robustly(
    cameras: Sequence[Camera],
    masks: Sequence[np.ndarray],
    grid: Grid,
    refine: bool = True,
    other_masks: Callable[[], Sequence[np.ndarray] | None] | None = None,
) -> Carving:
    """Carve with the views that agree, refining their poses and recovering thin parts if the hull fits them poorly.

    A view has no say on what it cannot see, and a voxel needs `quorum_of` the views to see it. Fewer than half of the
    views are ever left out. When many disagree, `other_masks` is asked first, and its masks are used if they agree
    much better.
    """
    attempt = _Attempt(cameras, pack_masks(masks), grid, {})
    if other_masks and _suspect_silhouettes(attempt) and (others := other_masks()):
        second = _Attempt(cameras, pack_masks(others), grid, {})
        old, new = attempt.agreement, second.agreement
        if new.stray < old.stray / 2 and new.missed < 2 * old.missed + _MAX_MISSED and new.explained > _LEAST_EXPLAINED:
            attempt, masks = second, others
    attempt = _screen(attempt)
    return _mend(attempt, masks) if refine else Carving(attempt.cleaned(), list(cameras), masks, attempt.left_out)
