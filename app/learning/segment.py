"""Model files, and labelling clouds with them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import SHIPPED_MODELS, SHOOT_CLASSES
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, read_cloud, write_cloud
from phytoscan.core.formats.files import PathLike, atomic_path
from phytoscan.segmentation.model import Model, segment_cloud

log = logging.getLogger(__name__)

MAX_MODEL_BYTES = 2_000_000_000


def model_path(model: PathLike) -> Path:
    """The file of a model that comes with phytoscan, `tomato` or `rice`, or else the file named."""
    path = Path(model)
    if isinstance(model, str) and model in SHIPPED_MODELS:
        path = Path(str(files("phytoscan.segmentation") / "data" / f"{model}.safetensors"))
    if not path.is_file():
        raise InputError(f"{path}: no such model file. Give {', '.join(SHIPPED_MODELS)} or a file that `train` wrote")
    return path


def load_model(model: PathLike | Model) -> Model:
    """Read a model, by name or from its file. Keep it to label many clouds."""
    if isinstance(model, Model):
        return model
    path = model_path(model)
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path}: a model file may hold at most {MAX_MODEL_BYTES / 1e9:g} GB")
    return Model.from_bytes(path.read_bytes(), path)


def save_model(path: PathLike, model: Model) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(model.to_bytes())


def segment(
    cloud: PathLike | Cloud,
    model: PathLike | Model,
    output: PathLike | None = None,
    *,
    units: str = "mm",
    up: str = "z",
    leaves: bool = True,
) -> Cloud:
    """Give every point a label and a confidence, and write the cloud to `output` if that is given.

    With `leaves`, a tomato's points also get their leaf's rank as `instance`. `units` and `up` describe a cloud's
    file. The result is in mm with z up, and keeps the order of the points.
    """
    if output is not None:
        check_cloud_name(output)
    model = load_model(model)
    if isinstance(cloud, Cloud):
        labelled = segment_cloud(cloud, model)
    else:
        with naming(cloud):
            labelled = segment_cloud(read_cloud(cloud, units, up), model)
    if leaves:
        labelled = replace(labelled, instance=_leaf_ranks(labelled, model.classes))
    if output is not None:
        write_cloud(output, labelled)
    return labelled


def _leaf_ranks(cloud: Cloud, classes: tuple[str, ...]) -> np.ndarray:
    """(N,) each point's leaf. All are -1, unknown, where the classes are not a tomato's or no stem is found."""
    if classes == SHOOT_CLASSES:
        from phytoscan.traits.shoots.organs import find_architecture

        try:
            return find_architecture(cloud.xyz, np.asarray(cloud.label)).instance
        except InputError as error:
            log.warning("No leaves could be told apart: %s", error)
    return np.full(len(cloud), -1, np.int32)


def output_names(clouds: Sequence[Path], output: Path) -> list[Path]:
    """Where each labelled cloud goes: `output` itself for one cloud and a file's name, else into that folder."""
    if len(clouds) == 1 and output.suffix and not output.is_dir():
        return [output]
    if output.suffix and not output.is_dir():
        raise InputError(f"{output}: with several clouds, the output is a folder")
    names = [output / f"{cloud.stem}.ply" for cloud in clouds]
    taken = {str(cloud.resolve()).casefold(): cloud for cloud in clouds}
    for cloud, name in zip(clouds, names, strict=True):
        if (key := str(name.resolve()).casefold()) in taken:
            raise InputError(f"{cloud}: writing it to {name} would overwrite {taken[key]}, or its labelled copy")
        taken[key] = cloud
    return names
