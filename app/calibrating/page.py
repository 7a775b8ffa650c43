"""A calibration's page: what to do next, each step's findings, figures, residuals, coverage and the rig in 3D."""

from typing import Any, NamedTuple

import cv2
import numpy as np

from phytoscan.app.web.pages import image_uri, render_page
from phytoscan.app.web.wording import short_time
from phytoscan.calibration.solving.adjustment import Fit, rms
from phytoscan.calibration.solving.model import apply
from phytoscan.calibration.steps import steps_of
from phytoscan.calibration.turntable import STOP_ERROR_DEGREES
from phytoscan.calibration.verdict import (
    MIN_COVERAGE,
    REJECTED_SHARE,
    TILT_DEGREES,
    UNCERTAINTY_SHARE,
    Result,
    held_out_limits,
)
from phytoscan.core.camera import Camera
from phytoscan.core.capture import now

_FIGURES = {
    "board": ("Board", "{}"),
    "poses": ("Poses used", "{}"),
    "corners": ("Corners", "{:,}"),
    "rejected_share": ("Corners rejected", "{:.1%}"),
    "rms_px": ("RMS error", "{:.3f} px"),
    "rms_with_rejected_px": ("RMS with the rejected corners", "{:.3f} px"),
    "held_out_rms_px": ("RMS of held-out poses", "{:.3f} px"),
    "uncertainty_mm": ("Uncertainty in the working volume", "{:.3f} mm"),
    "uncertainty_from_origin_mm": ("The same, with that of origin and up", "{:.3f} mm"),
    "axis_uncertainty_mm": ("Uncertainty of the axis's place", "{:.3f} mm"),
    "axis_uncertainty_degrees": ("Uncertainty of the axis's direction", "{:.4f} degrees"),
    "scale": ("True degrees for each commanded", "{:+.5f}"),
    "stop_error_degrees": ("RMS error of the stops", "{:.3f} degrees"),
    "camera_to_axis_mm": ("Camera to axis", "{:.1f} mm"),
}
_STEPS = {"booth": "Cameras", "lenses": "Lenses", "projector": "Camera and projector", "turntable": "Table"}
_TILE_PIXELS = 420
_USUAL_STROKE_PIXELS, _LONGEST_STROKE_PIXELS = 7.0, 40.0
_FRACTION_BITS = 4  # OpenCV draws between pixels when it is given fixed-point numbers.


class _Outcome(NamedTuple):
    """The page's heading: a badge of some `tone`, and three answers. Commands stand in backquotes."""

    badge: str
    tone: str
    file: str
    rig: str
    next_step: str


def _outcome(result: Result, name: str) -> _Outcome:
    calibration = result.calibration
    if result.verdict == "refused" or calibration is None:
        file = f"{name} was not written. An earlier file of that name is as it was."
        rig = "The rig cannot scan with this result."
        return _Outcome("refused", "refused", file, rig, "Put right what is found below, and calibrate again.")
    file = f"{name} was written."
    if calibration.turntable is None and (calibration.projector or "lenses" in steps_of(calibration)):
        rig = "The rig cannot scan a whole turn yet, because the table is still to be calibrated."
        command = f"`phytoscan calibrate turntable --rig RIG.toml -o {name}`"
        first = "Put right what is found below and repeat this step. Then run" if result.verdict == "poor" else "Run"
        return _Outcome("incomplete", "poor", file, rig, f"{first} {command}.")
    if result.verdict == "poor":
        rig = "The rig can scan now, but every plant will be flagged for the poor calibration."
        return _Outcome("poor", "poor", file, rig, "Put right what is found below, and calibrate again.")
    next_step = f"Name {name} as `calibration` in the rig file, and scan. Calibrate again if anything is moved."
    return _Outcome("good", "good", file, "The rig can scan now.", next_step)


def _steps(result: Result) -> list[dict[str, Any]]:
    """The findings of each step that the calibration rests on. The last is the one just done."""
    kept = sorted(steps_of(result.calibration).items(), key=lambda step: step[1]["time"] or "")
    steps = [{**step, "name": _STEPS.get(name, name), "time": short_time(step["time"] or "")} for name, step in kept]
    told = {text for step in steps for _, text in step["findings"]}
    if rest := [finding for finding in result.findings if finding.text not in told]:
        steps.append({"name": "Overall", "time": "", "verdict": result.verdict, "findings": rest})
    return steps


