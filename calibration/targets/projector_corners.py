"""Where a board's corners lie in the projector's picture, from the patterns that it threw on the board."""

from dataclasses import dataclass

import cv2
import numpy as np

from phytoscan.calibration.response import response_from_fringes
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection, detect_board, explain_miss
from phytoscan.calibration.targets.subpixel import SATURATED, local_homographies, pixel_offsets
from phytoscan.core.errors import InputError
from phytoscan.core.patterns.check import Frames, find_bad_frame, full_scale
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.reconstruction.structured_light.decoding.stack import Decoded, DecodeSettings, as_stack, decode, texture

_REACH = 1.0  # Squares on each side of a corner whose pixels count.
_SAMPLES = 41  # Along each side of that patch.
_LEAST_LIT = 0.3  # Of the corners. If fewer decode, the patterns are not on the board.
_MARGIN = 1.5  # Times the patch's reach: what is kept round the board, to allow for perspective.
_PAPER = 0.75  # The quantile of a board's brightness that is white paper, since half is ink.
_CONTRAST = 0.2  # Of the paper's brightness: the least swing that is decoded. Ink gives less.
_HOMOGRAPHY_POINTS = 2000  # More do not change it.
_FEWEST_POINTS = 50  # With fewer decoded samples, no plane can be told from chance.
_ON_PLANE_PX = 4.0  # Projector pixels by which lens distortion bends the codes off one homography.
_WRONG_STRIPE_PX = 10  # A sample that lies further off was decoded to another stripe.
_LEAST_NOISE_PX = 0.02  # No code is finer.
_LEAST_DECODED = 0.1  # Of a corner's patch.
_MOST_NOISE_PX = 1.5  # A noisier patch gives no usable corner.


@dataclass(frozen=True, eq=False)
class LitBoard:
    """One pose as the camera and as the projector see it. `fault` says why it cannot be used, if it cannot.

    `response` (n,) is the projector's light by level as these frames show it, if they hold broad enough fringes.
    """

    camera: Detection
    projector: Detection
    fault: str | None = None
    response: np.ndarray | None = None

    @classmethod
    def of(cls, camera: Detection | None, projector: Detection | None, board: Board) -> "LitBoard":
        """From corners that were found elsewhere."""
        if camera and projector and camera.usable(board) and projector.usable(board):
            return cls(camera, projector)
        nothing = Detection(np.zeros(0, int), np.zeros((0, 2)), (1, 1))
        return cls(nothing, nothing, "it needs 4 corners or more for each of `camera` and `projector`")


def read_lit_board(frames: Frames, sequence: PatternSequence, board: Board) -> LitBoard:
    """Find the board in one pose's stack of frames, which must code both of the projector's axes."""
    if len(sequence.axes) < 2:
        raise InputError(f"the patterns {sequence.name} code one axis; calibration needs both, as in phase-both")
    bad, stack = find_bad_frame(frames, sequence), as_stack(frames)
    picture = texture(stack, sequence)
    found, unlit = detect_board(picture, board), Detection(np.zeros(0, int), np.zeros((0, 2)), sequence.size)
    if not found.usable(board):
        return LitBoard(found, unlit, f"no board found: {explain_miss(picture, board)}")
    if bad:
        return LitBoard(found, unlit, f"frame {bad.index}, {sequence.frames[bad.index]}, {bad.cause}")

    stack, pixels, paper = _around_board(stack, picture, board, found)
    decoded = _decode(stack, sequence, paper)
    thrown = _thrown_corners(decoded, board, found.ids, pixels)
    good = np.isfinite(thrown[:, 0])
    lit = Detection(found.ids[good], thrown[good], sequence.size)
    if good.mean() < _LEAST_LIT or not lit.usable(board):
        if paper > SATURATED:
            return LitBoard(found, unlit, "the patterns cannot be read on the board: the pictures are saturated")
        cause = "it may be outside the projector's picture, or the frames out of order (rows and columns swapped?)"
        return LitBoard(found, unlit, f"the patterns on the board do not decode to a plane: {cause}")
    return LitBoard(found, lit, None, response_from_fringes(stack, sequence, decoded, pixels))


