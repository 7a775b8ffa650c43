"""Whether to trust a fit, and why."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from phytoscan.calibration.solving.adjustment import MIN_NOISE_PX, Fit, covariance, rms
from phytoscan.calibration.solving.model import CAMERA, LENS
from phytoscan.calibration.solving.observations import listed
from phytoscan.calibration.solving.uncertainty import (
    bound,
    cross_check,
    in_view,
    plausible_errors,
    triangulation_shifts,
    with_bias,
    without_rigid_part,
    working_volume,
)
from phytoscan.core.calibration import Calibration, Quality

Level = Literal["good", "poor", "refused"]

MIN_POSES = 3
# Each pair is the limit for a good verdict, then the limit past which the result is refused.
HELD_OUT_PX = (1.0, 5.0)  # On pictures of up to 2000 pixels a side, and in proportion on larger ones.
REJECTED_SHARE = (0.05, 0.3)
TILT_DEGREES = (20.0, 8.0)
FOCAL_SHARE_PER_PX = (0.03, 0.15)
UNCERTAINTY_SHARE = (0.003, 0.05)  # Of the working volume's diagonal.
MIN_COVERAGE = 0.25
_USUAL_SIDE_PX = 2000  # The picture length that `HELD_OUT_PX` is stated for.
_MANY_LOST = 0.2  # Of a camera's views. Blur and glare spoil fewer.


class Finding(NamedTuple):
    """A sentence for the user, and the best verdict that it allows."""

    level: Level
    text: str


@dataclass(frozen=True, eq=False)
class Result:
    """What a routine found. `calibration` and `fit` are None if it was refused before anything could be solved.

    `figures` become the file's `quality.details`, and `volume` (n, 4) holds points with their uncertainty in mm.
    """

    findings: tuple[Finding, ...]
    calibration: Calibration | None = None
    fit: Fit | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    volume: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))

    @property
    def verdict(self) -> Level:
        levels = {finding.level for finding in self.findings}
        return "refused" if "refused" in levels else "poor" if "poor" in levels else "good"

    def with_findings(self, *findings: Finding) -> "Result":
        """With more findings, and the calibration's `quality` brought up to date."""
        order = ("refused", "poor", "good")
        result = replace(self, findings=tuple(sorted((*self.findings, *findings), key=lambda f: order.index(f.level))))
        if self.calibration is None:
            return result
        details = {**self.figures, "findings": [finding.text for finding in result.findings]}
        quality = Quality(details.pop("rms_px"), details.pop("held_out_rms_px"), result.verdict, details)
        return replace(result, calibration=replace(self.calibration, quality=quality))


def refusal(reason: str, notes: Sequence[str] = ()) -> Result:
    return Result((Finding("refused", reason), *as_notes(notes)))


def as_notes(texts: Sequence[str]) -> list[Finding]:
    return [Finding("good", text) for text in texts]


def grade(value: float, limits: tuple[float, float]) -> Level:
    """Limits in falling order mean that more is better. NaN is refused."""
    sign = np.sign(limits[1] - limits[0])
    return "good" if sign * value <= sign * limits[0] else "poor" if sign * value <= sign * limits[1] else "refused"


def tilt_spread(normals: np.ndarray) -> float:
    """The largest angle in degrees between boards with these (n, 3) unit normals."""
    return float(np.degrees(np.arccos(np.min(np.abs(normals @ normals.T), initial=1.0))))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The `figures` of any fit, its `plausible_errors`, and findings on its errors and its lenses."""

    figures: dict[str, Any]
    errors: np.ndarray
    findings: list[Finding]


def examine(fit: Fit) -> Evidence:
    """Hold poses out, and judge the errors and the conditioning of each lens that was solved for."""
    seen, kept, spread, held = fit.seen, fit.kept, covariance(fit), cross_check(fit)
    noise = max(rms(fit.errors[kept]) / np.sqrt(2), MIN_NOISE_PX)
    tested, cameras = np.isfinite(held.errors[:, 0]), {}
    for index, name in enumerate(seen.cameras):
        rows, focal = kept & (seen.camera == index), CAMERA * index + LENS.start
        poses = np.unique(seen.pose[rows])
        cameras[name] = {
            "poses": len(poses),
            "corners": int(rows.sum()),
            "rms_px": rms(fit.errors[rows]),
            "held_out_rms_px": rms(held.errors[rows & tested]),
            "coverage": seen.coverage(index),
            "tilt_degrees": tilt_spread(fit.model.world_from_board[poses, :3, 2]),
            "focal_share_per_px": float(np.sqrt(spread[focal, focal]) / noise / fit.model.lenses[index, 0]),
        }
    figures = {
        "board": str(seen.board),
        "poses": len(np.unique(seen.pose[kept])),
        "corners": len(seen),
        "rejected_share": float(1 - kept.mean()),
        "rms_px": rms(fit.errors[kept]),
        "rms_with_rejected_px": rms(fit.errors),
        "held_out_rms_px": rms(held.errors[tested]),
        "cameras": cameras,
    }
    findings = [*_lens_findings(fit, cameras), *_error_findings(fit, figures)]
    return Evidence(figures, plausible_errors(spread, held.changes), findings)


def _graded(cameras: dict[str, Any], key: str, limits: tuple[float, float]) -> Iterator[tuple[Level, str, float]]:
    """For each failing level, the cameras at it and their worst value."""
    worst = max if limits[1] > limits[0] else min
    for level in ("refused", "poor"):
        if names := [name for name, own in cameras.items() if grade(own[key], limits) == level]:
            yield level, listed(names), worst(cameras[name][key] for name in names)


def _lens_findings(fit: Fit, cameras: dict[str, Any]) -> Iterator[Finding]:
    solved = {
        name: own for (name, own), free in zip(cameras.items(), fit.problem.cameras, strict=True) if free[LENS].any()
    }
    for level, names, value in _graded(solved, "tilt_degrees", TILT_DEGREES):
        yield Finding(
            level,
            f"Poor conditioning: the board poses seen by {names} are parallel to within {value:.0f} degrees. "
            "Add poses tilted 30 degrees each way.",
        )
    for level, names, value in _graded(solved, "focal_share_per_px", FOCAL_SHARE_PER_PX):
        yield Finding(
            level,
            f"Poor conditioning: one pixel of corner noise moves the focal length of {names} by {value:.0%}. "
            "Add strongly tilted poses that fill the picture.",
        )
    for level, names, value in _graded(solved, "coverage", (MIN_COVERAGE, 0.0)):
        yield Finding(
            level, f"The board covered as little as {value:.0%} of the picture of {names}. Show it nearer the edges."
        )


def held_out_limits(fit: Fit) -> tuple[float, float]:
    """`HELD_OUT_PX` for pictures of this fit's size."""
    scale = max(1.0, np.max(fit.seen.sizes) / _USUAL_SIDE_PX)
    return HELD_OUT_PX[0] * scale, HELD_OUT_PX[1] * scale


