"""Where each photograph of a plant was taken from, by a printed mat under its pot. The mat also gives scale and up."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from phytoscan.calibration.lenses import fit_lenses
from phytoscan.calibration.solving.observations import MAX_POSES, gather
from phytoscan.calibration.targets.boards import MAT_BORDER, MATS, Board, parse_board
from phytoscan.calibration.targets.detection import Detection, detect_board, explain_miss
from phytoscan.calibration.verdict import (
    FOCAL_SHARE_PER_PX,
    MIN_POSES,
    Finding,
    Result,
    examine,
    grade,
    held_out_limits,
    too_few_poses,
)
from phytoscan.core.calibration import Calibration, Quality
from phytoscan.core.camera import Camera
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rigid
from phytoscan.core.threads import parallel_map

MIN_CORNERS = 8
MIN_SPREAD = 0.15  # The share of the mat that a picture's corners must enclose. Less leaves the camera's tilt open.
TRIAL_PICTURES = 6  # In which every printed size of mat is looked for.
# A walk round a flat mat at one height cannot tell the focal length from the principal point or the pixels' shape.
# So these are held near what they are in any camera: as shares of the usual freedom of each term of a lens.
LENS_FREEDOM = np.array([1, 0.02, 0.1, 0.1, 1, 1, 0.3, 0.3, 1])

Pictures = Mapping[str, Callable[[], np.ndarray]]


@dataclass(frozen=True, eq=False)
class MatPoses:
    """`cameras` bear their pictures' names, in millimetres with z up and zero on the paper's middle.

    `left_out` says why each other picture has none, and `quality` judges the lens and the fit.
    """

    cameras: tuple[Camera, ...]
    left_out: dict[str, str]
    quality: Quality
    mat: Board

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.cameras, quality=self.quality)


def pose_from_mat(pictures: Pictures, mat: Board | str | None = None) -> MatPoses:
    """Pose photographs, given by name as functions that load them. Those of one size must share a lens and its zoom.

    `mat` may be any ChArUco board. By default it is whichever of the mats that phytoscan prints shows in the pictures.
    """
    if not MIN_POSES <= len(pictures) <= MAX_POSES:
        raise InputError(f"a mat poses {MIN_POSES} to {MAX_POSES} pictures, not {len(pictures)}")
    board = _which_mat(pictures) if mat is None else parse_board(mat)
    if board.kind != "charuco":
        raise InputError(f"a mat must be a ChArUco board, which can be told from every side, not {board}")
    found = dict(zip(pictures, parallel_map(lambda load: detect_board(load(), board), pictures.values()), strict=True))
    left_out = {name: "too little of the mat shows" for name, view in found.items() if not _fixes_pose(view, board)}
    sizes = Counter(view.size for name, view in found.items() if name not in left_out)
    for name, view in found.items():
        if name not in left_out and sizes[view.size] < MIN_POSES:
            left_out[name] = f"fewer than {MIN_POSES} pictures of its size show the mat"
    views = {
        name: {"the camera at {}x{}".format(*view.size): view} for name, view in found.items() if name not in left_out
    }
    if not views:
        name = min(found, key=lambda name: len(found[name].ids))
        cause = "only a corner of it shows" if len(found[name].ids) else explain_miss(pictures[name](), board)
        raise InputError(f"the mat was found in fewer than {MIN_POSES} pictures: in {name}, for one, {cause}")
    return _solve(board, views, left_out)


def _which_mat(pictures: Pictures) -> Board:
    """The sizes differ in how their markers are laid out, so corners are found under the right one alone."""
    mats = [parse_board(spec) for spec in dict.fromkeys(MATS.values())]
    trial = list(pictures.values())[:: -(-len(pictures) // TRIAL_PICTURES)]

    images = parallel_map(lambda load: load(), trial)
    counts = parallel_map(lambda mat: sum(len(detect_board(image, mat).ids) for image in images), mats)
    mat = mats[int(np.argmax(counts))]
    # A whole board with as many columns has the same markers along its edges, and may have any size of square.
    inner = [mat.points[detect_board(image, replace(mat, hollow=False)).ids, :2] for image in images]
    from_edge = np.minimum(np.vstack(inner), mat.size - np.vstack(inner)).min(axis=1)
    if np.count_nonzero(from_edge > (MAT_BORDER + 0.5) * mat.square) >= MIN_CORNERS:
        raise InputError("the pictures show a whole ChArUco board. Give its size, as in --mat charuco:10x8:18")
    return mat


def _fixes_pose(view: Detection, board: Board) -> bool:
    if len(view.ids) < MIN_CORNERS or not view.usable(board):
        return False
    enclosed = cv2.contourArea(cv2.convexHull(board.points[view.ids, :2].astype(np.float32)))
    return enclosed >= MIN_SPREAD * np.ptp(board.points[:, :2], axis=0).prod()


def _solve(board: Board, views: dict[str, dict[str, Detection]], left_out: dict[str, str]) -> MatPoses:
    fit = fit_lenses(gather(board, views)[0], LENS_FREEDOM)
    if reason := too_few_poses(fit):
        raise InputError(f"the mat's corners fit no one lens. {reason}")
    figures = examine(fit).figures
    result = Result((), Calibration(fit.model.cameras(fit.seen)), fit, figures)
    result = result.with_findings(*_findings(figures, held_out_limits(fit)))
    if result.verdict == "refused":
        raise InputError(" ".join(finding.text for finding in result.findings))
    assert result.calibration and result.calibration.quality
    # A board's z points into the paper.
    board_from_world, cameras = rigid(np.diag([1.0, -1.0, -1.0])), []
    for lens, pose in fit.seen.where(fit.kept).views:
        camera_from_world = fit.model.world_from_board[pose] @ board_from_world
        camera = result.calibration.cameras[lens]
        cameras.append(replace(camera, name=fit.seen.poses[pose], camera_from_world=camera_from_world))
    posed = {camera.name for camera in cameras}
    misfits = {
        name: "its corners disagree with the others' lens: blurred, or zoomed" for name in views if name not in posed
    }
    return MatPoses(tuple(cameras), left_out | misfits, result.calibration.quality, board)


def _findings(figures: dict, limits_px: tuple[float, float]) -> list[Finding]:
    focal = max(lens["focal_share_per_px"] for lens in figures["cameras"].values())
    findings = [
        Finding(
            grade(focal, FOCAL_SHARE_PER_PX),
            "The mat does not fix the focal length, so heights may be off. Come nearer, and look at it at a slant.",
        ),
        Finding(
            grade(figures["held_out_rms_px"], limits_px),
            f"The mat's corners miss by {figures['held_out_rms_px']:.1f} px. Keep it flat, and the zoom fixed.",
        ),
    ]
    return [finding for finding in findings if finding.level != "good"]
