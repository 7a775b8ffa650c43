"""The pictures that `import views` is given, as files or as videos, and which camera and stop each belongs to."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phytoscan.app.capturing.import_patterns import in_turn
from phytoscan.core.calibration import MAX_CAMERAS
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, list_files, natural_key, safe_name
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image, write_image
from phytoscan.core.formats.numbering import by_number, match_files, match_pictures, picture_name, view_numbers
from phytoscan.core.formats.video import VIDEO_SUFFIXES, count_frames, is_video, read_video, sharpest_frames
from phytoscan.core.threads import parallel_map

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pictures:
    """A folder of pictures or of videos, or one video. Frames that are needed are written under `scratch`."""

    source: Path
    scratch: Path

    @classmethod
    def at(cls, source: PathLike, scratch: Path) -> "Pictures":
        path = Path(source)
        if path.is_file() and not is_video(path):
            raise InputError(f"{path}: give a folder of pictures, or a video ({' '.join(VIDEO_SUFFIXES)})")
        pictures = cls(path, scratch)
        if not pictures.videos() and not pictures.files():
            raise InputError(f"{path}: it holds no pictures ({' '.join(IMAGE_SUFFIXES)}) and no videos")
        return pictures

    def files(self) -> list[Path]:
        """The pictures in the folder, or else in the folders within it."""
        if self.source.is_file():
            return []
        return list_files(self.source, IMAGE_SUFFIXES) or [
            path for folder in self._folders() for path in list_files(folder, IMAGE_SUFFIXES)
        ]

    def videos(self) -> list[Path]:
        """The videos, unless there are pictures."""
        if self.source.is_file():
            return [self.source]
        return [] if self.files() else list_files(self.source, VIDEO_SUFFIXES)

    def _folders(self) -> list[Path]:
        folders = [path for path in self.source.iterdir() if path.is_dir() and not path.name.startswith(".")]
        return sorted(folders, key=lambda path: natural_key(path.name))

    def _write(self, video: Path, frames: Iterable[tuple[int, np.ndarray]]) -> dict[int, Path]:
        """Files by frame number, with names that tell a user where they came from."""
        files = {}
        for number, frame in frames:
            files[number] = self.scratch / safe_name(video.name) / f"frame_{number:05d}.png"
            write_image(files[number], frame)
        return files

    def _extract(self, video: Path, numbers: Sequence[int]) -> list[Path]:
        wanted = set(numbers)
        files = self._write(video, read_video(video, only=wanted))
        if len(files) < len(wanted):
            raise InputError(f"{video}: frame {min(wanted - files.keys())} cannot be read; the file may be truncated")
        return [files[number] for number in numbers]

    def sizes(self) -> dict[int, tuple[int, int]]:
        """(width, height) by view number."""
        videos = self.videos()
        if len(videos) == 1:
            height, width = next(read_video(videos[0]))[1].shape[:2]
            return dict.fromkeys(range(count_frames(videos[0])), (width, height))
        files = by_number(videos or self.files())
        shapes = parallel_map(
            lambda path: (next(read_video(path))[1] if videos else read_image(path)).shape, files.values()
        )
        return {number: (shape[1], shape[0]) for number, shape in zip(files, shapes, strict=True)}

    def unposed(self, frames: int) -> dict[str, Path]:
        """Every picture by its name, or the sharpest of each of `frames` parts of a video."""
        if not (videos := self.videos()):
            files = self.files()
            if len(files) > MAX_CAMERAS:
                raise InputError(f"{self.source}: it holds {len(files):,} pictures, and the limit is {MAX_CAMERAS:,}")
            named = {picture_name(path.relative_to(self.source).as_posix()): path for path in files}
            for path in set(files) - set(named.values()):
                raise InputError(f"{path}: another picture has the same name; keep one of them")
            return named
        if len(videos) > 1:
            raise InputError(f"{self.source}: it holds {len(videos)} videos. Name the one that goes round the plant")
        return {path.stem: path for path in self._write(videos[0], sharpest_frames(videos[0], frames)).values()}

    def of_cameras(
        self, cameras: Sequence[str], per_picture: bool, own_frames: bool = False
    ) -> tuple[dict[str, Path], list[str]]:
        """One picture by camera name, and the names of the pictures that have no pose.

        `per_picture` cameras are named after pictures. With `own_frames` they are named as `unposed` names frames.
        """
        videos = self.videos()
        if len(videos) == 1 and len(cameras) > 1:
            numbers = _frame_numbers(videos[0], cameras, own_frames)
            return dict(zip(cameras, self._extract(videos[0], numbers), strict=True)), []
        if videos:
            # The plant stands still, and by the middle of a video the exposure has settled.
            named = match_files(videos, cameras).items()
            return {name: self._extract(video, [count_frames(video) // 2])[0] for name, video in named}, []
        files = self.files()
        found = match_pictures(self.source, files, cameras) if per_picture else match_files(files, cameras)
        posed = set(found.values())
        return found, [path.relative_to(self.source).as_posix() for path in files if path not in posed]

    def of_stops(
        self, cameras: Sequence[str], angles: Sequence[float] | None, step: float | None, frames: int
    ) -> tuple[dict[str, list[Path]], list[float]]:
        """Each camera's pictures of a turning plant, stop by stop, and the table's angle at each in degrees."""
        series = self.videos() or ([self.source] if list_files(self.source, IMAGE_SUFFIXES) else self._folders())
        if len(series) != len(cameras):
            raise InputError(
                f"{self.source}: the calibration has {len(cameras)} camera(s) on a turntable, so one folder of "
                f"pictures or one video is needed for each, and there are {len(series)}"
            )
        named: Mapping[str, Path] = {cameras[0]: series[0]} if len(cameras) == 1 else match_files(series, cameras)
        stops = {
            name: self._turning_video(path, angles, step, frames)
            if is_video(path)
            else _turning_folder(path, angles, step)
            for name, path in named.items()
        }
        first, turned = next(iter(stops.values()))
        for name, (files, _) in stops.items():
            if len(files) != len(first):
                raise InputError(f"{named[name]}: it holds {len(files)} pictures, and {series[0].name} {len(first)}")
        return {name: files for name, (files, _) in stops.items()}, turned

    def _turning_video(
        self, video: Path, angles: Sequence[float] | None, step: float | None, frames: int
    ) -> tuple[list[Path], list[float]]:
        total = count_frames(video)
        if angles is not None:
            turned = in_turn([video] * total, angles, step)[1]
            return self._extract(video, range(total)), turned
        if step is None:
            log.info("%s is taken to show one whole turn at an even speed. If not, give --step.", video.name)
        elif not (np.isfinite(step) and step):
            raise InputError(f"--step must be a number of degrees other than zero, not {step:g}")
        in_one_turn = total if step is None else min(total, max(1, round(360 / abs(step))))
        numbers = sorted({part * in_one_turn // frames for part in range(frames)})
        return self._extract(video, numbers), [number * (step or 360 / total) for number in numbers]


def _turning_folder(folder: Path, angles: Sequence[float] | None, step: float | None) -> tuple[list[Path], list[float]]:
    files = list_files(folder, IMAGE_SUFFIXES)
    numbers = [number for number in view_numbers([path.stem for path in files]) if number is not None]
    gaps = np.diff(numbers)
    # Numbers that are mostly in step count stops or degrees. Others are times, and say nothing of a missing picture.
    if angles is None and len(numbers) == len(files) > 2 and 0.5 < (usual := gaps == np.median(gaps)).mean() < 1:
        before, after = files[int(usual.argmin())], files[int(usual.argmin()) + 1]
        raise InputError(f"{folder}: the numbers jump from {before.name} to {after.name}. Give each picture's --angles")
    if angles is None and step is None:
        log.info("The %d pictures in %s are taken to be evenly spaced round one turn.", len(files), folder.name)
    return in_turn(files, angles, step)


def _frame_numbers(video: Path, cameras: Sequence[str], own_frames: bool) -> list[int]:
    """The frame of a video that each camera took, counted from 0."""
    total = count_frames(video)
    numbers = [number for number in view_numbers(cameras) if number is not None]
    if len(cameras) == total and not own_frames:
        return list(range(total))
    if len(set(numbers)) == len(cameras):
        # Programs count a video's frames from 0 or from 1, and only a first or a last frame tells which.
        if own_frames or (min(numbers) == 0 and total / 2 <= max(numbers) < total):
            return numbers
        if min(numbers) > 0 and max(numbers) == total:
            return [number - 1 for number in numbers]
    raise InputError(
        f"{video}: the names of the {len(cameras)} poses do not tell which of its {total} frames they belong to. "
        "Give the folder of pictures that the poses were found from"
    )
