"""A board as a page to print at true scale."""

from pathlib import Path

import numpy as np

from phytoscan.calibration.targets.boards import MATS, Board, parse_board
from phytoscan.calibration.targets.printing import black_rectangles
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, atomic_path
from phytoscan.core.formats.outputs import check_outputs

PAPERS = {
    "a4": (210.0, 297.0),
    "a3": (297.0, 420.0),
    "a2": (420.0, 594.0),
    "a1": (594.0, 841.0),
    "a0": (841.0, 1189.0),
    "letter": (215.9, 279.4),
    "tabloid": (279.4, 431.8),
}
_MARGIN, _FOOTER, _RULER = 12.0, 20.0, 150  # mm: what printers leave blank, the caption's room, the ruler's length.


def _page(board: Board, paper: str | None) -> tuple[str, float, float]:
    """The paper's name, and its width and height the way round that the board fits."""
    if paper and paper.lower() not in PAPERS:
        raise InputError(f"the paper is one of {', '.join(PAPERS)}, not {paper!r}")
    for name in [paper.lower()] if paper else PAPERS:
        for width, height in (PAPERS[name], PAPERS[name][::-1]):
            if board.size[0] + 2 * _MARGIN <= width and board.size[1] + 2 * _MARGIN + _FOOTER <= height:
                return name.capitalize(), width, height
    raise InputError(
        f"the board {board} is {board.size[0]:g} x {board.size[1]:g} mm, too large for {paper or 'A0'} paper"
    )


def print_mat(output: PathLike, paper: str = "A3") -> str:
    """Write a PDF or SVG page with the mat that poses photographs of a plant standing on it. Returns the paper."""
    if paper.lower() not in MATS:
        raise InputError(f"a mat's paper is one of {', '.join(MATS)}, not {paper!r}")
    return print_board(MATS[paper.lower()], output, paper)


def print_board(board: Board | str, output: PathLike, paper: str | None = None) -> str:
    """Write a PDF or SVG page with the board and a ruler. Returns the paper, by default the smallest that fits."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Circle, PathPatch
    from matplotlib.path import Path as Outline

    board = parse_board(board)
    check_outputs(output)
    if Path(output).suffix.lower() not in (".pdf", ".svg"):
        raise InputError(f"{output}: a board's file name must end in .pdf or .svg")
    name, width, height = _page(board, paper)
    left, top = (width - board.size[0]) / 2, (height - _FOOTER - board.size[1]) / 2
    figure = Figure(figsize=(width / 25.4, height / 25.4))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-left, width - left), ylim=(height - top, -top))
    axes.set_axis_off()
    if board.kind == "dots":
        for x, y, _ in board.points:
            axes.add_patch(Circle((x, y), board.marker / 2, color="black", linewidth=0))
    else:
        # One outline, because separate shapes show hairlines where they meet.
        corners = black_rectangles(board)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        axes.add_patch(PathPatch(Outline.make_compound_path_from_polys(corners), color="black", linewidth=0))

    start, base, marks = (board.size[0] - _RULER) / 2, height - top - _MARGIN - 5, np.arange(_RULER + 1)
    axes.vlines(start + marks, base, base - 1.5 - (marks % 5 == 0) - (marks % 10 == 0), color="black", linewidth=0.3)
    for mark in marks[::50]:
        axes.text(start + mark, base - 4, str(mark), ha="center", size=7)
    option = "--mat" if board.hollow else "--board"
    caption = f"{option} {board}     Print on {name} at 100%. The ruler must measure {_RULER} mm."
    axes.text(start + _RULER / 2, base + 4.5, caption, ha="center", size=8)
    with atomic_path(output) as partial:
        figure.savefig(partial)
    return name
