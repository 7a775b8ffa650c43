"""Corner detections given as a table."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from phytoscan.calibration.solving.observations import Sightings
from phytoscan.calibration.targets.boards import Board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, natural_key
from phytoscan.core.formats.tables import Table, read_table, write_table

Size = tuple[int, int]

_ALIASES = {
    "camera": ["cam_id", "cam", "port"],
    "pose": ["sync_index", "frame"],
    "corner": ["keypoint_id", "point_id", "corner_id", "id"],
    "x": ["x_px", "img_loc_x", "u"],
    "y": ["y_px", "img_loc_y", "v"],
    "angle": ["table_angle_deg", "angle_deg", "degrees"],
}


def read_booth_corners(
    path: PathLike, board: Board, sizes: Size | Mapping[str, Size | None] | None
) -> dict[str, dict[str, Detection]]:
    """Detections by pose and camera from the columns `camera, pose, corner, x, y`. Camera 7 becomes cam_07."""
    table = read_table(path, ("camera", "pose", "corner", "x", "y"), _ALIASES)
    cameras = [f"cam_{int(name):02d}" if name.isdecimal() else name for name in _names(table, "camera")]
    own = [sizes.get(name) for name in cameras] if isinstance(sizes, Mapping) else [sizes] * len(table)
    sightings: dict[str, dict[str, Detection]] = defaultdict(dict)
    for (pose, camera), found in _detections(
        table, board, list(zip(_names(table, "pose"), cameras, strict=True)), own
    ).items():
        sightings[pose][camera] = found
    return {pose: sightings[pose] for pose in sorted(sightings, key=natural_key)}


def read_turntable_corners(path: PathLike, board: Board, size: Size | None) -> dict[tuple[str, float], Detection]:
    """Detections by mounting and commanded degrees from the columns `angle, corner, x, y` and, optionally, `board`."""
    table = read_table(path, ("angle", "corner", "x", "y"), _ALIASES)
    mountings = _names(table, "board") if "board" in table else [""] * len(table)
    keys = list(zip(mountings, _filled(table, "angle").tolist(), strict=True))
    return _detections(table, board, keys, [size] * len(table))


def write_corners(path: PathLike, sightings: Sightings) -> None:
    """Write a table that `read_booth_corners` reads."""
    rows = [
        (camera, pose, corner, x, y, *found.size)
        for pose, views in sightings.items()
        for camera, found in views.items()
        for corner, (x, y) in zip(found.ids.tolist(), found.pixels.round(4).tolist(), strict=True)
    ]
    write_table(path, ("camera", "pose", "corner", "x", "y", "width", "height"), rows)


def _refuse(table: Table, bad: np.ndarray, cause: str) -> None:
    if bad.any():
        raise InputError(f"{table.source}: line {table.lines[np.argmax(bad)]}: {cause}")


def _names(table: Table, column: str) -> list[str]:
    """A column of names, in which a spreadsheet may have turned 3 into 3.0."""
    names = [name[:-2] if name[-2:] in (".0", ",0") and name[:-2].isdecimal() else name for name in table.text(column)]
    _refuse(table, np.array([not name for name in names]), f"{column} is empty")
    return names


def _filled(table: Table, column: str) -> np.ndarray:
    values = table.numbers(column)
    _refuse(table, np.isnan(values), f"{column} is empty")
    return values


def _detections(table: Table, board: Board, keys: list[tuple], sizes: list[Size | None]) -> dict[tuple, Detection]:
    if not len(table):
        raise InputError(f"{table.source}: the table holds no corners")
    if "width" in table and "height" in table:
        frames = np.column_stack([_filled(table, "width"), _filled(table, "height")]).astype(int)
    elif None in sizes:
        raise InputError(f"{table.source}: the pictures' size is unknown. Give --size WxH, or width and height columns")
    else:
        frames = np.array(sizes)
    ids, pixels, count = (
        _filled(table, "corner"),
        np.column_stack([table.numbers("x"), table.numbers("y")]),
        len(board.points),
    )
    _refuse(
        table, ~np.isin(ids, np.arange(count)), f"the board {board} has corners 0 to {count - 1}, and this is not one"
    )
    # Other programs mark a corner that was not found with empty cells or (-1, -1).
    found = np.isfinite(pixels).all(axis=1) & (pixels != -1).any(axis=1)
    _refuse(
        table, found & ((pixels < -1) | (pixels > frames)).any(axis=1), "the corner lies outside the picture's size"
    )

    if not found.any():
        raise InputError(f"{table.source}: no row has both an x and a y")
    rows: dict[tuple, dict[int, int]] = defaultdict(dict)
    for row in np.flatnonzero(found).tolist():
        first = rows[keys[row]].setdefault(int(ids[row]), row)
        if first != row and (pixels[first] != pixels[row]).any():
            raise InputError(f"{table.source}: lines {table.lines[first]} and {table.lines[row]} give the same corner")
    views = {key: [own[corner] for corner in sorted(own)] for key, own in rows.items()}
    return {
        key: Detection(ids[own].astype(int), pixels[own], tuple(frames[own[0]].tolist())) for key, own in views.items()
    }
