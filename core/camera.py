"""OpenCV's camera: x right, y down, z forward, pixel centres at integers, and its lens distortion."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.errors import InputError
from phytoscan.core.geometry import invert, transform_points, unit

MAX_SIDE = 32_768
_ROUNDING = 2e-3  # By which a rotation that was saved with three decimals is not one.


def distort(x: Any, y: Any, k: Any) -> tuple[Any, Any]:
    """Distort normalised coordinates with the 12 coefficients k1 k2 p1 p2 k3 k4 k5 k6 s1 s2 s3 s4.

    Plain arithmetic, so it takes arrays and compiles as it is inside a kernel: `kernel(distort, inline="always")`.
    """
    r2 = x * x + y * y
    radial = (1 + r2 * (k[0] + r2 * (k[1] + r2 * k[4]))) / (1 + r2 * (k[5] + r2 * (k[6] + r2 * k[7])))
    return (
        x * radial + 2 * k[2] * x * y + k[3] * (r2 + 2 * x * x) + r2 * (k[8] + r2 * k[9]),
        y * radial + 2 * k[3] * x * y + k[2] * (r2 + 2 * y * y) + r2 * (k[10] + r2 * k[11]),
    )


@dataclass(frozen=True, eq=False)
class Camera:
    """A calibrated camera or projector.

    `size` is (width, height) in pixels, `matrix` (3, 3) with optional skew, `distortion` up to 12 of OpenCV's
    coefficients, and `camera_from_world` (4, 4) in millimetres. The arrays are read-only copies.
    """

    name: str
    size: tuple[int, int]
    matrix: np.ndarray
    distortion: np.ndarray = field(default_factory=lambda: np.zeros(5))
    camera_from_world: np.ndarray = field(default_factory=lambda: np.eye(4))

    def __post_init__(self) -> None:
        for name in ("matrix", "distortion", "camera_from_world"):
            array = np.array(getattr(self, name), float, order="C")
            if name == "distortion":
                array = np.append(array, np.zeros(max(0, 5 - array.size)))
            array.flags.writeable = False
            object.__setattr__(self, name, array)
        object.__setattr__(self, "size", tuple(int(side) for side in self.size))
        if fault := self._fault():
            raise InputError(f"camera {self.name}: {fault}")

    def _fault(self) -> str | None:
        matrix, pose = self.matrix, self.camera_from_world
        if len(self.size) != 2 or not all(0 < side <= MAX_SIDE for side in self.size):
            return f"size must be a width and a height of 1 to {MAX_SIDE} pixels, not {self.size}"
        if matrix.shape != (3, 3) or pose.shape != (4, 4):
            return "matrix must be 3x3 and camera_from_world 4x4"
        if not all(np.isfinite(array).all() for array in (matrix, pose, self.distortion)):
            return "its calibration holds a value that is not a finite number"
        if min(matrix[0, 0], matrix[1, 1]) <= 0 or not np.allclose([matrix[1, 0], *matrix[2]], [0, 0, 0, 1]):
            return "matrix must be [[fx, skew, cx], [0, fy, cy], [0, 0, 1]] with fx and fy above zero"
        rotation = pose[:3, :3]
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROUNDING or not np.allclose(pose[3], [0, 0, 0, 1]):
            return "camera_from_world must be a rotation and a translation, with a last row of 0 0 0 1"
        if np.linalg.det(rotation) < 0:
            return "camera_from_world is mirrored: the world must be right-handed"
        if self.distortion[12:].any():
            return "tilted-sensor distortion (coefficients 13 and 14) is not supported"
        return None

    @property
    def shape(self) -> tuple[int, int]:
        """(height, width), as NumPy gives an image's."""
        return self.size[1], self.size[0]

    @property
    def centre(self) -> np.ndarray:
        """(3,) position in the world, in millimetres."""
        return invert(self.camera_from_world)[:3, 3]

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(12,) distortion padded with zeros, as `distort` takes it."""
        padded = np.concatenate([self.distortion, np.zeros(12)])[:12]
        padded.flags.writeable = False
        return padded

    @cached_property
    def max_radius(self) -> float:
        """The normalised radius past which the distortion polynomial folds distant points back into the image."""
        if not self.distortion.any():
            return np.inf
        radii = np.tan(np.radians(np.linspace(0, 89, 2000)))
        radial = self.coefficients * [1, 1, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0]
        folds = np.flatnonzero(np.diff(distort(radii, 0.0, radial)[0]) <= 0)
        return float(radii[folds[0] if folds.size else -1])

    def project(self, points: ArrayLike) -> np.ndarray:
        """Pixels (..., 2) of world points (..., 3). NaN behind the camera or past `max_radius`; not clipped."""
        local = transform_points(self.camera_from_world, points)
        depth = np.where(local[..., 2] > 0, local[..., 2], np.nan)
        x, y = local[..., 0] / depth, local[..., 1] / depth
        if self.distortion.any():
            x = np.where(x * x + y * y <= self.max_radius**2, x, np.nan)
            x, y = distort(x, y, self.coefficients)
        (fx, skew, cx), (_, fy, cy) = self.matrix[:2]
        return np.stack([fx * x + skew * y + cx, fy * y + cy], axis=-1)

    def normalise(self, pixels: ArrayLike) -> np.ndarray:
        """Undistorted (x / z, y / z) in the camera's frame, (..., 2), of pixels (..., 2)."""
        import cv2

        array = np.asarray(pixels, float)
        (fx, skew, cx), (_, fy, cy) = self.matrix[:2]
        y = (array[..., 1] - cy) / fy
        points = np.stack([(array[..., 0] - cx - skew * y) / fx, y], axis=-1)
        if not self.distortion.any() or not points.size:
            return points
        # OpenCV ignores skew, so it is given normalised points; its default of five rounds is too few.
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-10)
        flat = cv2.undistortPoints(points.reshape(-1, 1, 2), np.eye(3), self.coefficients, criteria=criteria)
        return flat.reshape(points.shape)

    def rays(self, pixels: ArrayLike) -> np.ndarray:
        """Unit world directions (..., 3) from `centre` through pixels (..., 2)."""
        points = self.normalise(pixels)
        return unit(np.concatenate([points, np.ones_like(points[..., :1])], axis=-1) @ self.camera_from_world[:3, :3])

    def scaled(self, factor: float) -> "Camera":
        """The same view, with the image resized by `factor` as `cv2.resize` does it."""
        size = (max(1, round(self.size[0] * factor)), max(1, round(self.size[1] * factor)))
        sx, sy = size[0] / self.size[0], size[1] / self.size[1]
        resize = np.array([[sx, 0, (sx - 1) / 2], [0, sy, (sy - 1) / 2], [0, 0, 1]])
        return replace(self, size=size, matrix=resize @ self.matrix)

    def check_image(self, shape: tuple[int, ...], what: object = "the image") -> None:
        """Refuse an image whose array `shape` is not this camera's."""
        if tuple(shape[:2]) != self.shape:
            hint = "; it looks rotated by 90 degrees" if tuple(shape[:2]) == self.size else ""
            raise InputError(
                f"view {self.name}: {what} is {shape[1]}x{shape[0]} pixels, "
                f"but the camera was calibrated at {self.size[0]}x{self.size[1]}{hint}"
            )

    def to_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("matrix", "distortion", "camera_from_world")}
        return {"name": self.name, "size": list(self.size), **arrays}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Camera":
        return cls(
            str(data["name"]), data["size"], data["matrix"], data.get("distortion", []), data["camera_from_world"]
        )
