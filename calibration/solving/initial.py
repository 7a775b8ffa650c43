"""Starting values: each lens by itself, then the cameras chained together through the poses that they share."""

from dataclasses import replace

import cv2
import numpy as np

from phytoscan.calibration.solving.adjustment import ROBUST_SIGMAS, Problem, adjust, noise_of
from phytoscan.calibration.solving.model import (
    CAMERA,
    LENS,
    SHAPE,
    RigParameters,
    apply,
    board_points,
    lens_matrix,
    project,
    residuals,
    transforms,
)
from phytoscan.calibration.solving.observations import Observations
from phytoscan.calibration.targets.boards import Board

DISTORTION_COVERAGE = 0.03
FULL_LENS_COVERAGE = 0.15
# How far real lenses lie from the usual one: the pixels' aspect, the axis as a share of the longer side, and the terms
# of the distortion.
_ASPECT, _OFF_CENTRE, _RADIAL, _TANGENTIAL, _THIRD_RADIAL = 0.02, 0.05, 0.5, 0.003, 0.3
_FOCALS = np.geomspace(0.2, 30, 150)  # Times the longer side: the lenses tried, from very wide to a long telephoto.
_USUAL_STRETCH = 0.02  # The share by which distortion alone stretches a view, under the right focal length.
_TIE_BREAK = 1e-3  # Where the views leave the focal length open, this weight picks an ordinary one.
_BOARD_ERROR = 0.002  # Of the board's length: how far printing and mounting bend and stretch it.
# Factors on `lens_deviations`: one camera's views alone fix less of its lens.
_ALONE = [1, 0, 0.2, 0.2, 1, 0.3, 0, 0, 0]
_LEAST_NOISE_PX = 0.25  # While a lens is rough, errors of this size are not outliers.
_ROUNDS = 15  # Steps at most for a lens that is only a start.
_TOLERANCE = 1e-2  # The share of the cost that each must gain.
_FEW_POINTS = 7  # Of a view, enough to tell a right pose from a wrong one.
_ROUGH_PX = 3  # The error that a right pose leaves under a rough lens.
_PROPOSING_CAMERAS = 4  # Those that see most of a board propose its pose.
_PROPOSING_POSES = 12  # Those that a camera shares best propose its place.


def usual_lens(size: tuple[int, int], focal: float) -> np.ndarray:
    """(9,) square pixels, a central axis and no distortion."""
    return np.array([focal, 1, (size[0] - 1) / 2, (size[1] - 1) / 2, 0, 0, 0, 0, 0])


def lens_deviations(seen: Observations, camera: int) -> np.ndarray:
    """(9,) how far a camera's lens may be expected to lie from `usual_lens`. It decides what the data leave open.

    Terms fitted to a small part of the picture follow the board's flaws and run wild elsewhere, so they are held.
    """
    side, covered = max(seen.sizes[camera]), seen.coverage(camera)
    if covered < FULL_LENS_COVERAGE:
        return np.array([np.inf, 0, 0, 0, _RADIAL * (covered >= DISTORTION_COVERAGE), 0, 0, 0, 0])
    centre = _OFF_CENTRE * side
    return np.array([np.inf, _ASPECT, centre, centre, _RADIAL, _RADIAL, _TANGENTIAL, _TANGENTIAL, _THIRD_RADIAL])


def shape_deviations(board: Board) -> np.ndarray:
    """(9,) how far a printed and mounted board may be expected to lie from its drawing."""
    return np.full(SHAPE, _BOARD_ERROR * max(board.size))


def _first_focal(seen: Observations, size: tuple[int, int]) -> float:
    """The focal length under which the views' homographies are most nearly rotations."""
    centre, points = usual_lens(size, 1)[2:4], board_points(seen.board)[:, :2]
    fits = [cv2.findHomography(points[seen.point[rows]], seen.pixels[rows] - centre)[0] for rows in seen.views.values()]
    axes = np.array([np.eye(3) if fit is None else fit for fit in fits])[:, :, :2]
    focals = max(size) * _FOCALS
    scales = np.column_stack([1 / focals, 1 / focals, np.ones_like(focals)])
    stretch = np.linalg.svd(axes * scales[:, None, :, None], compute_uv=False)
    misfit = np.log1p((1 - stretch[..., 1] / stretch[..., 0]) / _USUAL_STRETCH).mean(axis=1)
    return float(focals[np.argmin(misfit + _TIE_BREAK * np.abs(np.log(focals / max(size))))])


