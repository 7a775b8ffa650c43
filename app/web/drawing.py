"""A plant's stem, nodes and leaves as lines, to draw in the viewer and over the photographs."""

from typing import Any, TypedDict

import numpy as np

from phytoscan.app.pictures import number_colours
from phytoscan.core.camera import Camera

LINE_POINTS = 32  # Enough for a line to look smooth over a whole photograph.
TEXT_SHARE = 1 / 26  # The height of a leaf's number, as a share of a photograph's longer side.


class DrawnLeaf(TypedDict):
    rank: int
    colour: str
    midrib: list[list[float]]


class Drawing(TypedDict):
    """Lines of points in mm. The stem runs upwards, and each midrib starts at its node."""

    stem: list[list[float]]
    leaves: list[DrawnLeaf]


def leaf_colour(rank: int) -> str:
    """As CSS."""
    return f"#{number_colours(rank).tobytes().hex()}"


def draw_organs(organs: Any) -> Drawing:
    """The lines of a shoot's organs, of a panicle's, or of None."""
    from phytoscan.traits.shoots.organs import ShootOrgans

    if not isinstance(organs, ShootOrgans):
        return {"stem": [] if organs is None else _line(organs.axis.points), "leaves": []}
    leaves: list[DrawnLeaf] = [
        {"rank": int(leaf.rank), "colour": leaf_colour(leaf.rank), "midrib": _line(np.vstack([leaf.node, leaf.midrib]))}
        for leaf in organs.leaves
    ]
    return {"stem": _line(organs.stem.points), "leaves": leaves}


def _line(points: np.ndarray) -> list[list[float]]:
    kept = np.unique(np.linspace(0, len(points) - 1, LINE_POINTS).round().astype(int))
    return np.round(points[kept].astype(float), 2).tolist()


def overlay(drawing: Drawing, camera: Camera) -> dict[str, Any]:
    """The drawing in a camera's pixels, for SVG. What lies behind the camera is left out."""

    def seen(line: list[list[float]]) -> np.ndarray:
        pixels = camera.project(np.reshape(line, (-1, 3))) + 0.5  # SVG has a pixel's corner at the integers.
        return pixels[np.isfinite(pixels).all(axis=1)].round(1)

    def listed(pixels: np.ndarray) -> str:
        return " ".join(f"{x:g},{y:g}" for x, y in pixels.tolist())

    text, leaves = TEXT_SHARE * max(camera.size), []
    for leaf in drawing["leaves"]:
        if len(pixels := seen(leaf["midrib"])):
            # The number stands at the last point that leaves room for it in the picture.
            roomy = pixels[((pixels > text) & (pixels < np.subtract(camera.size, text))).all(axis=1)]
            places = {"node": pixels[0].tolist(), "number": roomy[-1].tolist() if len(roomy) else None}
            leaves.append({**leaf, "midrib": listed(pixels), **places})
    return {"size": camera.size, "text": round(text, 1), "stem": listed(seen(drawing["stem"])), "leaves": leaves}
