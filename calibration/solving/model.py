"""The unknowns of a calibration, what they predict, and the derivatives of that.

Here a board's frame has its zero at the board's centre.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy.spatial.transform import Rotation

from phytoscan.calibration.solving.observations import Observations
from phytoscan.calibration.targets.boards import Board
from phytoscan.core.camera import Camera, distort

# A camera's 15 unknowns: a turn about its centre (radians), a shift (mm), then fx, fy / fx, cx, cy, k1, k2, p1, p2, k3.
CAMERA = 15
TURN, SHIFT, POSE, LENS = slice(0, 3), slice(3, 6), slice(0, 6), slice(6, 15)
SHAPE = 9
_NEAREST_MM = 1e-3  # A trial step may put a point behind its camera. It is taken to lie this far in front.


@dataclass(frozen=True, eq=False)
class RigParameters:
    """`lenses` (c, 9), `camera_from_world` (c, 4, 4) and `world_from_board` (p, 4, 4).

    `shape` (9,) is how the board departs from its drawing, in millimetres at its edge, and `bumps` (points, 3) what
    each point adds to that. `motion` holds the parameters of a mechanism that carries the board, if there is one.
    """

    lenses: np.ndarray
    camera_from_world: np.ndarray
    world_from_board: np.ndarray
    shape: np.ndarray = field(default_factory=lambda: np.zeros(SHAPE))
    motion: np.ndarray = field(default_factory=lambda: np.zeros(0))
    bumps: np.ndarray = field(default_factory=lambda: np.zeros((1, 3)))

    def plus(self, step: np.ndarray) -> "RigParameters":
        """After a step in the shared unknowns: every camera's 15, the shape, then the motion."""
        cameras, shape, motion = np.split(step, np.cumsum([CAMERA * len(self.lenses), SHAPE]))
        cameras = cameras.reshape(-1, CAMERA)
        return RigParameters(
            self.lenses + cameras[:, LENS],
            transforms(cameras[:, POSE]) @ self.camera_from_world,
            self.world_from_board,
            self.shape + shape,
            self.motion + motion,
            self.bumps,
        )

    def minus(self, other: "RigParameters") -> np.ndarray:
        """The step that `other.plus` turns into this model."""
        poses = twists(self.camera_from_world @ np.linalg.inv(other.camera_from_world))
        cameras = np.hstack([poses, self.lenses - other.lenses])
        return np.concatenate([cameras.ravel(), self.shape - other.shape, self.motion - other.motion])

    def moved(self, new_from_world: np.ndarray) -> "RigParameters":
        """The same rig in another world frame."""
        return replace(
            self,
            camera_from_world=self.camera_from_world @ np.linalg.inv(new_from_world),
            world_from_board=new_from_world @ self.world_from_board,
        )

    def cameras(self, seen: Observations) -> tuple[Camera, ...]:
        parts = zip(seen.cameras, seen.sizes, self.lenses, self.camera_from_world, strict=True)
        return tuple(Camera(name, size, lens_matrix(lens), lens[4:], pose) for name, size, lens, pose in parts)

    def points(self, board: Board) -> np.ndarray:
        """(points, 3) the board as it really is."""
        return board_points(board) + shape_basis(board) @ self.shape + self.bumps

    def world_points(self, seen: Observations) -> np.ndarray:
        """(n, 3) where each observed point was."""
        return apply(self.world_from_board[seen.pose], self.points(seen.board)[seen.point])


def lens_matrix(lens: np.ndarray) -> np.ndarray:
    return np.array([[lens[0], 0, lens[2]], [0, lens[0] * lens[1], lens[3]], [0, 0, 1]])


def pinhole_lens(matrix: np.ndarray) -> np.ndarray:
    return np.array([matrix[0, 0], matrix[1, 1] / matrix[0, 0], matrix[0, 2], matrix[1, 2], 0, 0, 0, 0, 0])


