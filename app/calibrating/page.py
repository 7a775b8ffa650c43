"""A calibration's page: verdict, figures, residuals, coverage and the rig in 3D."""

from typing import Any

import cv2
import numpy as np

from phytoscan.app.web.pages import image_uri, render_page
from phytoscan.calibration.solving.adjustment import Fit, rms
from phytoscan.calibration.solving.model import apply
from phytoscan.calibration.verdict import Result
from phytoscan.core.camera import Camera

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
_TILE, _ARROW = 420, 7.0


def calibration_page(result: Result, title: str) -> str:
    """HTML that opens offline."""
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
    table = [(label, form.format(figures[key])) for key, (label, form) in _FIGURES.items() if key in figures]
    return render_page("calibration.html", title=title, result=result, figures=table, **values)


def _residual_map(fit: Fit, camera: int) -> np.ndarray:
    """RGB picture of where a camera saw corners, each with its error drawn so that the usual one is a few pixels."""
    size, rows = np.array(fit.seen.sizes[camera]), np.flatnonzero(fit.seen.camera == camera)
    scale = _TILE / size.max()
    image = np.full((*np.ceil(size * scale).astype(int)[::-1], 3), 222, np.uint8)
    places = np.rint(16 * scale * fit.seen.pixels[rows]).astype(np.int32)
    cv2.fillConvexPoly(image, cv2.convexHull(places), (255, 255, 255), cv2.LINE_AA, 4)
    tips = places + np.rint(16 * np.clip(_ARROW * fit.errors[rows] / rms(fit.errors[fit.kept]), -40, 40)).astype(
        np.int32
    )
    for chosen, colour in ((fit.kept[rows], (28, 107, 58)), (~fit.kept[rows], (205, 40, 30))):
        cv2.polylines(image, list(np.stack([places, tips], axis=1)[chosen]), False, colour, 1, cv2.LINE_AA, 4)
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
