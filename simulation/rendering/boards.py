"""A printed board as a booth camera sees it, true to a hundredth of a pixel.

Each pixel is traced back to the paper through OpenCV's lens model, and takes the exact mean of the print over its
footprint from a summed-area table. So there is no sampling pattern to shift an edge.
"""

from functools import lru_cache

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.jit import kernel
from phytoscan.simulation.rendering.look import Look

# Brightness as a share of the walls'.
INK, PAPER, BACK = 0.09, 0.88, 0.7


def render_board(
    camera: Camera,
    texture: np.ndarray,
    size_mm: tuple[float, float],
    world_from_board: np.ndarray,
    rng: np.random.Generator | None = None,
    look: Look | None = None,
    grey: bool = False,
) -> np.ndarray:
    """A uint8 photograph, RGB (h, w, 3) or `grey` (h, w), of a board in the booth. `rng` gives the noise.

    The uint8 `texture` (rows, columns) covers `size_mm` (width, height). The board's frame starts at the outer
    corner of its first pixel, with x along the rows, y down the columns and z into the paper. The back is blank.
    """
    if texture.ndim != 2 or texture.dtype != np.uint8:
        raise InputError(f"a board's texture must be one uint8 channel, not {texture.dtype} {texture.shape}")
    look = look or Look()
    image = look.backdrop(camera)
    white = look.level * look.gains(camera)
    if grey:
        image, white = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None], np.array([white @ [0.299, 0.587, 0.114]])
    camera_from_board = camera.camera_from_world @ world_from_board
    facing = camera_from_board[:3, 2] @ camera_from_board[:3, 3]
    if abs(facing) > 1e-6:
        printed = texture if facing > 0 else np.zeros((1, 1), np.uint8)
        ink, paper = (INK, PAPER) if facing > 0 else (BACK, BACK)
        ray_from_texel = camera_from_board[:3, [0, 1, 3]] * np.r_[np.divide(size_mm, printed.shape[::-1]), 1]
        step, rays, pixels = _ray_grid(camera)
        grid = np.dstack([rays @ np.linalg.inv(ray_from_texel).T, look.falloff(camera, *pixels)])
        _draw(image, grid, step, cv2.integral(printed, sdepth=cv2.CV_64F), ink, (paper - ink) / 255, white)
    return look.expose(image[..., 0] if grey else image, rng)


@lru_cache(maxsize=64)
def _ray_grid(camera: Camera) -> tuple[int, np.ndarray, tuple[np.ndarray, ...]]:
    """A step, the rays (m, n, 3) of every step-th pixel, and those pixels. Rays between them lie within 0.005 px."""
    step = max(1, int(np.sqrt(camera.matrix[0, 0]) / 5))
    pixels = np.meshgrid(*(np.arange(0.0, side + step, step) for side in camera.size))
    bent = np.dstack([*pixels, np.ones_like(pixels[0])]) @ np.linalg.inv(camera.matrix).T
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-9)
    flat = cv2.undistortPoints(bent[..., :2].reshape(-1, 1, 2), np.eye(3), camera.coefficients, criteria=criteria)
    return step, np.dstack([flat.reshape(*bent.shape[:2], 2), bent[..., 2]]), tuple(pixels)


@kernel
def _summed(table: np.ndarray, u: float, v: float) -> float:
    """The sum of the texture above and to the left of a place between texels."""
    column, row = min(int(u), table.shape[1] - 2), min(int(v), table.shape[0] - 2)
    a, b = u - column, v - row
    upper = table[row, column] * (1 - a) + table[row, column + 1] * a
    return upper * (1 - b) + (table[row + 1, column] * (1 - a) + table[row + 1, column + 1] * a) * b


@kernel
def _misses(grid: np.ndarray, i: int, j: int, width: float, height: float) -> bool:
    """Whether a cell of the grid, with its neighbours, lies wholly to one side of the board."""
    left = right = above = below = True
    for row in range(max(i - 1, 0), min(i + 3, grid.shape[0])):
        for column in range(max(j - 1, 0), min(j + 3, grid.shape[1])):
            u, v, w = grid[row, column, 0], grid[row, column, 1], grid[row, column, 2]
            left, right = left and u < 0, right and u > width * w
            above, below = above and v < 0, below and v > height * w
    return left or right or above or below


@kernel
def _draw(
    image: np.ndarray, grid: np.ndarray, step: int, table: np.ndarray, ink: float, contrast: float, white: np.ndarray
) -> None:
    """`grid` (m, n, 4) holds the homogeneous texel coordinates and the light of every `step`-th pixel."""
    height, width = table.shape[0] - 1.0, table.shape[1] - 1.0
    at, by_x, by_y = np.empty(4), np.empty(4), np.empty(4)
    for i in range(grid.shape[0] - 1):
        for j in range(grid.shape[1] - 1):
            if _misses(grid, i, j, width, height):
                continue
            for row in range(i * step, min((i + 1) * step, image.shape[0])):
                down = row / step - i
                for k in range(4):
                    by_y[k] = (grid[i + 1, j, k] - grid[i, j, k]) / step
                    at[k] = grid[i, j, k] * (1 - down) + grid[i + 1, j, k] * down
                    by_x[k] = (grid[i, j + 1, k] * (1 - down) + grid[i + 1, j + 1, k] * down - at[k]) / step
                for column in range(j * step, min((j + 1) * step, image.shape[1])):
                    x = column - j * step
                    depth = 1 / (at[2] + x * by_x[2])
                    u, v = (at[0] + x * by_x[0]) * depth, (at[1] + x * by_x[1]) * depth
                    half_u = np.sqrt((by_x[0] - u * by_x[2]) ** 2 + (by_y[0] - u * by_y[2]) ** 2) * depth / 2
                    half_v = np.sqrt((by_x[1] - v * by_x[2]) ** 2 + (by_y[1] - v * by_y[2]) ** 2) * depth / 2
                    u0, u1 = max(u - half_u, 0.0), min(u + half_u, width)
                    v0, v1 = max(v - half_v, 0.0), min(v + half_v, height)
                    if not (depth > 0 and u1 > u0 and v1 > v0):
                        continue
                    total = _summed(table, u1, v1) - _summed(table, u0, v1)
                    total += _summed(table, u0, v0) - _summed(table, u1, v0)
                    per_area = 0.25 / (half_u * half_v)
                    covered = (u1 - u0) * (v1 - v0) * per_area
                    light = (ink * covered + contrast * total * per_area) * (at[3] + x * by_x[3])
                    for band in range(len(white)):
                        mixed = image[row, column, band] * (1 - covered) + light * white[band]
                        image[row, column, band] = min(mixed + 0.5, 255.0)
