"""Video files, read with OpenCV's FFmpeg. A frame is (h, w, 3) uint8 RGB, turned upright as a player shows it."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mts")
MAX_FRAMES = 200_000  # Nearly two hours at 30 frames a second.

_SHARPNESS_SIDE_PX = 640  # Frames are reduced to this, so that sensor noise does not pass for detail.


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES and not Path(path).is_dir()


@contextmanager
def _opened(path: PathLike) -> Iterator[cv2.VideoCapture]:
    # FFmpeg would print its own complaints beside our one message.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # Given a stream, FFmpeg cannot take a name for an address or for a pattern of files.
    with Path(path).open("rb") as file:
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        video = cv2.VideoCapture(cast("cv2.IStreamReader", file), cv2.CAP_FFMPEG, [])
        cv2.utils.logging.setLogLevel(level)
        try:
            if not video.isOpened():
                raise InputError(f"{path}: not a readable video; the file may be truncated")
            if video.get(cv2.CAP_PROP_FRAME_COUNT) > MAX_FRAMES:
                raise InputError(f"{path}: a video may hold at most {MAX_FRAMES:,} frames")
            yield video
        finally:
            video.release()


def count_frames(path: PathLike) -> int:
    """The number of frames that a video's header states. They are counted if it states none."""
    with _opened(path) as video:
        stated = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        return stated if stated > 0 else sum(1 for _ in iter(video.grab, False))


def frame_rate(path: PathLike) -> float:
    """Frames a second."""
    with _opened(path) as video:
        return float(video.get(cv2.CAP_PROP_FPS))


def read_video(path: PathLike, step: int = 1, only: Container[int] | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """Every `step`-th frame, or `only` some, with its number counted from 0. One frame is in memory at a time."""
    with _opened(path) as video:
        number = 0
        while video.grab():
            if number % step == 0 and (only is None or number in only):
                yield number, cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)
            number += 1
        if not number:
            raise InputError(f"{path}: the video holds no readable frame")


def sharpest_frames(path: PathLike, count: int) -> Iterator[tuple[int, np.ndarray]]:
    """The least blurred frame, with its number, of each of `count` equal parts of a video."""
    total = count_frames(path)
    for _, part in groupby(read_video(path), key=lambda frame: min(frame[0] * count // total, count - 1)):
        yield max(part, key=lambda frame: _sharpness(frame[1]))


def _sharpness(image: np.ndarray) -> float:
    scale = min(1.0, _SHARPNESS_SIDE_PX / max(image.shape))
    grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return float(cv2.norm(cv2.Laplacian(grey, cv2.CV_16S)))
