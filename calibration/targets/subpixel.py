"""Sub-pixel positions of a board's points, measured in the board's own plane so that perspective does not bias them."""

import cv2
import numpy as np

from phytoscan.calibration.targets.boards import Board

MAX_ASYMMETRY = 0.3
_ARM_PX = 24.0  # How far from a corner its edges are read.
_CHESSBOARD_MARGIN = 0.4  # Squares: clear of the next edge.
_LONGEST_ARM = 0.6  # Squares. It ends well before the next corner.
_ARM_WIDTH = 0.55  # Of the plain strip, so that a marker's blur stays out.
_ARM_WIDTH_PX = 4  # Further from an edge there is no slope to read.
_ALONG = 14  # Samples along an arm.
_ACROSS = 6  # Samples across it.
_BLURS_A_SQUARE = 50  # The smoothing's deviation is a square's side over this.
_LEAST_BLUR_PX = 0.6  # It hides the pixel grid.
_MOST_BLUR_PX = 1.5  # More would reach the markers.
_ROUNDS = 10  # Steps at most. A true corner settles in three or four.
_STILL_PX = 0.02  # A step below the corners' noise.
_UNSETTLED_PX = 0.05  # A point that still moves so far is no corner.
_LEAST_IN_FRAME = 0.3  # Of a corner's samples.
_FURTHEST_PX = 3.0  # A corner may move this far from where it was found.
_FURTHEST = 0.15  # Or this far in squares, if that is more.
_DOT_SAMPLES = 41  # Across a dot and the paper round it.
_DOT_BLUR_PX = 0.8  # It hides the pixel grid.
_DOT_MIDDLE = 0.2  # Of the sampled radius: surely ink.
_DOT_RIM = 0.9  # Of the same: surely paper.
_PAPER_LEVEL = 0.2  # Of the way from paper to ink. Only the edge between the two levels counts, not shading.
_INK_LEVEL = 0.8  # The same, for ink.
SATURATED = 0.98  # Of full scale.


def local_homographies(board: Board, ids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, 3, 3) maps from an offset on the board, in squares, to an offset in pixels from each point.

    Near points weigh most, so the maps follow lens distortion.
    """
    source = (board.points[ids, :2][None] - board.points[ids, :2][:, None]) / board.square
    target = pixels[None] - pixels[:, None]
    weight = 1 / (1 + (source**2).sum(-1)) ** 2
    design = np.zeros((*source.shape, 6))
    design[..., 0, 0:2] = design[..., 1, 2:4] = source
    design[..., 4:] = -target[..., None] * source[..., None, :]
    weighted = (design * weight[..., None, None]).reshape(len(ids), -1, 6).mT
    normal = weighted @ design.reshape(len(ids), -1, 6) + 1e-9 * np.eye(6)
    terms = np.linalg.solve(normal, weighted @ target.reshape(len(ids), -1, 1)).reshape(-1, 3, 2)
    return np.concatenate([terms, np.broadcast_to([[0.0], [0.0], [1.0]], (len(ids), 3, 1))], axis=2)


def pixel_offsets(homographies: np.ndarray, on_board: np.ndarray) -> np.ndarray:
    """(n, m, 2) float32 pixel offsets of (m, 2) board offsets."""
    mapped = (np.column_stack([on_board, np.ones(len(on_board))]) @ homographies.mT).astype(np.float32)
    return mapped[..., :2] / mapped[..., 2:]


def _sample(image: np.ndarray, where: np.ndarray) -> np.ndarray:
    return cv2.remap(image, where.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _crop(grey: np.ndarray, where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float32 part of the image around `where` (..., 2), and its corner."""
    left, top = np.maximum([where[..., 0].min() - 8, where[..., 1].min() - 8], 0).astype(int)
    part = grey[top : int(where[..., 1].max()) + 9, left : int(where[..., 0].max()) + 9]
    return part.astype(np.float32), np.array([left, top])


def _margin(board: Board) -> float:
    """Width in squares of the plain strip on either side of an edge."""
    return (1 - board.marker / board.square) / 2 if board.kind == "charuco" else _CHESSBOARD_MARGIN


