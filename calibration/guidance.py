"""What a live calibration has covered, which pose to show next, and when it is enough."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from phytoscan.calibration.solving.initial import board_poses, linked_groups, usual_lens
from phytoscan.calibration.solving.observations import gather
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.core.geometry import unit

PLACES = ("top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right")
# Which way the printed side turns, as a direction in the picture.
LEANS = {"left": (-1, 0), "up": (0, -1), "right": (1, 0), "down": (0, 1)}
DEPTHS = ("midway", "near", "far")
LEAN_DEGREES = 35.0
MIN_VIEWS = 12
_MIN_LEAN = np.sin(np.radians(18))  # About half of the lean that is asked for.
_PATIENCE = 2  # Times a thing is asked for. A wall may stand where the board would have to be.
_GUESSED_FOCAL = 1.5  # Times the picture's longer side: an ordinary lens.


@dataclass(frozen=True)
class Advice:
    """Hold the board at one of `PLACES` in a camera's picture and one of `DEPTHS`, turned to one of `LEANS`.

    `partner` is a camera that must see it as well.
    """

    camera: str
    place: str
    lean: str
    depth: str
    partner: str | None = None

    def __str__(self) -> str:
        if self.partner:
            return f"Hold the board still where both {self.camera} and {self.partner} see its printed side."
        depth = {"midway": "halfway through", "near": "at the near side of", "far": "at the far side of"}[self.depth]
        return (
            f"Hold the board still at the {self.place} of the picture of {self.camera}, {depth} the plant's space, "
            f"facing about {LEAN_DEGREES:.0f} degrees {self.lean}."
        )


class Guide:
    """Keeps count of a live calibration: `add` each pose's detections, and follow `advice` until `enough`."""

    def __init__(self, board: Board, cameras: Sequence[str]):
        self.board, self.cameras = board, tuple(cameras)
        self.sightings: dict[str, Mapping[str, Detection]] = {}
        self._counts = {name: Counter[str]() for name in cameras}
        self._asked = Counter[tuple[str, str]]()

    def add(self, pose: str, views: Mapping[str, Detection]) -> list[str]:
        """Count a pose, and return the cameras that saw it."""
        self.sightings[pose] = views
        seen = gather(self.board, {pose: views}, self.cameras)[0]
        for (camera, _), rows in seen.views.items():
            counts, size = self._counts[self.cameras[camera]], seen.sizes[camera]
            columns, lines = np.clip(3 * seen.pixels[rows] // size, 0, 2).astype(int).T
            counts.update(f"at {PLACES[cell]}" for cell in np.flatnonzero(np.bincount(3 * lines + columns) >= 3))
            # A guessed focal length is good enough to tell which way the board leans.
            camera_from_board = board_poses(usual_lens(size, _GUESSED_FOCAL * max(size)), seen, rows)[0]
            lean = (unit(camera_from_board[:3, 3]) - camera_from_board[:3, 2])[:2]
            counts.update(["views", *(name for name, way in LEANS.items() if lean @ way > _MIN_LEAN)])
        return [self.cameras[camera] for camera, _ in seen.views]

    def _missing(self, camera: str) -> list[str]:
        counts, wanted = self._counts[camera], [*(f"at {place}" for place in PLACES), *LEANS]
        gaps = [need for need in wanted if not counts[need] and self._asked[camera, need] < _PATIENCE]
        return gaps + ["views"] * min(MIN_VIEWS - counts["views"], _PATIENCE * MIN_VIEWS - self._asked[camera, "views"])

    def _unlinked(self) -> tuple[str, str] | None:
        """Two cameras, next to each other in the rig's order, that no chain of poses joins."""
        first = {self.cameras[index] for index in linked_groups(gather(self.board, self.sightings, self.cameras)[0])[0]}
        pairs = zip(self.cameras, self.cameras[1:], strict=False)
        apart = [(a, b) for a, b in pairs if (a in first) != (b in first) and self._asked[a, b] < _PATIENCE]
        return apart[0] if apart else None

    @property
    def enough(self) -> bool:
        """Whether all that can be asked for is in, so that it is worth solving."""
        return not any(map(self._missing, self.cameras)) and self._unlinked() is None

    def advice(self) -> Advice:
        """The pose that fills the largest gap. After `enough`, the one that adds where there is least."""
        if not any(map(self._missing, self.cameras)) and (pair := self._unlinked()):
            self._asked[pair] += 1
            return Advice(pair[0], "middle", "left", "midway", pair[1])
        camera = max(self.cameras, key=lambda name: (len(self._missing(name)), -self._counts[name]["views"]))

        def least(needs: Sequence[str]) -> str:
            return min(needs, key=lambda need: self._counts[camera][need] + self._asked[camera, need] / _PATIENCE)

        place, lean = least([f"at {place}" for place in PLACES]), least(list(LEANS))
        self._asked.update((camera, need) for need in (place, lean, "views"))
        return Advice(camera, place.removeprefix("at "), lean, DEPTHS[len(self.sightings) % 3])

    def coverage(self) -> str:
        """Text with each camera's views, and a map of the ninths of its picture: # covered, . not yet."""
        lines, width = [], max(map(len, self.cameras)) + 2
        for start in range(0, len(self.cameras), 8):
            names = self.cameras[start : start + 8]
            maps = ["".join(".#"[self._counts[name][f"at {place}"] > 0] for place in PLACES) for name in names]
            views = [f" {self._counts[name]['views']}" for name in names]
            rows = [
                names,
                *([m[i : i + 3] + v * (i == 3) for m, v in zip(maps, views, strict=True)] for i in (0, 3, 6)),
            ]
            lines += ["".join(cell.ljust(max(width, 8)) for cell in row).rstrip() for row in rows]
        return "\n".join(lines)
