"""A triangle rasteriser, which sees through the simulator's own lens."""

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.geometry import transform_points
from phytoscan.core.jit import kernel
from phytoscan.simulation.mesh import Mesh
from phytoscan.simulation.rendering.lens import image_points


def to_screen(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(N, 3) float64 column, row and nearness (1 / depth) of world points (N, 3). NaN where the lens has no image."""
    local = transform_points(camera.camera_from_world, points)
    return np.column_stack([image_points(camera, local), 1 / np.maximum(local[:, 2], 1e-9)])


@kernel
def _fill(screen: np.ndarray, faces: np.ndarray, colours: np.ndarray, nearest: np.ndarray, image: np.ndarray) -> None:
    """Draw faces at pixel centres into `nearest` (h, w) and, unless it is empty, into `image` (h, w, 3)."""
    height, width = nearest.shape
    coloured = image.size > 0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        if screen[a, 1] > screen[b, 1]:
            a, b = b, a
        if screen[b, 1] > screen[c, 1]:
            b, c = c, b
        if screen[a, 1] > screen[b, 1]:
            a, b = b, a
        ax, ay, az = screen[a, 0], screen[a, 1], screen[a, 2]
        bx, by, cx, cy = screen[b, 0] - ax, screen[b, 1] - ay, screen[c, 0] - ax, screen[c, 1] - ay
        area = bx * cy - cx * by
        if not abs(area) > 1e-9:  # Also true of NaN.
            continue
        per_area, bz, cz = 1 / area, screen[b, 2] - az, screen[c, 2] - az
        for row in range(int(np.ceil(max(ay, 0.0))), int(np.ceil(min(screen[c, 1], height)))):
            y = row - ay
            long = cx * y / cy
            short = bx * y / by if y < by or cy == by else bx + (cx - bx) * (y - by) / (cy - by)
            first, last = max(ax + min(long, short), 0.0), min(ax + max(long, short), width)
            for column in range(int(np.ceil(first)), int(np.ceil(last))):
                x = column - ax
                to_b, to_c = (x * cy - cx * y) * per_area, (bx * y - x * by) * per_area
                nearness = az + to_b * bz + to_c * cz
                if nearness > nearest[row, column]:
                    nearest[row, column] = nearness
                    if coloured:
                        for band in range(3):
                            mix = (1 - to_b - to_c) * colours[a, band] + to_b * colours[b, band]
                            image[row, column, band] = min(mix + to_c * colours[c, band] + 0.5, 255.0)


def paint(image: np.ndarray, screen: np.ndarray, faces: np.ndarray, colours: np.ndarray) -> None:
    """Draw the nearest faces over a uint8 `image` (h, w, 3). `colours` (V, 3) run from 0 to 255."""
    _fill(screen, faces, np.ascontiguousarray(colours, np.float32), np.zeros(image.shape[:2], np.float32), image)


def nearness(shape: tuple[int, int], screen: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(h, w) float32: the nearness of the nearest face at each pixel's centre, or 0 where there is none."""
    nearest = np.zeros(shape, np.float32)
    _fill(screen, faces, np.zeros((0, 3), np.float32), nearest, np.zeros((0, 0, 3), np.uint8))
    return nearest


def cover(shape: tuple[int, int], screen: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(h, w) bool: the pixels whose centre lies in a face."""
    return nearness(shape, screen, faces) > 0


def top_view_area(mesh: Mesh, pixels: int = 1000) -> float:
    """The square millimetres that a mesh covers, seen from straight above."""
    xy = mesh.vertices[:, :2].astype(float)
    size = np.ptp(xy, axis=0).max() / pixels
    screen = np.column_stack([(xy - xy.min(axis=0)) / size, np.ones(len(xy))])
    return float(np.count_nonzero(cover((pixels, pixels), screen, mesh.faces)) * size**2)
