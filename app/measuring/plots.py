"""The measurements drawn on the plant, and plotted against manual ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from phytoscan.app.pictures import PAPER, Viewpoint, draw_points, point_colours
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.figures import save_figure
from phytoscan.core.formats.files import PathLike
from phytoscan.core.spatial.sampling import subsample
from phytoscan.traits.comparison import Score
from phytoscan.traits.geometry.extents import widest
from phytoscan.traits.measurement import Measurement
from phytoscan.traits.panicles.measure import widest_grains
from phytoscan.traits.panicles.organs import PanicleOrgans
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.organs import ShootOrgans

_INK, _STEM = "#222222", "#c2185b"
_HALO = [withStroke(linewidth=3, foreground="white")]
_SIGNS = {"deg": "\N{DEGREE SIGN}", "mm": " mm", "mm2": " mm\N{SUPERSCRIPT TWO}", "mm3": " mm\N{SUPERSCRIPT THREE}"}


class _Panel:
    """A view of the cloud, to draw on in world millimetres."""

    def __init__(self, axes: Axes, xyz: np.ndarray, colours: np.ndarray, size: tuple[int, int], *angles: float):
        self.axes, self.view = axes, Viewpoint.fitting(xyz, size, *angles)
        axes.imshow((0.7 * draw_points(xyz, colours, self.view) + 0.3 * np.array(PAPER)).astype(np.uint8))
        axes.set_autoscale_on(False)
        axes.axis("off")

    def line(self, points: np.ndarray, style: str = "-", colour: str = _INK, width: float = 1.2) -> None:
        self.axes.plot(*self.view.project(points)[..., :2].T, style, color=colour, lw=width, ms=4, clip_on=False)

    def label(self, point: np.ndarray, text: str, offset: tuple[float, float] = (6, 0)) -> None:
        side, place = "left" if offset[0] >= 0 else "right", tuple(self.view.project(point)[:2])
        style: dict[str, Any] = {"textcoords": "offset points", "ha": side, "va": "center", "path_effects": _HALO}
        self.axes.annotate(text, place, offset, size=9, annotation_clip=False, **style)

    def dimension(self, ends: np.ndarray, text: str) -> None:
        start, stop = self.view.project(ends)[:, :2]
        arrow = {"arrowstyle": "<->", "color": _INK, "shrinkA": 0, "shrinkB": 0, "lw": 0.8}
        self.axes.annotate("", tuple(start), tuple(stop), arrowprops=arrow, annotation_clip=False)
        self.label(0.85 * ends[1] + 0.15 * ends[0], text, (4, 8))


def _shown(row: TraitRow | None) -> str:
    if row is None or row.value is None:
        return "\N{EN DASH}"
    digits = 0 if row.unit in ("count", "deg") or abs(row.value) >= 100 else 1 if abs(row.value) >= 10 else 2
    return f"{row.value:,.{digits}f}{_SIGNS.get(row.unit, '')}{'*' * bool(row.flag)}"


def _save(figure: Figure, path: PathLike) -> None:
    save_figure(figure, path, dpi=100, facecolor=np.divide(PAPER, 255))


def draw_measurement(result: Measurement, path: PathLike) -> None:
    """Save the plant from the side and from above, with its organs and values drawn on it."""
    cloud, organs = result.cloud, result.organs
    if isinstance(organs, ShootOrgans):
        colours = point_colours(Cloud(cloud.xyz, instance=organs.instance), "instance")
    else:
        has_labels = len(cloud) and cloud.label is not None
        colours = point_colours(cloud, "label" if has_labels else "colour", "rice" if organs else None)
    kept = subsample(cloud.xyz, 400_000)
    xyz, colours = cloud.xyz[kept], colours[kept]
    across = np.subtract(*xyz[list(widest(xyz[:, :2]))]) if len(xyz) else np.ones(3)
    figure = Figure(figsize=(13, 9))
    side = _Panel(
        figure.add_axes((0.03, 0.02, 0.5, 0.93)),
        xyz,
        colours,
        (650, 837),
        np.degrees(np.arctan2(across[1], across[0])) + 90,
        0,
    )
    top = _Panel(figure.add_axes((0.6, 0.47, 0.35, 0.5)), xyz, colours, (455, 450), -90, 90)
    values = {(row.trait, row.rank): row for row in result.rows}
    if isinstance(organs, ShootOrgans):
        _draw_shoot(side, top, organs, cloud.xyz[organs.attached], values)
    elif organs:
        _draw_panicle(side, top, organs, cloud.xyz[organs.attached], values)
    figure.text(0.03, 0.965, result.rows[0].plant[:60], size=14, parse_math=False)
    lines = _listing(result.rows)
    figure.text(
        0.57, 0.45, "\n".join(lines), family="monospace", size=min(9.5, 225 / len(lines)), va="top", parse_math=False
    )
    _save(figure, path)


def _listing(rows: Sequence[TraitRow]) -> list[str]:
    lines = [f"{row.trait:<18}{_shown(row):>12}" for row in rows if row.rank is None]
    leaves = {(row.rank, row.trait): row for row in rows if row.organ == "leaf"}
    columns = {"internode_length": "internode", "phyllotactic_angle": "turn", "leaf_angle": "angle"}
    columns |= {"leaf_length": "length", "leaf_area": "area"}
    if leaves:
        lines += ["", "leaf" + "".join(f"{name:>12}" for name in columns.values())]
    for rank in sorted({rank for rank, _ in leaves if rank}):
        lines.append(f"{rank:>4}" + "".join(f"{_shown(leaves.get((rank, trait))):>12}" for trait in columns))
    flags = sorted({code for row in rows for code in row.flag.split(";") if code})
    return lines + ["", f"* {', '.join(flags)}"] * bool(flags)


def _draw_shoot(
    side: _Panel, top: _Panel, found: ShootOrgans, plant: np.ndarray, values: dict[tuple[str, int | None], TraitRow]
) -> None:
    stem = found.stem
    side.line(stem.points, ":", _STEM, 2)
    side.line(np.where(stem.bridged[:, None], np.nan, stem.points), "-", _STEM, 2)
    for leaf in found.leaves:
        for panel in (side, top):
            panel.line(leaf.midrib, width=0.7)
            panel.line(np.array([leaf.node, leaf.node + min(30, leaf.length) * leaf.direction]), width=2)
        side.line(leaf.node, "o")
        rightward = np.diff(side.view.project([leaf.node, leaf.node + leaf.direction])[:, 0])[0] > 0
        side.label(leaf.node, f"{leaf.rank}: {_shown(values['leaf_angle', leaf.rank])}", (-9 if rightward else 9, 0))
        top.label(leaf.midrib[-1], str(leaf.rank))
    edge = plant[side.view.project(plant[::20])[:, 0].argmin() * 20]
    highest = plant[:, 2].max()
    ends = np.array([[*edge[:2], highest - (values["height", None].value or 0)], [*edge[:2], highest]])
    side.dimension(ends, f"height {_shown(values['height', None])}")
    top.dimension(plant[list(widest(plant[:, :2]))], f"width {_shown(values['width', None])}")


def _draw_panicle(
    side: _Panel, top: _Panel, found: PanicleOrgans, grains: np.ndarray, values: dict[tuple[str, int | None], TraitRow]
) -> None:
    axis = found.axis
    for panel in (side, top):
        panel.line(axis.between(0, found.neck, 1).points, "-", _STEM, 2)
        panel.line(axis.between(found.neck, axis.length, 1).points, width=2)
        panel.line(found.branches, "^")
    side.line(axis.at([found.neck, axis.length]), "o")
    side.label(axis.at(found.neck), "neck", (-9, 0))
    side.label(axis.at(found.neck / 2), f"stem {_shown(values['stem_length', None])}", (9, 0))
    side.label(axis.points[-1], f"length {_shown(values['panicle_length', None])}", (9, 0))
    side.dimension(widest_grains(grains, found), f"width {_shown(values['panicle_width', None])}")


def plot_comparison(scores: Sequence[Score], path: PathLike) -> None:
    """Save a plot of measured against manual values for each trait."""
    columns = min(len(scores), 4)
    rows = -(-len(scores) // columns)
    figure = Figure(figsize=(3.7 * columns, 3.9 * rows), layout="constrained")
    for number, score in enumerate(scores, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.set(xlabel=f"manual ({score.unit})", ylabel=f"phytoscan ({score.unit})")
        title = f"{score.trait}: {len(score.manual)} of {score.total} matched"
        if len(score.manual):
            both = np.concatenate([score.manual, score.measured])
            axes.plot(*[[both.min(), both.max()]] * 2, color="0.7", lw=1)
            axes.plot(score.manual[~score.flagged], score.measured[~score.flagged], "o", color="C0", ms=4)
            axes.plot(score.manual[score.flagged], score.measured[score.flagged], "o", color="C1", mfc="none", ms=5)
            title += f"\nerror {score.mae:.3g}, bias {score.bias:+.3g} {score.unit}"
        axes.set_title(title, size=10)
    figure.supxlabel("Open circles are flagged values.", size=9)
    _save(figure, path)