def board_poses(lens: np.ndarray, seen: Observations, rows: slice) -> np.ndarray:
    """(2, 4, 4) the two `camera_from_board` that a flat target allows, the likelier first."""
    points, pixels, matrix = board_points(seen.board)[seen.point[rows]], seen.pixels[rows], lens_matrix(lens)
    _, turns, shifts, _ = cv2.solvePnPGeneric(points, pixels, matrix, lens[4:], flags=cv2.SOLVEPNP_IPPE)
    found = [np.append(turn, shift) for turn, shift in zip(turns, shifts, strict=True)]
    # IPPE can fail on a board that faces the camera squarely, or on few points.
    if len(found) < 2 or not np.isfinite(found).all() or min(found[0][5], found[1][5]) <= 0:
        try:
            found = [np.append(*cv2.solvePnP(points, pixels, matrix, lens[4:], flags=cv2.SOLVEPNP_SQPNP)[1:])] * 2
        except cv2.error:
            found = [np.array([0, 0, 0, 0, 0, 1000.0])] * 2
    return transforms(np.array(found))


def single_lens(seen: Observations, camera: int) -> np.ndarray:
    """(9,) one camera's lens from its own views."""
    own, size = seen.where(seen.camera == camera), seen.sizes[camera]
    poses, pose = np.unique(own.pose, return_inverse=True)
    own = replace(own, cameras=("",), sizes=(size,), poses=("",) * len(poses), camera=0 * own.camera, pose=pose)
    start = RigParameters(usual_lens(size, _first_focal(own, size))[None], np.eye(4)[None], np.zeros((0, 4, 4)))
    deviations = np.zeros((1, CAMERA))
    deviations[0, LENS] = lens_deviations(own, 0) * _ALONE
    deviations[0, LENS.start] = start.lenses[0, 0]
    model = start
    for _ in range(2):
        boards = np.array([board_poses(model.lenses[0], own, rows)[0] for rows in own.views.values()])
        model = replace(model, world_from_board=boards)
        scale = ROBUST_SIGMAS * max(noise_of(residuals(model, own)), _LEAST_NOISE_PX)
        model = adjust(Problem(start, deviations), model, own, scale, rounds=_ROUNDS, tolerance=_TOLERANCE)
    return model.lenses[0] if model.lenses[0, 0] > 0 else start.lenses[0]


def linked_groups(seen: Observations) -> list[list[int]]:
    """Cameras joined by shared poses, the largest group first."""
    from scipy.sparse.csgraph import connected_components

    count, group = connected_components(seen.seen.astype(float) @ seen.seen.T, directed=False)
    groups = [np.flatnonzero(group == index).tolist() for index in range(count)]
    return sorted(groups, key=lambda members: (-len(members), -seen.seen[members].sum()))


def half_turns(board: Board) -> np.ndarray:
    """(s, 4, 4) for each of `board.renumberings`, the turn that takes a point to the one with its new id."""
    points, turns = board_points(board)[:, :2], np.tile(np.eye(4), (len(board.renumberings), 1, 1))
    for turn, ids in zip(turns, board.renumberings, strict=True):
        turn[:2, :2] = np.rint(np.linalg.lstsq(points, points[ids])[0].T)
    return turns


