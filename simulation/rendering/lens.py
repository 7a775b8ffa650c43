"""The simulator's own lens: OpenCV's model, written apart from `core.camera` so that a mistake cannot cancel."""

import numpy as np

from phytoscan.core.camera import Camera


def _bend(camera: Camera, ideal: np.ndarray) -> np.ndarray:
    """Where the lens puts points of the plane z = 1, given and returned as complex numbers x + iy."""
    if not camera.distortion.any():
        return ideal
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = (float(value) for value in camera.coefficients)
    r2 = ideal.real**2 + ideal.imag**2
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**2 * r2
    if k4 or k5 or k6:
        radial /= 1 + k4 * r2 + k5 * r2**2 + k6 * r2**2 * r2
    decentring = complex(p2, p1)
    prism = complex(s1, s3) + complex(s2, s4) * r2
    return ideal * (radial + decentring.conjugate() * ideal) + r2 * (2 * decentring + prism)


def image_points(camera: Camera, local: np.ndarray) -> np.ndarray:
    """Pixels (N, 2) of points (N, 3) in the camera's own frame. NaN behind it or far outside its field."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ideal = (local[:, 0] + 1j * local[:, 1]) / local[:, 2]
    bent = _bend(camera, np.where((local[:, 2] > 0) & (abs(ideal) < camera.max_radius), ideal, np.nan))
    return np.column_stack([bent.real, bent.imag]) @ camera.matrix[:2, :2].T + camera.matrix[:2, 2]


def pixel_rays(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """Directions (..., 3), with z = 1 in the camera's own frame, through pixels (..., 2)."""
    flat = (pixels - camera.matrix[:2, 2]) @ np.linalg.inv(camera.matrix[:2, :2]).T
    seen = ideal = flat[..., 0] + 1j * flat[..., 1]
    for _ in range(200):
        miss = seen - _bend(camera, ideal)
        ideal = ideal + miss
        if abs(miss).max(initial=0) < 1e-7:
            break
    return np.stack([ideal.real, ideal.imag, np.ones(ideal.shape)], axis=-1)
