"""What a board looks like: as shapes for a printer, and as a picture for a simulator."""

import cv2
import numpy as np

from phytoscan.calibration.targets.boards import Board


def black_rectangles(board: Board) -> np.ndarray:
    """(n, 4) left, top, right and bottom in millimetres of all that is black on a chessboard or ChArUco board."""
    rows, columns = np.indices((board.grid[1] + 1, board.grid[0] + 1))
    black = (rows + columns) % 2 == 0
    corners = np.column_stack([columns[black], rows[black]]) * board.square
    rectangles = [np.hstack([corners, corners + board.square])]
    if board.kind == "charuco":
        layout, cells = board.charuco(), board.markers.markerSize + 2
        for number, outline in zip(np.ravel(layout.getIds()), layout.getObjPoints(), strict=True):
            bits = board.markers.generateImageMarker(int(number), cells)
            corners = np.reshape(outline, (4, 3))[0, :2] + np.argwhere(bits == 0)[:, ::-1] * board.marker / cells
            rectangles.append(np.hstack([corners, corners + board.marker / cells]))
    every = np.vstack(rectangles)
    return every[~board.is_blank((every[:, :2] + every[:, 2:]) / 2)]


def board_picture(board: Board, pixels_per_square: int = 120) -> np.ndarray:
    """(h, w) uint8 picture that spans `board.size` exactly, without a margin."""
    scale = pixels_per_square / board.square
    picture = np.full(((board.grid[1] + 1) * pixels_per_square, (board.grid[0] + 1) * pixels_per_square), 255, np.uint8)
    if board.kind == "dots":
        for x, y in np.rint(16 * (board.points[:, :2] * scale - 0.5)).astype(int).tolist():
            cv2.circle(picture, (x, y), round(8 * board.marker * scale), (0,), -1, cv2.LINE_AA, 4)
    else:
        for left, top, right, bottom in np.rint(black_rectangles(board) * scale).astype(int):
            picture[top:bottom, left:right] = 0
    return picture
