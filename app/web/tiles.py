"""Small pictures of a capture's views, with the silhouettes that were used drawn on them."""

from typing import Any

import cv2
import numpy as np

from phytoscan.app.web.pages import image_uri
from phytoscan.core.capture import Capture, Frame
from phytoscan.core.formats.images import as_rgb8
from phytoscan.core.threads import parallel_map

TILE_PIXELS = 480
OUTLINE = (255, 40, 160)


def shrink(image: np.ndarray) -> np.ndarray:
    """The image with at most `TILE_PIXELS` on its longer side."""
    # A whole factor takes OpenCV's quick path.
    factor = -(-max(image.shape[:2]) // TILE_PIXELS)
    size = (max(1, image.shape[1] // factor), max(1, image.shape[0] // factor))
    return cv2.resize(image[: size[1] * factor, : size[0] * factor], size, interpolation=cv2.INTER_AREA)


def outlined(image: np.ndarray | None, mask: np.ndarray) -> np.ndarray:
    """A small RGB picture of a view with its silhouette's outline, or of the silhouette alone."""
    cover = shrink(mask.astype(bool, copy=False).view(np.uint8) * np.uint8(255))
    if image is None:
        return as_rgb8(255 - cover // 4 * 3)
    picture, inside = as_rgb8(shrink(image)), (cover > 60).view(np.uint8)
    picture[cv2.dilate(inside, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > inside] = OUTLINE
    return picture


class Tiles:
    """Collects a booth's views as `reconstruct` shows them to `add`. A turntable's are read from the capture."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.pictures: dict[str, str] = {}

    def add(self, camera: str, image: np.ndarray | None, mask: np.ndarray) -> None:
        self.pictures[camera] = image_uri(outlined(image, mask))

    def finish(self, summary: dict[str, Any]) -> list[dict[str, str]]:
        """A `picture` and a `caption` for each view."""
        if self.capture.rig == "turntable":
            return parallel_map(self._stop_tile, self.capture.select("colour"))
        names = [camera.name for camera in self.capture.calibration.cameras if camera.name in self.pictures]
        return [{"picture": self.pictures[name], "caption": _caption(name, summary)} for name in names]

    def _stop_tile(self, frame: Frame) -> dict[str, str]:
        angle = f", {self.capture.angles[frame.stop]:g}°" if frame.stop < len(self.capture.angles) else ""
        return {"picture": image_uri(as_rgb8(shrink(self.capture.load(frame)))), "caption": f"stop {frame.stop}{angle}"}


def _caption(name: str, summary: dict[str, Any]) -> str:
    if f"left_out:{name}" in summary["flags"]:
        return f"{name}: left out"
    coverage = summary["coverage"].get(name)
    return name if coverage is None else f"{name}: {coverage:.0%} covered"
