"""Image files. In memory an image is (h, w) grey or (h, w, 3) RGB, of uint8 or uint16."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, atomic_path

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp")

# OpenCV's four-letter codes match GenICam's names; its two-letter ones are the opposite.
BAYER = {
    "RG": cv2.COLOR_BayerRGGB2RGB,
    "BG": cv2.COLOR_BayerBGGR2RGB,
    "GR": cv2.COLOR_BayerGRBG2RGB,
    "GB": cv2.COLOR_BayerGBRG2RGB,
}


def decode_image(data: bytes, source: object, alpha: bool = False) -> np.ndarray:
    """The pixels of an encoded image as stored, with no EXIF orientation applied. `alpha` keeps a fourth channel."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{source}: not a readable image; the file may be truncated")
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{source}: pixels are {image.dtype}; save the image with 8 or 16 bits a channel")
    if image.ndim == 2:
        return image
    if alpha and image.shape[2] == 4:
        return cv2.cvtColor(image, cv2.COLOR_BGRA2RGBA)
    return cv2.cvtColor(image, cv2.COLOR_BGRA2RGB if image.shape[2] == 4 else cv2.COLOR_BGR2RGB)


def encode_image(image: np.ndarray, suffix: str = ".png", compress: bool = True) -> bytes:
    """The bytes of an image file. A boolean mask becomes black and white.

    A PNG with `compress` off is written and read five times as fast.
    """
    pixels = image.astype(np.uint8) * 255 if image.dtype == bool else image
    if pixels.dtype not in (np.uint8, np.uint16):
        raise InputError(f"an image must be uint8, uint16 or bool, not {pixels.dtype}")
    options = [] if compress else [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
    if image.dtype == bool and suffix == ".png":
        options += [cv2.IMWRITE_PNG_BILEVEL, 1]
    pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.ndim == 3 else pixels
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def read_image(path: PathLike, alpha: bool = False) -> np.ndarray:
    return decode_image(Path(path).read_bytes(), path, alpha)


def write_image(path: PathLike, image: np.ndarray) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise InputError(f"{path}: a picture's name must end in one of {' '.join(IMAGE_SUFFIXES)}")
    with atomic_path(path) as partial:
        partial.write_bytes(encode_image(image, suffix))


def as_grey(image: np.ndarray) -> np.ndarray:
    """(h, w) of the same depth."""
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def as_rgb8(image: np.ndarray) -> np.ndarray:
    """(h, w, 3) uint8. Sixteen-bit pixels keep their upper byte."""
    pixels = (image >> 8).astype(np.uint8) if image.dtype == np.uint16 else image
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if pixels.ndim == 2 else pixels


def bit_depth(images: Iterable[np.ndarray | None]) -> int:
    """How many bits the 16-bit images among these use: cameras store 10, 12 or 14 in the low bits of 16."""
    brightest = max((int(image.max()) for image in images if image is not None and image.dtype == np.uint16), default=0)
    return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 1 << bits)


def to_eight_bits(*groups: Sequence[np.ndarray | None]) -> list[list[np.ndarray | None]]:
    """Groups of images from the same cameras, with the 16-bit ones brought to 8 bits by their common `bit_depth`."""
    unused = bit_depth(image for group in groups for image in group) - 8
    return [
        [
            (image >> unused).astype(np.uint8) if image is not None and image.dtype == np.uint16 else image
            for image in group
        ]
        for group in groups
    ]


def demosaic(raw: np.ndarray, bayer: str) -> np.ndarray:
    """RGB (h, w, 3) of a raw (h, w) frame whose first two pixels are `bayer`: RG, BG, GR or GB."""
    return cv2.cvtColor(raw, BAYER[bayer])