def _limits(result: Result, fit: Fit) -> dict[str, tuple[float, float]]:
    """For each figure that is judged, the most that is good and the most that is not refused."""
    limits = {"held_out_rms_px": held_out_limits(fit), "rejected_share": REJECTED_SHARE}
    limits["stop_error_degrees"] = STOP_ERROR_DEGREES
    if len(result.volume):
        diagonal = float(np.linalg.norm(np.ptp(result.volume[:, :3], axis=0)))
        limits["uncertainty_mm"] = (UNCERTAINTY_SHARE[0] * diagonal, UNCERTAINTY_SHARE[1] * diagonal)
    return limits


def calibration_page(result: Result, title: str) -> str:
    """HTML that opens offline. `title` is the name of the file, which is written unless the result is refused."""
    fit, calibration, figures = result.fit, result.calibration, result.figures
    values: dict[str, Any] = {"cameras": [], "poses": [], "scene": None, "response": None}
    if fit and calibration:
        devices = {device.name: device for device in (*calibration.cameras, calibration.projector) if device}
        values["cameras"] = [
            {"name": name, "device": devices[name], "picture": image_uri(_residual_map(fit, index), ".png"), **own}
            for index, (name, own) in enumerate(figures["cameras"].items())
        ]
        rows = {name: fit.seen.pose == pose for pose, name in enumerate(fit.seen.poses)}
        values["poses"] = [(name, rms(fit.errors[own])) for name, own in rows.items() if own.any()]
        values["scene"] = _scene(result, fit, list(devices.values()))
        values["response"] = None if calibration.response is None else calibration.response.tolist()
    limits = _limits(result, fit) if fit else {}
    values["figures"] = [
        (label, form.format(figures[key]), [form.format(limit) for limit in limits.get(key, ())])
        for key, (label, form) in _FIGURES.items()
        if key in figures
    ]
    return render_page(
        "calibration.html",
        title=title,
        time=short_time(now()),
        outcome=_outcome(result, title),
        steps=_steps(result),
        least_coverage=MIN_COVERAGE,
        least_tilt=TILT_DEGREES,
        **values,
    )


def _residual_map(fit: Fit, camera: int) -> np.ndarray:
    """RGB picture of where a camera saw corners, each with its error drawn so that the usual one is a few pixels."""
    size, rows = np.array(fit.seen.sizes[camera]), np.flatnonzero(fit.seen.camera == camera)
    scale = _TILE_PIXELS / size.max()
    image = np.full((*np.ceil(size * scale).astype(int)[::-1], 3), 222, np.uint8)
    corners = scale * fit.seen.pixels[rows]
    strokes = _USUAL_STROKE_PIXELS * fit.errors[rows] / rms(fit.errors[fit.kept])
    ends = corners + strokes.clip(-_LONGEST_STROKE_PIXELS, _LONGEST_STROKE_PIXELS)
    lines = np.rint(np.stack([corners, ends], axis=1) * 2**_FRACTION_BITS).astype(np.int32)
    cv2.fillConvexPoly(image, cv2.convexHull(lines[:, 0].copy()), (255, 255, 255), cv2.LINE_AA, _FRACTION_BITS)
    for chosen, colour in ((fit.kept[rows], (28, 107, 58)), (~fit.kept[rows], (205, 40, 30))):
        cv2.polylines(image, list(lines[chosen]), False, colour, 1, cv2.LINE_AA, _FRACTION_BITS)
    return image


def _scene(result: Result, fit: Fit, devices: list[Camera]) -> dict[str, Any]:
    """Outlines and dots about the boards' centre, with up along z and the farthest camera at a distance of one."""
    outline = fit.seen.board.centre * [[1, 1, 0], [1, -1, 0], [-1, -1, 0], [-1, 1, 0], [1, 1, 0]]
    boards = apply(fit.model.world_from_board[np.unique(fit.seen.pose), None], outline)
    middle = boards.mean(axis=(0, 1))
    reach = max(np.linalg.norm(device.centre - middle) for device in devices)
    # A world that is the first camera's frame has y down.
    upright = (
        np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
        if np.allclose(devices[0].camera_from_world, np.eye(4))
        else np.eye(3)
    )

    def placed(points: Any) -> list:
        return np.round((np.asarray(points) - middle) @ upright.T / reach, 4).tolist()

    def pyramid(device: Camera) -> list:
        a, b, c, d = device.centre + 0.16 * reach * device.rays(
            np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * device.size
        )
        return placed([device.centre, a, b, device.centre, c, d, device.centre, b, c, d, a])

    table = result.calibration.turntable if result.calibration else None
    return {
        "boards": placed(boards),
        "cameras": [{"name": device.name, "line": pyramid(device)} for device in devices],
        "axis": placed([table.origin, table.origin + 0.5 * reach * table.axis]) if table else [],
        "points": placed(result.volume[:, :3]),
        "shares": np.round(result.volume[:, 3] / result.volume[:, 3].max(initial=1e-9), 2).tolist(),
    }
