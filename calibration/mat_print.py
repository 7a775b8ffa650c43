"""Taking a mat's print out of a photograph, so that its black squares are not taken for part of the plant."""

import cv2
import numpy as np

from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.printing import black_rectangles
from phytoscan.core.camera import Camera

BLUR_PX = 4  # How far blur, compression and a pose's error spread the ink, in a picture 2000 pixels long.
TINT_LEVELS = 5.0  # Of 255: how far a mixture of ink and paper may be off their colours. A dull leaf is further.
HIDDEN_SHARE = 0.4  # Of the paper within a square's width. If more is covered, the ink there may be too.
DARK_SHARE = 0.5  # Of the way from ink to paper. What is darker, where paper should show, stands before the mat.
_SUBPIXEL_BITS = 4
_USUAL_SIDE_PX = 2000  # The picture length that `BLUR_PX` is stated for.


def paint_out_mat(image: np.ndarray, camera: Camera, mat: Board) -> np.ndarray:
    """A uint8 RGB photograph with paper in place of the mat's ink. `camera` is as `pose_from_mat` gives it.

    What stands before the print stays, if it has a colour or also hides the white squares around.
    """
    ink = _ink(camera, mat)
    blur = max(2, round(BLUR_PX * max(camera.size) / _USUAL_SIDE_PX))
    left, top, width, height = cv2.boundingRect(near := cv2.dilate(ink, np.ones((2 * blur + 1,) * 2, np.uint8)))
    if not width:
        return image
    box, square_px = np.s_[top : top + height, left : left + width], max(3, round(width / max(mat.columns, mat.rows)))
    pixels, near_ink = image[box].astype(np.float32), near[box] > 0
    around = (cv2.dilate(near[box], np.ones((square_px // 2 + 1,) * 2, np.uint8)) > 0) & ~near_ink
    if not around.any():
        return image
    black, paper = np.median(pixels[ink[box] > 0], axis=0), np.median(pixels[around], axis=0)
    span = paper - black
    share = (pixels - black) @ span / max(span @ span, 1)
    tint = cv2.blur(pixels - black - share[..., None] * span, (blur + 1, blur + 1))  # Noise and fringes average out.
    grey = np.linalg.norm(tint, axis=2) < TINT_LEVELS
    bare = grey & (share >= DARK_SHARE)

    def nearby(values: np.ndarray) -> np.ndarray:
        return cv2.blur(values.astype(np.float32), (square_px, square_px))

    # Ink that is left beside a leaf is carved away by other views, but a hole in the plant would stay.
    hidden = nearby(around & ~bare) > HIDDEN_SHARE * nearby(around)
    painted = image.copy()
    painted[box][near_ink & grey & ~hidden] = paper
    return painted


def _ink(camera: Camera, mat: Board) -> np.ndarray:
    """(h, w) uint8: 1 where the camera would see ink."""
    corners = black_rectangles(mat)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] - mat.centre[:2]
    # The world's y runs up the page, and the board's down it.
    outlines = camera.project(np.dstack([corners * [1, -1], np.zeros(corners.shape[:2])]))
    near_picture = (np.abs(outlines) < 2 * max(camera.size)).all(axis=(1, 2))
    ink = np.zeros(camera.shape, np.uint8)
    for outline in np.rint(outlines[near_picture] * 2**_SUBPIXEL_BITS).astype(np.int32):
        cv2.fillConvexPoly(ink, outline, (1,), cv2.LINE_8, _SUBPIXEL_BITS)
    return ink
