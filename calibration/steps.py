"""A turntable rig is calibrated in steps. Its file keeps each one's findings, and the table for as long as it holds."""

from dataclasses import replace
from itertools import product
from typing import Any, Literal

import cv2
import numpy as np

from phytoscan.calibration.verdict import Finding, Result
from phytoscan.core.calibration import Calibration, Turntable
from phytoscan.core.camera import Camera
from phytoscan.core.capture import now
from phytoscan.core.geometry import invert, rigid, transform_points

Step = Literal["booth", "lenses", "projector", "turntable"]

# RMS between what an old and a new calibration predict. At this, a camera has turned by about a twentieth of a degree.
UNMOVED_PX = 1.0


def steps_of(calibration: Calibration | None) -> dict[str, Any]:
    """Each step's `time`, `verdict` and `findings`, by its name. Older files give what can be told from them."""
    if calibration is None or not (quality := calibration.quality) or not quality.verdict:
        return {}
    if "steps" in quality.details:
        return dict(quality.details["steps"])

    def entry(verdict: str, details: dict[str, Any]) -> dict[str, Any]:
        return {"time": None, "verdict": verdict, "findings": [[verdict, text] for text in details.get("findings", ())]}

    first = "projector" if calibration.projector else "lenses" if calibration.turntable else "booth"
    if not calibration.turntable:
        return {first: entry(quality.verdict, quality.details)}
    optics = quality.details.get("optics")
    earlier = {first: entry(optics["verdict"], optics)} if optics else {}
    return earlier | {"turntable": entry(quality.verdict, quality.details)}


def as_step(result: Result, step: Step, earlier: dict[str, Any] | None = None) -> Result:
    """The result with its findings recorded as those of `step`, beside the `earlier` steps that it builds on.

    A calibration is no better than its worst step.
    """
    own = {"time": now(), "verdict": result.verdict, "findings": [list(finding) for finding in result.findings]}
    steps = {**(earlier or {}), step: own}
    doubts = [
        Finding("poor", f"The calibration of the {name} was {entry['verdict']}.")
        for name, entry in steps.items()
        if name != step and entry["verdict"] != "good"
    ]
    return replace(result, figures={**result.figures, "steps": steps}).with_findings(*doubts)


def as_table_step(result: Result, calibration: Calibration | None) -> Result:
    """`as_step` for a table that was added to `calibration`, whose own figures are kept as `optics`."""
    earlier = steps_of(calibration)
    if list(earlier) == ["turntable"]:  # That step solved the lens, which is still in use.
        earlier = {"lenses": earlier["turntable"]}
    if calibration and (quality := calibration.quality) and quality.verdict:
        own = {"verdict": quality.verdict, "rms_px": quality.rms_px, "held_out_rms_px": quality.held_out_rms_px}
        details = {key: value for key, value in quality.details.items() if key != "steps"}
        result = replace(result, figures={**result.figures, "optics": details.get("optics") or own | details})
    return as_step(result, "turntable", earlier)


def keep_table(result: Result, old: Calibration) -> Result:
    """A new camera and projector with the table of the `old` calibration, if neither has moved since.

    Otherwise the result has no table, and a finding says why.
    """
    new, table = result.calibration, old.turntable
    if not (new and result.fit and table):
        return result
    old_from_new, miss_px = _change(old, new, result.fit.model.world_points(result.fit.seen))
    if not miss_px <= UNMOVED_PX:
        how = f"moved by {miss_px:.1f} px" if np.isfinite(miss_px) else "been changed"
        text = f"The camera or the projector has {how} since the last calibration, so the table's axis no longer holds."
        note = Finding("good", f"{text} Calibrate the table again before scanning.")
        return as_step(result.with_findings(note), "projector")
    new_from_old = invert(old_from_new)
    moved = Turntable(new_from_old[:3, :3] @ table.axis, transform_points(new_from_old, table.origin), table.scale)
    bounds = None
    if old.bounds is not None:
        corners = transform_points(new_from_old, list(product(*old.bounds.T)))
        bounds = np.array([corners.min(axis=0), corners.max(axis=0)])
    text = "Camera and projector lie to each other as before, so the table's axis is kept."
    kept = replace(result, calibration=replace(new, turntable=moved, bounds=bounds))
    note = Finding("good", f"{text} If you moved the two together, calibrate the table again.")
    of_table = {name: entry for name, entry in steps_of(old).items() if name == "turntable"}
    return as_step(kept.with_findings(note), "projector", of_table)


def _change(old: Calibration, new: Calibration, points: np.ndarray) -> tuple[np.ndarray, float]:
    """`old_from_new` (4, 4) as the camera alone has it, and the RMS pixels by which either device then differs.

    `points` (n, 3) are in the new world. Two calibrations of one lens differ in focal length and principal point, and
    each puts the world where that makes up for it. So the two worlds are not quite the same.
    """
    if not (old.projector and new.projector):
        return np.eye(4), np.inf
    pairs: list[tuple[Camera, Camera]] = [(old.cameras[0], new.cameras[0]), (old.projector, new.projector)]
    if any(before.size != now.size for before, now in pairs):
        return np.eye(4), np.inf
    rays = old.cameras[0].normalise(new.cameras[0].project(points))
    _, turn, shift = cv2.solvePnP(points, rays, np.eye(3), np.zeros(5), flags=cv2.SOLVEPNP_SQPNP)
    old_from_new = invert(old.cameras[0].camera_from_world) @ rigid(cv2.Rodrigues(turn)[0], shift)
    misses = [before.project(transform_points(old_from_new, points)) - now.project(points) for before, now in pairs]
    return old_from_new, float(np.max([np.sqrt(np.mean(np.sum(miss**2, axis=1))) for miss in misses]))
