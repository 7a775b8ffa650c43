"""Board poses from videos: which frames to use, and which of them show the same moment."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from phytoscan.app.calibrating.board_frames import Picture, Pictures
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import list_files
from phytoscan.core.formats.video import VIDEO_SUFFIXES, count_frames, frame_rate, is_video, read_video
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)

MAX_POSES = 120  # Taken from one recording. More add time and no accuracy.
MAX_STOPS = 48  # Taken from one turn of a table.
SAME_LENGTH_FRAMES = 2  # Videos that differ by no more than this began together.
THUMBNAIL = (160, 120)  # The size at which motion is measured.
MIN_CORRELATION = 0.6  # Of two videos' motion, for a delay between them to be believed.
MIN_GAIN = 0.1  # And by how much it must beat the correlation with no delay.


class _Frames:
    """Hands out the `wanted` frames of a video from any thread. Asked roughly in order, it decodes the video once."""

    def __init__(self, path: Path, wanted: Iterable[int]) -> None:
        self._path, self._wanted, self._lock = path, set(wanted), threading.Lock()
        self._passed: dict[int, np.ndarray] = {}
        self._reader: Iterator[tuple[int, np.ndarray]] = read_video(path)
        self._next = 0

    def picture(self, number: int) -> Picture:
        return f"{self._path}, frame {number}", partial(self._load, number)

    def _load(self, number: int) -> np.ndarray:
        with self._lock:
            self._wanted.discard(number)
            if number in self._passed:
                return self._passed.pop(number)
            if number < self._next:
                self._reader = read_video(self._path)
            for at, image in self._reader:
                self._next = at + 1
                if at == number:
                    return image
                if at in self._wanted:
                    self._passed[at] = image
            raise InputError(f"{self._path}: it ends before frame {number}; the file may be truncated")


def video_files(sources: Sequence[Path]) -> list[Path]:
    """The videos that `sources` are, or that their one folder holds."""
    if len(sources) == 1 and sources[0].is_dir():
        return list_files(sources[0], VIDEO_SUFFIXES)
    return [path for path in sources if is_video(path)]


def pose_name(frame: int) -> str:
    return f"frame {frame}"


def filmed_poses(videos: Mapping[str, Path], also: int | None = None) -> Pictures:
    """Pictures by pose and camera, from one video a camera. Poses are named after the first video's frames.

    A long recording gives the stillest moment of each of its equal parts. The frame `also` is always among them.
    """
    motions = parallel_map(_motion, videos.values())
    rates = [frame_rate(path) for path in videos.values()]
    first, columns = motions[0], []
    for name, motion, rate in zip(videos, motions, rates, strict=True):
        # This video's frame at each frame of the first, were they begun together.
        own = np.rint(np.arange(0, len(motion) - 0.5, rate / rates[0])).astype(int)
        if delay := _delay(first, motion[own]):
            log.info(
                "%s began %.2f s %s than the first video.",
                name,
                abs(delay) / rates[0],
                "later" if delay > 0 else "earlier",
            )
        at = np.arange(len(first)) - delay
        columns.append(np.where((at >= 0) & (at < len(own)), own.take(at, mode="clip"), -1))
    numbers = np.column_stack(columns)
    shared = np.flatnonzero((numbers >= 0).sum(axis=1) >= min(2, len(videos)))
    moving = np.sum(
        [motion[own] / (motion.mean() + 1e-9) for motion, own in zip(motions, columns, strict=True)], axis=0
    )
    chosen = {int(part[np.argmin(moving[part])]) for part in np.array_split(shared, min(MAX_POSES, len(shared)))}
    if also is not None and not 0 <= also < len(first):
        raise InputError(f"{next(iter(videos.values()))}: it has no frame {also}, only 0 to {len(first) - 1}")
    moments = sorted(chosen if also is None else {*chosen, also})
    readers = {
        name: _Frames(path, own[moments].tolist()) for (name, path), own in zip(videos.items(), columns, strict=True)
    }
    return {
        pose_name(moment): {
            name: readers[name].picture(number)
            for name, number in zip(videos, numbers[moment].tolist(), strict=True)
            if number >= 0
        }
        for moment in moments
    }


def _motion(path: Path) -> np.ndarray:
    """(frames,) how much each frame differs from its neighbours, in grey levels."""
    changes, before = [], None
    for _, image in read_video(path):
        small = cv2.resize(image, THUMBNAIL, interpolation=cv2.INTER_AREA)
        changes.append(0.0 if before is None else cv2.norm(small, before, cv2.NORM_L1) / small.size)
        before = small
    changes[0] = changes[min(1, len(changes) - 1)]
    return np.maximum(changes, [*changes[1:], 0.0])


def _delay(first: np.ndarray, other: np.ndarray) -> int:
    """How many frames after the `first` video an `other` began, from the motion in each."""
    shortest = min(len(first), len(other))
    if abs(len(first) - len(other)) <= SAME_LENGTH_FRAMES or shortest <= MAX_POSES or not (first.std() and other.std()):
        return 0
    from scipy.signal import correlate, correlation_lags

    first, other = ((motion - motion.mean()) / motion.std() for motion in (first, other))
    delays = correlation_lags(len(first), len(other))
    overlap = np.minimum(len(first), delays + len(other)) - np.maximum(0, delays)
    # Dividing by the whole length, and not by the overlap, favours the smaller of two delays that fit alike.
    fit = np.where(overlap >= shortest / 2, correlate(first, other) / shortest, -1.0)
    believed = fit.max() >= MIN_CORRELATION and fit.max() >= fit[delays == 0][0] + MIN_GAIN
    return int(delays[np.argmax(fit)]) if believed else 0


def filmed_stops(path: Path, step: float | None) -> dict[float, Picture]:
    """Pictures by commanded degrees, from a video of a table that turns `step` degrees a frame, or else once in all."""
    count = count_frames(path)
    numbers = range(0, count, -(-count // MAX_STOPS))
    frames = _Frames(path, numbers)
    return {number * (360 / count if step is None else step): frames.picture(number) for number in numbers}
