"""The augmentations that change a whole plant alike. Equation numbers are those of Xin et al. 2023."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import rotation_about, unit
from phytoscan.segmentation.training.recipes import Augmentation

UP = np.array([0.0, 0.0, 1.0])


def multiply(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """float32 vectors (N, 3) under a (3, 3) matrix."""
    return vectors @ matrix.T.astype(np.float32)


def deform(cloud: Cloud, height: float, settings: Augmentation, rng: np.random.Generator) -> Cloud:
    """The cloud scaled, rotated, translated and jittered, in that order. `height` is the plant's, in mm."""
    xyz, normals, scaling = cloud.xyz, cloud.normals, _scaling(settings, rng)
    matrix = _rotation(settings, rng) @ scaling
    if not np.array_equal(matrix, np.eye(3)):
        xyz = multiply(xyz, matrix)
        # The inverse transpose keeps normals square to a surface that is stretched unevenly.
        normals = None if normals is None else unit(multiply(normals, np.linalg.inv(matrix).T))
    if settings.translate:
        xyz = xyz + _translation(height, settings, rng)
    if settings.jitter or settings.jitter_z:
        xyz = xyz + _jitter(len(xyz), height, settings, rng)
    return replace(cloud, xyz=xyz, normals=normals)


def _jitter(count: int, height: float, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Equation 1: (count, 3) mm."""
    spread = height * np.hypot(settings.jitter, UP * settings.jitter_z)
    return rng.standard_normal((count, 3), np.float32) * spread.astype(np.float32)


def _scaling(settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Equation 2, and one more factor on all axes: (3, 3)."""
    matrix = np.diag([*rng.uniform(*settings.scale, 2), 1]) if settings.scale else np.eye(3)
    return matrix * rng.uniform(*settings.resize) if settings.resize else matrix


def _rotation(settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Equation 3: (3, 3), about x, then y, then z."""
    matrix = np.eye(3)
    if settings.tilt:
        about_x, about_y = rng.normal(0, settings.tilt, 2).clip(-settings.tilt_limit, settings.tilt_limit)
        matrix = rotation_about((0, 1, 0), about_y) @ rotation_about((1, 0, 0), about_x)
    return rotation_about(UP, rng.uniform(0, 360)) @ matrix if settings.turn else matrix


def _translation(height: float, settings: Augmentation, rng: np.random.Generator) -> np.ndarray:
    """Equation 4: (3,) mm."""
    return (height * rng.uniform(-settings.translate, settings.translate, 3)).astype(np.float32)


def crop_box(box: np.ndarray, settings: Augmentation, rng: np.random.Generator) -> np.ndarray | None:
    """Equation 5: the (2, 3) corners of what is kept of a centred plant's `box`. None keeps all."""
    return box * (1 - rng.uniform(*settings.crop)) if settings.crop else None


def relight(cloud: Cloud, settings: Augmentation, rng: np.random.Generator) -> Cloud:
    """Equation 6, for all views alike and for each on its own. Colours saturate at 255, as a camera's do."""
    if not (settings.brightness or settings.camera_brightness):
        return cloud
    gains = np.full((max(cloud.views, 1), 1), rng.uniform(*settings.brightness) if settings.brightness else 1.0)
    if settings.camera_brightness:
        gains = gains * rng.uniform(*settings.camera_brightness, gains.shape)

    def lit(colours: np.ndarray | None, gain: np.ndarray) -> np.ndarray | None:
        if colours is None:
            return None
        scaled = colours.reshape(len(colours), -1) * np.repeat(gain, 3).astype(np.float32)
        return np.rint(np.minimum(scaled, 255, out=scaled), out=scaled).astype(np.uint8).reshape(colours.shape)

    return replace(cloud, colour=lit(cloud.colour, gains.mean()), view_colours=lit(cloud.view_colours, gains))
