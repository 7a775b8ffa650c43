"""Small pictures of a capture's views, with the silhouettes that were used drawn on them."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from phytoscan.app.web.pages import image_uri
from phytoscan.core.capture import Capture, Frame
from phytoscan.core.formats.files import natural_key
from phytoscan.core.formats.images import as_rgb8, to_eight_bits
from phytoscan.core.threads import parallel_map

TILE_PIXELS = 640
OUTLINE = (255, 40, 160)


def shrink(image: np.ndarray) -> np.ndarray:
    """The image with at most `TILE_PIXELS` on its longer side."""
    # A whole factor takes OpenCV's quick path.
    factor = -(-max(image.shape[:2]) // TILE_PIXELS)
    size = (max(1, image.shape[1] // factor), max(1, image.shape[0] // factor))
    return cv2.resize(image[: size[1] * factor, : size[0] * factor], size, interpolation=cv2.INTER_AREA)


def as_shown(image: np.ndarray) -> np.ndarray:
    """(h, w, 3) uint8 of any frame, such as one of 12 bits in 16."""
    ((pixels,),) = to_eight_bits([image])
    return as_rgb8(np.asarray(pixels))


def outlined(image: np.ndarray | None, mask: np.ndarray) -> np.ndarray:
    """A small RGB picture of a view with its silhouette's outline, or of the silhouette alone."""
    cover = shrink(mask.astype(bool, copy=False).view(np.uint8) * np.uint8(255))
    if image is None:
        return as_rgb8(255 - cover // 4 * 3)
    picture, inside = as_shown(shrink(image)), (cover > 60).view(np.uint8)
    picture[cv2.dilate(inside, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > inside] = OUTLINE
    return picture


class Tiles:
    """Collects the views that carving shows to `add`. Those of structured light are read from the capture."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.views: dict[str, tuple[np.ndarray | None, np.ndarray]] = {}

    def add(self, camera: str, image: np.ndarray | None, mask: np.ndarray) -> None:
        self.views[camera] = image, mask

    def finish(self, summary: dict[str, Any]) -> list[dict[str, str]]:
        """A `picture`, a `caption` and the name of its `camera` in the summary, for each view."""
        names = [camera["name"] for camera in summary.get("cameras", ())]
        if self.capture.rig_kind.method == "structured_light":
            frames = [frame for frame in self.capture.select("colour") if frame.stop < len(names)]
            return parallel_map(lambda frame: self._stop_tile(frame, names[frame.stop]), frames)
        return parallel_map(lambda name: self._view_tile(name, summary), sorted(self.views, key=natural_key))

    def _view_tile(self, camera: str, summary: dict[str, Any]) -> dict[str, str]:
        picture = image_uri(outlined(*self.views[camera]))
        return {"picture": picture, "caption": _caption(camera, summary), "camera": camera}

    def _stop_tile(self, frame: Frame, camera: str) -> dict[str, str]:
        angle = f", {self.capture.angles[frame.stop]:g}°" if frame.stop < len(self.capture.angles) else ""
        picture = image_uri(as_shown(shrink(self.capture.load(frame))))
        return {"picture": picture, "caption": f"stop {frame.stop}{angle}", "camera": camera}


def tile_camera(tile: Mapping[str, str]) -> str:
    """The name of a tile's camera. Results of the first release have it only in the caption."""
    return tile.get("camera", tile["caption"].partition(":")[0])


def _caption(name: str, summary: dict[str, Any]) -> str:
    if f"left_out:{name}" in summary["flags"]:
        return f"{name}: left out"
    coverage = summary["coverage"].get(name)
    return name if coverage is None else f"{name}: {coverage:.0%} covered"