def _misfit(lens: np.ndarray, camera_from_board: np.ndarray, seen: Observations, rows: slice) -> np.ndarray:
    """(k, s) mean pixel error of a view under each of k poses and each renumbering, from a few of its points."""
    few = slice(rows.start, rows.stop, max(1, (rows.stop - rows.start) // _FEW_POINTS))
    points = board_points(seen.board)[[ids[seen.point[few]] for ids in seen.board.renumberings]]
    local = apply(camera_from_board[:, None, None], points)
    return np.linalg.norm(project(lens, local) - seen.pixels[few], axis=-1).mean(axis=-1)


def _agreement(misfits: list[np.ndarray]) -> np.ndarray:
    """(k,) a robust score of k candidates over several views; lower is better."""
    return np.sum([np.log1p(misfit.min(axis=1) / _ROUGH_PX) for misfit in misfits], axis=0)


def place_board(model: RigParameters, seen: Observations, pose: int, cameras: list[int]) -> np.ndarray:
    """The `world_from_board`, of those that single cameras suggest, on which `cameras` agree best."""
    views = {camera: seen.views[camera, pose] for camera in cameras}
    largest = sorted(cameras, key=lambda camera: views[camera].start - views[camera].stop)[:_PROPOSING_CAMERAS]
    options = np.concatenate(
        [np.linalg.inv(model.camera_from_world[c]) @ board_poses(model.lenses[c], seen, views[c]) for c in largest]
    )
    misfits = [_misfit(model.lenses[c], model.camera_from_world[c] @ options, seen, views[c]) for c in cameras]
    return options[np.argmin(_agreement(misfits))]


def place_boards(model: RigParameters, seen: Observations) -> tuple[RigParameters, Observations]:
    """Every board pose under known cameras, and the observations renumbered to suit where the board is symmetric."""
    boards, point = model.world_from_board.copy(), seen.point.copy()
    for pose, sees in enumerate(seen.seen.T):
        if sees.any():
            boards[pose] = place_board(model, seen, pose, np.flatnonzero(sees).tolist())
    renumberings = seen.board.renumberings
    for (camera, pose), rows in seen.views.items() if len(renumberings) > 1 else ():
        misfit = _misfit(model.lenses[camera], (model.camera_from_world[camera] @ boards[pose])[None], seen, rows)
        point[rows] = renumberings[np.argmin(misfit)][point[rows]]
    return replace(model, world_from_board=boards), replace(seen, point=point)


def chain_cameras(lenses: np.ndarray, seen: Observations) -> tuple[RigParameters, Observations]:
    """Poses for linked cameras and their boards. The camera with the most in common with those placed comes next."""
    model = RigParameters(lenses, np.tile(np.eye(4), (len(lenses), 1, 1)), np.tile(np.eye(4), (len(seen.poses), 1, 1)))
    corners = np.zeros(seen.seen.shape)
    np.add.at(corners, (seen.camera, seen.pose), 1)
    placed: list[int] = []
    best_view = np.zeros(len(seen.poses))
    while len(placed) < len(lenses):
        shared = np.minimum(corners, best_view) if placed else corners.copy()
        shared[placed] = -1
        camera = int(np.argmax(shared.sum(axis=1)))
        if placed:
            poses = [
                pose for pose in np.argsort(-shared[camera])[:_PROPOSING_POSES].tolist() if shared[camera, pose] > 0
            ]
            model.camera_from_world[camera] = _place_camera(model, seen, camera, poses)
        placed.append(camera)
        for pose in np.flatnonzero(corners[camera] > best_view).tolist():
            model.world_from_board[pose] = place_board(model, seen, pose, [c for c in placed if corners[c, pose]])
        best_view = np.maximum(best_view, corners[camera])
    return place_boards(model, seen)


def _place_camera(model: RigParameters, seen: Observations, camera: int, poses: list[int]) -> np.ndarray:
    lens, boards, turns = model.lenses[camera], model.world_from_board, half_turns(seen.board)
    views = {pose: seen.views[camera, pose] for pose in poses}
    options = np.concatenate(
        [board_poses(lens, seen, views[p])[:, None] @ np.linalg.inv(boards[p] @ turns) for p in poses]
    ).reshape(-1, 4, 4)
    return options[np.argmin(_agreement([_misfit(lens, options @ boards[p], seen, views[p]) for p in poses]))]
