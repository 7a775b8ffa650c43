"""Calibration boards. A board's frame is OpenCV's: x right, y down, z into the paper, zero at the pattern's corner."""

import re
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from phytoscan.core.errors import InputError

KINDS = ("charuco", "chessboard", "dots")
MAX_SIDE = 60
MAT_BORDER = 2  # Squares. The rest of a mat is blank, so that the pot and the stem stand before plain paper.
# The mat for each paper. All have the same square, so none can be taken for another of a different scale.
MATS = {
    "a3": "mat:10x14:26",
    "a4": "mat:7x9:26",
    "a2": "mat:15x21:26",
    "a1": "mat:21x30:26",
    "letter": "mat:7x9:26",
    "tabloid": "mat:9x14:26",
}
DICTIONARIES = {name[5:].lower(): getattr(cv2.aruco, name) for name in dir(cv2.aruco) if name.startswith("DICT_")}

_NUMBER = r"\d+\.?\d*|\.\d+"
_SPEC = re.compile(rf"(\w+):(\d+)x(\d+):({_NUMBER})(?:mm)?(?::({_NUMBER})(?:mm)?)?(?::(?:dict_)?(\w+))?")
_MARKER_SHARE = 0.7  # Of a square. It leaves a white strip along which corners are refined.
_DOT_SHARE = 0.5  # Of the dots' spacing.


@dataclass(frozen=True)
class Board:
    """A flat target. `square` is the pitch in millimetres.

    `columns` and `rows` count what OpenCV counts: squares of a ChArUco board, inner corners of a chessboard, and dots.
    `marker` is the side of a ChArUco marker or the diameter of a dot; by default 0.7 and 0.5 of the pitch.
    A `hollow` ChArUco board is a mat: only its border is printed.
    """

    kind: str
    columns: int
    rows: int
    square: float
    marker: float = 0.0
    dictionary: str = "4x4_1000"
    hollow: bool = False

    def __post_init__(self) -> None:
        if not self.marker:
            object.__setattr__(self, "marker", self.square * (_MARKER_SHARE if self.kind == "charuco" else _DOT_SHARE))
        if self.kind not in KINDS:
            raise InputError(f"board: the kind is one of {', '.join(KINDS)}, not {self.kind!r}")
        if not (3 <= self.columns <= MAX_SIDE and 3 <= self.rows <= MAX_SIDE):
            raise InputError(f"board {self}: columns and rows must be 3 to {MAX_SIDE}")
        if not 0 < self.marker < self.square < 10_000:
            raise InputError(f"board {self}: sizes are millimetres above zero, with the marker smaller than the square")
        if self.square < 0.5:
            raise InputError(f"board {self}: a square of {self.square:g} looks like metres; give it in millimetres")
        if self.dictionary not in DICTIONARIES:
            raise InputError(f"board {self}: the dictionary is one of {', '.join(DICTIONARIES)}")
        if self.kind == "charuco" and self.columns * self.rows // 2 > len(self.markers.bytesList):
            raise InputError(f"board {self}: the dictionary has too few markers for so many squares")

    def __str__(self) -> str:
        extra = {"charuco": f":{self.marker:g}:{self.dictionary}", "dots": f":{self.marker:g}"}.get(self.kind, "")
        return f"{'mat' if self.hollow else self.kind}:{self.columns}x{self.rows}:{self.square:g}{extra}"

    @property
    def grid(self) -> tuple[int, int]:
        """Columns and rows of the points that are detected."""
        return (self.columns - 1, self.rows - 1) if self.kind == "charuco" else (self.columns, self.rows)

    @property
    def size(self) -> tuple[float, float]:
        """Width and height of the pattern in millimetres, which reaches one pitch past the outer points."""
        return (self.grid[0] + 1) * self.square, (self.grid[1] + 1) * self.square

    @property
    def centre(self) -> np.ndarray:
        return np.array([*self.size, 0.0]) / 2

    @cached_property
    def points(self) -> np.ndarray:
        """(n, 3) corners or dot centres in millimetres, row by row. A point's id is its index."""
        y, x = np.mgrid[1 : self.grid[1] + 1, 1 : self.grid[0] + 1]
        return np.column_stack([x.ravel(), y.ravel(), np.zeros(x.size)]) * self.square

    def is_blank(self, places: np.ndarray) -> np.ndarray:
        """(n,) bool: which places (n, 2), in millimetres, lie in a mat's blank middle or on the edge of it."""
        from_edge = np.minimum(places, np.subtract(self.size, places)).min(axis=1)
        return self.hollow & (from_edge > (MAT_BORDER - 1e-6) * self.square)

    @property
    def renumberings(self) -> list[np.ndarray]:
        """Each way a detector may number the points, as new ids by old id. Without markers, turns look alike."""
        ids = np.arange(len(self.points)).reshape(self.grid[::-1])
        turns = (0,) if self.kind == "charuco" else (0, 1, 2, 3) if self.columns == self.rows else (0, 2)
        return [np.rot90(ids, turn).ravel() for turn in turns]

    @property
    def markers(self) -> cv2.aruco.Dictionary:
        return cv2.aruco.getPredefinedDictionary(DICTIONARIES[self.dictionary])

    def charuco(self, legacy: bool = False) -> cv2.aruco.CharucoBoard:
        """OpenCV's board. `legacy` is its layout before 4.6, which differs when the number of rows is even."""
        board = cv2.aruco.CharucoBoard((self.columns, self.rows), self.square, self.marker, self.markers)
        board.setLegacyPattern(legacy)
        return board


def parse_board(spec: "str | Board") -> Board:
    """A board from `KIND:COLUMNSxROWS:SQUARE[:MARKER][:DICTIONARY]`, such as `chessboard:9x7:75`."""
    if isinstance(spec, Board):
        return spec
    match = _SPEC.fullmatch(spec.lower().replace(" ", "").replace("\N{MULTIPLICATION SIGN}", "x"))
    if not match:
        raise InputError(
            f"board {spec!r}: write KIND:COLUMNSxROWS:SQUARE in millimetres, such as chessboard:9x7:75, "
            "dots:7x7:37.5 or charuco:8x11:35, where ChArUco may add :MARKER:DICTIONARY"
        )
    kind, columns, rows, square, marker, dictionary = match.groups()
    sizes = int(columns), int(rows), float(square), float(marker or 0)
    return Board("charuco" if kind == "mat" else kind, *sizes, dictionary or Board.dictionary, hollow=kind == "mat")
