"""Plots as files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Written into a plot's metadata, so that a rerun can tell its own plots from the user's pictures.
MAKER = "Drawn by phytoscan"


def check_picture_name(path: PathLike | None) -> None:
    """Refuse a name that `save_figure` would refuse, so that a long job can fail before it starts."""
    if path is not None and Path(path).suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise InputError(f"{path}: a picture's name must end in .png, .jpg, .svg or .pdf")


def save_figure(figure: "Figure", path: PathLike, **options: Any) -> None:
    """Write a Matplotlib figure, whole or not at all. `options` are those of `Figure.savefig`."""
    check_picture_name(path)
    suffix = Path(path).suffix.lower()
    if suffix in (".jpg", ".jpeg"):
        options["pil_kwargs"] = {**options.get("pil_kwargs", {}), "comment": MAKER}
    else:
        options["metadata"] = {**options.get("metadata", {}), "Software" if suffix == ".png" else "Creator": MAKER}
    with atomic_path(path) as partial:
        figure.savefig(partial, **options)