def transforms(twist: np.ndarray) -> np.ndarray:
    """(n, 4, 4) from (n, 6) rotation vectors and translations."""
    matrices = np.tile(np.eye(4), (len(twist), 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = Rotation.from_rotvec(twist[:, TURN]).as_matrix(), twist[:, SHIFT]
    return matrices


def twists(matrices: np.ndarray) -> np.ndarray:
    """The inverse of `transforms`."""
    return np.hstack([Rotation.from_matrix(matrices[:, :3, :3]).as_rotvec(), matrices[:, :3, 3]])


def apply(matrices: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (..., 3), each through its own transform (..., 4, 4)."""
    return np.einsum("...ij,...j->...i", matrices[..., :3, :3], points) + matrices[..., :3, 3]


@cache
def shape_basis(board: Board) -> np.ndarray:
    """(points, 3, 9) ways in which real boards are wrong: a printer's stretch and shear, and seven of bending.

    None changes the board's area or mean plane, so its stated square still sets the scale.
    """
    flat = board.points - board.centre
    x, y = (flat[:, :2] / flat[:, :2].max(axis=0)).T
    basis = np.zeros((len(x), 3, SHAPE))
    basis[:, :2, 0], basis[:, :2, 1] = flat[:, :2] * [1, -1] / flat.max(), flat[:, 1::-1] / flat.max()
    bends = np.column_stack([x * x, x * y, y * y, x**3, x * x * y, x * y * y, y**3])
    plane = np.column_stack([np.ones_like(x), x, y])
    basis[:, 2, 2:] = bends - plane @ np.linalg.lstsq(plane, bends)[0]
    return basis


def board_points(board: Board) -> np.ndarray:
    """(points, 3) the board as it was drawn, about its centre."""
    return board.points - board.centre


def project(lenses: np.ndarray, local: np.ndarray) -> np.ndarray:
    """(..., 2) pixels of camera-frame points (..., 3) through `lenses` (..., 9)."""
    f, aspect, cx, cy, *coefficients = np.moveaxis(lenses, -1, 0)
    depth = np.maximum(local[..., 2], _NEAREST_MM)
    x, y = distort(local[..., 0] / depth, local[..., 1] / depth, [*coefficients, *[0.0] * 7])
    return np.stack([f * x + cx, f * aspect * y + cy], axis=-1)


def residuals(model: RigParameters, seen: Observations) -> np.ndarray:
    """(n, 2) predicted less observed pixels."""
    local = apply(model.camera_from_world[seen.camera], model.world_points(seen))
    return project(model.lenses[seen.camera], local) - seen.pixels


def camera_derivatives(lenses: np.ndarray, local: np.ndarray) -> np.ndarray:
    """(n, 2, 15) derivatives of `project` by a camera's unknowns. Those by its shift are also those by the point."""
    f, aspect, _, _, k1, k2, p1, p2, k3 = lenses.T
    near = 1 / np.maximum(local[:, 2], _NEAREST_MM)
    x, y = local[:, 0] * near, local[:, 1] * near
    r2 = x * x + y * y
    radial, slope = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), 2 * (k1 + r2 * (2 * k2 + 3 * r2 * k3))
    mixed = slope * x * y + 2 * (p1 * x + p2 * y)
    by_x = np.array([f * (radial + slope * x * x + 2 * p1 * y + 6 * p2 * x), f * aspect * mixed])
    by_y = np.array([f * mixed, f * aspect * (radial + slope * y * y + 2 * p2 * x + 6 * p1 * y)])
    by_z = -(by_x * x + by_y * y)
    focal, ray = np.array([f, f * aspect]), np.array([x, y])
    by_p1, by_p2 = np.array([2 * x * y, r2 + 2 * y * y]), np.array([r2 + 2 * x * x, 2 * x * y])
    distorted = ray * radial + p1 * by_p1 + p2 * by_p2

    out = np.zeros((CAMERA, 2, len(x)))
    out[TURN] = y * by_z - by_y, by_x - x * by_z, x * by_y - y * by_x
    out[SHIFT] = by_x * near, by_y * near, by_z * near
    out[6], out[7, 1], out[8, 0], out[9, 1] = distorted * focal / f, f * distorted[1], 1, 1
    out[10:] = focal * np.array([ray * r2, ray * r2**2, by_p1, by_p2, ray * r2**3])
    return out.T


def linearise(model: RigParameters, seen: Observations) -> np.ndarray:
    """(n, 2, 31): each residual's derivatives by its camera (15), the shape (9) and its board pose (6), then itself."""
    counts, first = np.diff(seen.edges), seen.edges[:-1]
    by_view = model.camera_from_world[seen.camera[first]] @ model.world_from_board[seen.pose[first]]
    camera_from_board = np.repeat(by_view, counts, axis=0)
    points, lenses = model.points(seen.board)[seen.point], model.lenses[seen.camera]
    local = apply(camera_from_board, points)
    by_camera = camera_derivatives(lenses, local)
    by_point = np.ascontiguousarray(by_camera[..., SHIFT]) @ camera_from_board[:, :3, :3]
    by_shape = by_point @ shape_basis(seen.board)[seen.point]
    error = project(lenses, local) - seen.pixels
    return np.concatenate(
        [by_camera, by_shape, np.cross(points[:, None], by_point), by_point, error[..., None]], axis=2
    )


def known_cameras(cameras: list[Camera], seen: Observations) -> tuple[RigParameters, Observations]:
    """A model of calibrated cameras, and the observations as pinhole cameras would have made them.

    This lets lenses with skew or further distortion terms be held fixed. Board poses are left at the identity.
    """
    lenses = np.array([pinhole_lens(camera.matrix) for camera in cameras])
    pixels = seen.pixels.copy()
    for index, (camera, lens) in enumerate(zip(cameras, lenses, strict=True)):
        if (rows := seen.camera == index).any():
            camera.check_image(seen.sizes[index][::-1], "the board's picture")
            pixels[rows] = camera.normalise(pixels[rows]) * [lens[0], lens[0] * lens[1]] + lens[2:4]
    poses = np.array([camera.camera_from_world for camera in cameras])
    return RigParameters(lenses, poses, np.tile(np.eye(4), (len(seen.poses), 1, 1))), replace(seen, pixels=pixels)
