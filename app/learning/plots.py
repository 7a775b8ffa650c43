"""Loss curves, and the bar charts of a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phytoscan.core.formats.figures import save_figure
from phytoscan.core.formats.tables import write_table

History = Sequence[Mapping[str, float]]

_DPI = 100
_LOSSES = {"loss": ("training", "C0"), "validation_loss": ("validation", "C2"), "test_loss": ("test", "C1")}


def _plain(text: str) -> str:
    return text.replace("$", r"\$")


def _draw(axes: Axes, histories: Sequence[History], curves: Mapping[str, tuple[str, str]]) -> None:
    """The mean of several runs, in a band from their lowest to their highest."""
    length = min(map(len, histories))
    epochs = [row["epoch"] for row in histories[0][:length]]
    for key, (name, colour) in curves.items():
        values = np.array([[row.get(key, np.nan) for row in history[:length]] for history in histories])
        if np.isfinite(values).any():
            axes.plot(epochs, values.mean(axis=0), "." if length < 3 else "-", color=colour, label=name, linewidth=1.2)
            axes.fill_between(epochs, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.15, linewidth=0)
    axes.set_xlabel("epoch")
    axes.grid(alpha=0.3)


def write_curves(stem: Path, history: History) -> None:
    """STEM.csv, with a row for each epoch, and STEM.png."""
    columns = list(dict.fromkeys(key for row in history for key in row))
    write_table(f"{stem}.csv", columns, ([row.get(key) for key in columns] for row in history))
    figure, validated = Figure(figsize=(9, 3.6), layout="constrained"), "validation_iou" in columns
    axes = figure.subplots(1, 1 + validated, squeeze=False)[0]
    _draw(axes[0], [history], _LOSSES)
    axes[0].set(ylabel="loss", yscale="log")
    if axes[0].lines:
        axes[0].legend()
    if validated:
        _draw(axes[1], [history], {"validation_iou": ("validation", "C2")})
        axes[1].set(ylabel="mean IoU on validation plants", ylim=(0, 1))
    save_figure(figure, f"{stem}.png", dpi=_DPI)


def plot_losses(path: Path, runs: Mapping[str, Sequence[History]]) -> None:
    """A panel of loss curves for each title, on one scale."""
    columns = min(4, len(runs))
    rows = -(-len(runs) // columns)
    figure = Figure(figsize=(3.3 * columns, 2.5 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (title, histories) in zip(panels, runs.items(), strict=False):
        _draw(axes, histories, _LOSSES)
        axes.set_title(_plain(title), fontsize=9, wrap=True)
        axes.set_yscale("log")
    for axes in panels[len(runs) :]:
        axes.remove()
    panels[0].set_ylabel("loss")
    panels[0].legend()
    save_figure(figure, path, dpi=_DPI)


def plot_bars(path: Path, series: Mapping[str, Mapping[str, float | None]], measure: str) -> None:
    """Groups of bars: `series[method][group]` is a score from 0 to 1."""
    groups = list(dict.fromkeys(group for values in series.values() for group in values))
    figure = Figure(figsize=(12, 4.2), layout="constrained")
    axes, width = figure.subplots(), 0.85 / len(series)
    colours = colormaps["tab20"](np.arange(len(series)) % 20)
    for place, (name, values) in enumerate(series.items()):
        heights = [values.get(group) or 0 for group in groups]
        axes.bar(
            np.arange(len(groups)) + width * (place + 0.5) - 0.425,
            heights,
            width,
            label=_plain(name),
            color=colours[place],
        )
    axes.set_xticks(range(len(groups)), map(_plain, groups))
    axes.set(ylabel=measure, ylim=(0, 1))
    figure.legend(loc="outside right upper", fontsize=8)
    save_figure(figure, path, dpi=_DPI)
