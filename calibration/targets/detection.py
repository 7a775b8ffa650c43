"""Finding a board in a picture, and saying why when it is not found."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.subpixel import SATURATED, paper_colour, refine_corners, refine_dots
from phytoscan.core.formats.images import as_grey

MIN_CORNERS = 4
_SEARCH_SIDE = 2000  # Pixels. Larger pictures are searched reduced, and refined whole.
_LEAST_REFINED = 0.5  # Of the points. If fewer prove to be corners, the board was imagined.
_BRIGHTEST = 0.998  # The quantile taken for a picture's highest value, which leaves out glints.
_DARKEST_WHITE = 8.0  # Grey levels. A darker picture is not stretched further, since only its noise would grow.
_WINDOWS = 200  # The threshold's window reaches this many times along a picture: about a marker's bit.
_MARKER_GAP = 0.02  # Of a marker's perimeter. OpenCV's default merges a marker with the square around it.
_LEAST_PERIMETER_PX = 36  # A smaller marker has under two pixels a bit.
_SMALL_MARKER_PX = 20  # The side below which the wide window blurs a marker's bits together.
_SMALL_MARKER_GAP = 0.08  # Of its perimeter. Several windows find a small marker more than once.
_CORNER_GAP = 0.35  # Of the distance between two markers: how far they may disagree on their corner.
_HALVED_FROM_PX = 600  # The shorter side from which a chessboard still shows at half the size.
_LEAST_DOT_AREA = 12  # Pixels. A smaller blob is noise.
# The first threshold and its step in grey levels, coarser than OpenCV's to save time; and the gap in pixels.
_BLOB_SEARCH = 40, 30, 4
_DARK = 0.12  # Of full scale, for the highlights.
_MUCH_CLIPPED = 0.2  # Of the picture.
_INK = 0.25  # Of full scale: what printed black stays under.
_NO_INK = 0.01  # Of the picture. Any board has more black.
_FAINTEST_EDGE = 25  # Grey levels over twelve pixels, in a picture of full contrast.
_SHARP = 0.35  # Of that change: what a sharp edge shows within two pixels, at least.
_FEWEST_OTHER_CORNERS = 16  # Fewer may be any chequered thing.
_FEWEST_OTHER_MARKERS = 6  # Fewer may be read in any dictionary by chance.

Found = tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True, eq=False)
class Detection:
    """A board's points in one picture of `size` (width, height): `ids` (n,) and `pixels` (n, 2), perhaps none.

    `colour` (3,) is the paper's RGB as a share of full scale, NaN if unknown. `legacy` marks the old ChArUco layout.
    """

    ids: np.ndarray
    pixels: np.ndarray
    size: tuple[int, int]
    colour: np.ndarray = field(default_factory=lambda: np.full(3, np.nan))
    legacy: bool = False

    def usable(self, board: Board) -> bool:
        """Whether the points fix a homography: four or more, and not all but one on a line."""
        if len(self.ids) < MIN_CORNERS:
            return False
        x, y = ((board.points[self.ids, :2] - board.points[self.ids, :2].mean(axis=0)) / board.square).T
        one, zero = np.ones_like(x), np.zeros_like(x)
        rows = np.block([[np.stack([x, y, one, zero, zero, zero, x * x, x * y]).T],
                         [np.stack([zero, zero, zero, x, y, one, x * y, y * y]).T]])  # fmt: skip
        return bool(np.linalg.eigvalsh(rows.T @ rows)[0] > 1e-6)


def detect_board(image: np.ndarray, board: Board, legacy: bool = False) -> Detection:
    """Find a board in a grey or RGB picture of 8 or 16 bits.

    A ChArUco board may be partly hidden, printed inverted, or in OpenCV's layout before 4.6, which `legacy` assumes
    where the part in view fits both. The other boards must be whole.
    """
    grey = as_grey(image)
    size = (grey.shape[1], grey.shape[0])
    nothing = Detection(np.zeros(0, int), np.zeros((0, 2)), size)
    search, stretch = _search_picture(grey)
    if board.kind == "charuco":
        found, legacy = _find_charuco(search, board, legacy)
    else:
        found = (_find_chessboard if board.kind == "chessboard" else _find_dots)(search, board)
    if found is None:
        return nothing
    printed = ~board.is_blank(board.points[found[0], :2])
    rough = Detection(found[0][printed], (found[1][printed].astype(float) + 0.5) * stretch - 0.5, size)
    if not rough.usable(board):
        return rough
    pixels = (refine_dots if board.kind == "dots" else refine_corners)(grey, board, rough.ids, rough.pixels)
    good = np.isfinite(pixels[:, 0])
    if good.mean() < _LEAST_REFINED:
        return nothing
    return Detection(rough.ids[good], pixels[good], size, paper_colour(image, board, rough.ids, rough.pixels), legacy)


def _search_picture(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit picture of full contrast and moderate size, and (2,) how much larger the original is."""
    factor = -(-max(grey.shape) // _SEARCH_SIDE)
    small = grey
    if factor > 1 and min(grey.shape) >= factor:
        small = cv2.resize(grey, (grey.shape[1] // factor, grey.shape[0] // factor), interpolation=cv2.INTER_AREA)
    bright = max(float(np.quantile(small[::8, ::8], _BRIGHTEST)), _DARKEST_WHITE)
    return cv2.convertScaleAbs(small, alpha=255 / bright), np.divide(grey.shape, small.shape)[::-1]


def _find_markers(grey: np.ndarray, board: Board) -> tuple[list[np.ndarray], np.ndarray]:
    """One threshold window, where OpenCV tries three, and a narrow one as well if the markers prove small."""
    settings, window = cv2.aruco.DetectorParameters(), 2 * (max(grey.shape) // _WINDOWS) + 5
    settings.adaptiveThreshWinSizeMin = settings.adaptiveThreshWinSizeMax = window
    settings.minMarkerDistanceRate = _MARKER_GAP
    settings.minMarkerPerimeterRate = _LEAST_PERIMETER_PX / max(grey.shape)
    outlines, ids, _ = cv2.aruco.ArucoDetector(board.markers, settings).detectMarkers(grey)
    if outlines and np.median([cv2.contourArea(outline) for outline in outlines]) < _SMALL_MARKER_PX**2:
        settings.adaptiveThreshWinSizeMin, settings.adaptiveThreshWinSizeStep = 3, max(2, (window - 3) // 2)
        settings.minMarkerDistanceRate = _SMALL_MARKER_GAP
        outlines, ids, _ = cv2.aruco.ArucoDetector(board.markers, settings).detectMarkers(grey)
    ids = np.zeros(0, np.int32) if ids is None else np.ravel(ids)
    wanted = (ids < board.columns * board.rows // 2) & ((ids == ids[:, None]).sum(axis=1) == 1)
    return [outline for outline, keep in zip(outlines, wanted, strict=True) if keep], ids[wanted]


def _find_charuco(grey: np.ndarray, board: Board, legacy: bool = False) -> tuple[Found, bool]:
    """Corners, roughly, and whether the markers lie in the old layout. `legacy` decides when they fit both."""
    outlines, ids = _find_markers(grey, board)
    if len(ids) < 3:
        outlines, ids = _find_markers(255 - grey, board)
    if len(ids) < 2:
        return None, legacy
    trials = {old: _between_markers(np.reshape(outlines, (-1, 4, 2)), ids, board, old) for old in (legacy, not legacy)}
    layout = max(trials, key=lambda old: len(trials[old][0]) - trials[old][2])
    corners, pixels, misfits = trials[layout]
    return (corners, pixels) if len(corners) > 3 * misfits else None, layout


def _between_markers(
    seen: np.ndarray, ids: np.ndarray, board: Board, legacy: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """The corners on which their two markers' outlines (m, 4, 2) agree, their pixels, and how many others there are.

    Being local, this holds under any lens distortion.
    """
    printed = np.reshape(board.charuco(legacy).getObjPoints(), (-1, 4, 3))[ids, :, :2]
    grow, middles = board.square / board.marker, seen.mean(axis=1, keepdims=True)
    squares = (middles + (seen - middles) * grow).reshape(-1, 2)
    column, row = np.rint(printed.reshape(-1, 2) / board.square).astype(int).T - 1
    inner = np.flatnonzero((column >= 0) & (column < board.grid[0]) & (row >= 0) & (row < board.grid[1]))
    inner = inner[np.argsort((row * board.grid[0] + column)[inner])]
    corners = (row * board.grid[0] + column)[inner]
    pairs = np.flatnonzero(np.diff(corners) == 0)
    first, second = inner[pairs], inner[pairs + 1]
    span = np.linalg.norm(middles[first // 4, 0] - middles[second // 4, 0], axis=1)
    agree = np.linalg.norm(squares[first] - squares[second], axis=1) < _CORNER_GAP * span + 1
    return corners[pairs][agree], (squares[first] + squares[second])[agree] / 2, int((~agree).sum())


def _facing(pixels: np.ndarray, board: Board) -> Found:
    """A whole grid, numbered as seen from the printed side."""
    grid = pixels.reshape(board.rows, board.columns, 2)
    mirrored = np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0
    return np.arange(len(board.points)), (grid[:, ::-1] if mirrored else grid).reshape(-1, 2)


def _find_chessboard(grey: np.ndarray, board: Board) -> Found:
    """Try the smaller, quicker picture first."""
    for factor in (2, 1) if min(grey.shape) >= _HALVED_FROM_PX else (1,):
        small = cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
        for flags in (0, cv2.CALIB_CB_EXHAUSTIVE | cv2.CALIB_CB_NORMALIZE_IMAGE) if min(small.shape) >= 32 else ():
            found, corners, counts = cv2.findChessboardCornersSBWithMeta(small, board.grid, flags | cv2.CALIB_CB_LARGER)
            # A larger board than stated would give a different part of itself in each picture.
            if found and sorted(counts.shape) == sorted(board.grid):
                grid = corners.reshape(*counts.shape, 2)
                grid = grid if counts.shape == board.grid[::-1] else grid.swapaxes(0, 1)
                return _facing((grid + 0.5) * factor - 0.5, board)
    return None


def _find_dots(grey: np.ndarray, board: Board) -> Found:
    settings = cv2.SimpleBlobDetector.Params()
    settings.minArea, settings.maxArea = _LEAST_DOT_AREA, max(_LEAST_DOT_AREA, grey.size / len(board.points))
    settings.minThreshold, settings.thresholdStep, settings.minDistBetweenBlobs = _BLOB_SEARCH
    blobs = cv2.SimpleBlobDetector.create(settings)
    for picture in (grey, 255 - grey):
        for flags in (cv2.CALIB_CB_SYMMETRIC_GRID, cv2.CALIB_CB_SYMMETRIC_GRID | cv2.CALIB_CB_CLUSTERING):
            found, centres = cv2.findCirclesGrid(picture, board.grid, flags=flags, blobDetector=blobs)
            if found:
                return _facing(centres, board)
    return None


def explain_miss(image: np.ndarray, board: Board) -> str:
    """Why `detect_board` found nothing, as a clause: the picture is dark, saturated, blurred, or of another board."""
    grey = as_grey(image)
    search = _search_picture(grey)[0]
    if hint := _other_board(search, board):
        return hint
    levels = grey[::4, ::4] / np.iinfo(grey.dtype).max
    if (bright := np.quantile(levels, 0.99)) < _DARK:
        return f"the picture is dark (its highlights reach {bright:.0%} of full scale)"
    if (clipped := np.mean(levels > SATURATED)) > _MUCH_CLIPPED and np.mean(levels < _INK) < _NO_INK:
        return f"the picture is saturated ({clipped:.0%} of it is white)"
    # Across a sharp edge most of the change over twelve pixels happens within two.
    smooth = cv2.GaussianBlur(search, (0, 0), 0.7)
    near, far = (
        np.quantile(cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((side, side)))[::2, ::2], _BRIGHTEST)
        for side in (3, 13)
    )
    if far < _FAINTEST_EDGE:
        return "the picture is blank or wholly blurred"
    if near < _SHARP * far:
        return "the picture is blurred"
    counted = {"charuco": "squares", "chessboard": "inner corners", "dots": "dots"}[board.kind]
    return (
        f"the picture is sharp and well exposed, so check that a board of {board.columns}x{board.rows} {counted} shows"
    )


def _other_board(grey: np.ndarray, board: Board) -> str | None:
    if board.kind == "chessboard" and min(grey.shape) >= 32:
        found, _, counts = cv2.findChessboardCornersSBWithMeta(grey, (3, 3), cv2.CALIB_CB_LARGER)
        if found and counts.size >= _FEWEST_OTHER_CORNERS and sorted(counts.shape) != sorted(board.grid):
            shown = f"{max(counts.shape)}x{min(counts.shape)}"
            return f"the picture shows {shown} inner corners, not {board.columns}x{board.rows}"
    if board.kind == "charuco":
        families = ("4x4_1000", "5x5_1000", "6x6_1000", "7x7_1000", "aruco_original", "apriltag_36h11")
        for name in families:
            other = Board("charuco", 30, 30, 1.0, dictionary=name)
            if len(_find_markers(grey, other)[1]) >= _FEWEST_OTHER_MARKERS:
                if name[:3] != board.dictionary[:3]:
                    return f"its markers are of the dictionary {name}, which belongs at the end of --board"
                if _find_charuco(grey, board)[0] is None:
                    return (
                        f"its markers do not form {board.columns}x{board.rows} squares; are columns and rows swapped?"
                    )
    return None