def read_response(frames: Frames, sequence: PatternSequence, board: Board, found: Detection) -> np.ndarray | None:
    """The response curve from broad fringes thrown on a board that was `found` just before."""
    stack = as_stack(frames)
    stack, pixels, paper = _around_board(stack, stack.max(axis=0), board, found)
    return response_from_fringes(stack, sequence, _decode(stack, sequence, paper), pixels)


def _around_board(
    stack: np.ndarray, picture: np.ndarray, board: Board, found: Detection
) -> tuple[np.ndarray, np.ndarray, float]:
    """The stack cropped to the board, its corners in that crop, and its brightness as a share of full scale."""
    margin = _MARGIN * _REACH * np.abs(local_homographies(board, found.ids, found.pixels)[:, :2, :2]).max()
    left, top = corner = np.maximum(found.pixels.min(axis=0) - margin, 0).astype(int)
    right, bottom = (found.pixels.max(axis=0) + margin).astype(int) + 1
    paper = float(np.quantile(picture[top:bottom:4, left:right:4], _PAPER)) / full_scale(stack)
    return np.ascontiguousarray(stack[:, top:bottom, left:right]), found.pixels - corner, paper


def _decode(stack: np.ndarray, sequence: PatternSequence, paper: float) -> Decoded:
    return decode(stack, sequence, settings=DecodeSettings(contrast=float(np.clip(_CONTRAST * paper, 0.002, 0.1))))


def _thrown_corners(decoded: Decoded, board: Board, ids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, 2) projector coordinates of camera `pixels` (n, 2), NaN where unsure.

    One homography takes up the perspective. What it leaves near a corner is fitted with a plane, robustly.
    """
    assert decoded.columns is not None and decoded.rows is not None
    patch = np.stack(np.meshgrid(*[np.linspace(-_REACH, _REACH, _SAMPLES)] * 2), -1).reshape(-1, 2)
    # Each sample is paired with its mirror image: blur shifts the code at an edge of the print, and pairs cancel that.
    where = np.rint(pixels[:, None] + pixel_offsets(local_homographies(board, ids, pixels), patch)).astype(int)
    where = np.clip(where, 0, np.array(decoded.columns.shape[::-1]) - 1)
    at = where[..., 1], where[..., 0]
    codes, trust = np.stack([decoded.columns[at], decoded.rows[at]], axis=-1), decoded.confidence[at]
    valid = np.isfinite(codes[..., 0])
    some = np.flatnonzero(valid)[:: max(1, valid.sum() // _HOMOGRAPHY_POINTS)]
    if len(some) < _FEWEST_POINTS:
        return np.full(pixels.shape, np.nan)
    mapping = cv2.findHomography(where.reshape(-1, 2)[some], codes.reshape(-1, 2)[some], cv2.RANSAC, _ON_PLANE_PX)[0]
    if mapping is None:
        return np.full(pixels.shape, np.nan)

    def throw(points: np.ndarray) -> np.ndarray:
        return cv2.perspectiveTransform(points.reshape(-1, 1, 2).astype(float), mapping).reshape(points.shape)

    left_over = np.nan_to_num(codes - throw(where), nan=1e3)
    valid &= np.abs(left_over).max(axis=2) < _WRONG_STRIPE_PX
    valid &= valid[:, ::-1]
    design = np.column_stack([np.ones(len(patch)), patch])
    base = valid * np.minimum(trust, trust[:, ::-1]) * np.exp(-(patch**2).sum(axis=1) / _REACH**2)
    weights = base
    for _ in range(4):
        weighted = (design * weights[..., None]).mT
        planes = np.linalg.solve(weighted @ design + 1e-9 * np.eye(3), weighted @ left_over)
        misses = np.linalg.norm(left_over - design @ planes, axis=2)
        typical = (weights * misses).sum(axis=1) / (weights.sum(axis=1) + 1e-9)
        weights = base / (1 + (np.maximum(misses, misses[:, ::-1]) / (3 * typical[:, None] + _LEAST_NOISE_PX)) ** 2)
    sure = (valid.mean(axis=1) > _LEAST_DECODED) & (typical < _MOST_NOISE_PX)
    return np.where(sure[:, None], throw(pixels) + planes[:, 0], np.nan)