def refine_corners(grey: np.ndarray, board: Board, ids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, 2) corners moved to where the picture is most nearly point-symmetric; NaN where it is not a corner.

    Blur, gamma and ink spread all keep that symmetry. The samples run along the four edges, clear of any markers.
    """
    homographies = local_homographies(board, ids, pixels)
    pitch = np.median(np.linalg.svd(homographies[:, :2, :2], compute_uv=False)[:, 1])
    # Longer arms would follow edges that the lens has bent.
    reach, width = min(_LONGEST_ARM, _ARM_PX / pitch), min(_ARM_WIDTH * _margin(board), _ARM_WIDTH_PX / pitch)
    arm = np.stack(np.meshgrid(np.linspace(reach / 8, reach, _ALONG), np.linspace(-width, width, _ACROSS)), -1).reshape(
        -1, 2
    )
    half = np.vstack([arm, arm[:, ::-1]])
    offsets = pixel_offsets(homographies, np.vstack([half, -half]))
    part, corner = _crop(grey, pixels[:, None] + offsets)
    part = cv2.GaussianBlur(part, (0, 0), float(np.clip(pitch / _BLURS_A_SQUARE, _LEAST_BLUR_PX, _MOST_BLUR_PX)))
    slopes = [cv2.Sobel(part, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1))]
    layers = cv2.merge([part, *slopes])

    found, count = pixels - corner, len(half)
    where = found[:, None] + offsets
    inside = (where >= 2) & (where <= np.array(part.shape[::-1]) - 3)
    inside = inside[..., 0] & inside[..., 1]
    usable = (inside[:, :count] & inside[:, count:]).astype(np.float32)
    for _ in range(_ROUNDS):
        samples = _sample(layers, found[:, None].astype(np.float32) + offsets)
        difference = samples[:, :count] - samples[:, count:]
        level = (samples[:, :count, 0] + samples[:, count:, 0]) / 2
        # The last two unknowns are the slope of the lighting, which would otherwise pull the corner.
        design = np.concatenate([difference[..., 1:], level[..., None] * half.astype(np.float32)], axis=-1)
        weighted = (design * usable[..., None]).mT
        step = -np.linalg.solve(weighted @ design + 1e-3 * np.eye(4), weighted @ difference[..., :1])
        found = found + np.clip(step[:, :2, 0], -2, 2)
        if (moving := np.abs(step[:, :2, 0]).max(axis=1)).max() < _STILL_PX:
            break
    left_over = (difference[..., 0] + (design @ step)[..., 0]) * usable
    good = (moving < _UNSETTLED_PX) & (left_over.std(axis=1) < MAX_ASYMMETRY * level.std(axis=1))
    good &= (usable.mean(axis=1) > _LEAST_IN_FRAME) & (
        np.linalg.norm(found + corner - pixels, axis=1) < max(_FURTHEST_PX, _FURTHEST * pitch)
    )
    return np.where(good[:, None], found + corner, np.nan)


def refine_dots(grey: np.ndarray, board: Board, ids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, 2) images of the dots' centres, which under perspective are not the centres of their ellipses."""
    homographies = local_homographies(board, ids, pixels)
    reach = (board.marker / board.square + 1) / 4
    disc = np.stack(np.meshgrid(*[np.linspace(-reach, reach, _DOT_SAMPLES)] * 2), -1).reshape(-1, 2)
    disc = disc[np.linalg.norm(disc, axis=1) <= reach * 1.001]
    offsets = pixel_offsets(homographies, disc)
    part, corner = _crop(grey, pixels[:, None] + offsets)
    part, found = cv2.GaussianBlur(part, (0, 0), _DOT_BLUR_PX), pixels - corner
    for _ in range(3):
        samples = _sample(part, found[:, None] + offsets)
        dot = np.median(samples[:, np.linalg.norm(disc, axis=1) < _DOT_MIDDLE * reach], axis=1, keepdims=True)
        paper = np.median(samples[:, np.linalg.norm(disc, axis=1) > _DOT_RIM * reach], axis=1, keepdims=True)
        ink = np.clip((samples - paper) / (dot - paper + 1e-6), _PAPER_LEVEL, _INK_LEVEL) - _PAPER_LEVEL
        centroid = ink @ disc / (ink.sum(axis=1, keepdims=True) + 1e-9)
        found = found + (homographies[:, :2, :2] @ centroid[..., None])[..., 0]
    return found + corner


def paper_colour(image: np.ndarray, board: Board, ids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(3,) RGB of the board's light parts as a share of full scale, or NaN if they are saturated."""
    reach = 0.5 if board.kind == "dots" else _margin(board) / 2
    spots = reach * np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
    samples = _sample(image, pixels[:, None] + pixel_offsets(local_homographies(board, ids, pixels), spots))
    diagonals = samples.reshape(len(ids), 2, 2, -1).mean(axis=2) / np.iinfo(image.dtype).max
    colour = np.broadcast_to(np.median(diagonals.max(axis=1), axis=0), 3)
    return colour if colour.max() < SATURATED else np.full(3, np.nan)