def _error_findings(fit: Fit, figures: dict[str, Any]) -> Iterator[Finding]:
    seen, limits = fit.seen, held_out_limits(fit)
    for level, names, value in _graded(figures["cameras"], "held_out_rms_px", limits):
        yield Finding(
            level,
            f"Held-out poses miss by up to {value:.2f} px in {names}. "
            "The board must be flat and held still, and the cameras must not move or refocus.",
        )
    if (level := grade(figures["rejected_share"], REJECTED_SHARE)) != "good":
        yield Finding(level, f"{figures['rejected_share']:.0%} of the corners do not fit and were rejected.")
    lost = seen.seen & ~seen.where(fit.kept).seen
    if views := [f"{seen.cameras[camera]} at {seen.poses[pose]}" for camera, pose in np.argwhere(lost)]:
        yield Finding("good", f"Views dropped because they disagree with the rest: {listed(views)}.")
    if moved := [
        seen.cameras[c] for c in np.flatnonzero(lost.sum(axis=1) > np.maximum(2, _MANY_LOST * seen.seen.sum(axis=1)))
    ]:
        yield Finding(
            "poor", f"Many views of {listed(moved)} disagree with the rest. It may have moved while calibrating."
        )


def too_few_poses(fit: Fit) -> str | None:
    """Why a fit cannot even be examined, if its outliers leave a camera too little."""
    counts = fit.seen.where(fit.kept).seen.sum(axis=1)
    needed = np.where(fit.problem.cameras[:, LENS].any(axis=1), MIN_POSES, 2)
    if names := [name for name, short in zip(fit.seen.cameras, counts < needed, strict=True) if short]:
        return f"Too few views of {listed(names)} agree with the rest."
    if not (np.isfinite(fit.model.lenses).all() and (fit.model.lenses[:, :2] > 0).all()):
        return "Poor conditioning: the poses do not fix the focal lengths. Add poses tilted 30 degrees each way."
    return None


def uncertainty_finding(millimetres: float, points: np.ndarray) -> list[Finding]:
    level = grade(millimetres / np.linalg.norm(np.ptp(points, axis=0)), UNCERTAINTY_SHARE)
    text = f"Points may be off by {millimetres:.2f} mm in the working volume. Add tilted poses all through it."
    return [] if level == "good" else [Finding(level, text)]


def judge_rig(fit: Fit, calibration: Calibration) -> Result:
    """The verdict on cameras that triangulate together.

    The working volume is the calibration's `bounds`, or else the box that the boards filled.
    """
    evidence, cameras, boards = examine(fit), fit.model.cameras(fit.seen), fit.model.world_points(fit.seen)[fit.kept]
    bounds = np.array([boards.min(axis=0), boards.max(axis=0)]) if calibration.bounds is None else calibration.bounds
    points = working_volume(cameras, bounds)
    if len(points) < 4:
        finding = Finding("refused", "No two cameras see the working volume. Check its bounds.")
        return Result((), calibration, fit, evidence.figures).with_findings(*evidence.findings, finding)
    shifts = triangulation_shifts(fit.model, in_view(cameras, points), points, with_bias(evidence.errors, len(cameras)))
    sizes = np.linalg.norm(without_rigid_part(points, shifts), axis=-1)
    figures = {**evidence.figures, "volume": bounds.tolist(), "uncertainty_mm": float(bound(sizes.max(axis=2)))}
    if fit.problem.fixed_pose is not None:
        figures["uncertainty_from_origin_mm"] = float(bound(np.linalg.norm(shifts, axis=-1).max(axis=2)))
    result = Result((), calibration, fit, figures, np.column_stack([points, bound(sizes)]))
    return result.with_findings(*evidence.findings, *uncertainty_finding(figures["uncertainty_mm"], points))
