"""Ranking clouds by how much labelling them would teach a model."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from phytoscan.app.learning.segment import load_model, model_files, segment
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import CLOUD_SUFFIXES
from phytoscan.core.formats.files import PathLike, list_files
from phytoscan.core.formats.outputs import check_outputs, table_with
from phytoscan.core.formats.tables import write_table
from phytoscan.segmentation.datasets.dataset import Example
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.ranking import measure_doubt, rank_by_doubt

log = logging.getLogger(__name__)


class RankedCloud(NamedTuple):
    """`doubt` is the model's own estimate of its error, as a mean over classes; `weakest` is the class with most."""

    rank: int
    cloud: str
    plant: str
    doubt: float
    weakest: str


def rank_clouds(
    clouds: Iterable[PathLike],
    model: PathLike | Model,
    output: PathLike | None = None,
    units: str = "mm",
    up: str = "z",
) -> list[RankedCloud]:
    """Cloud files, or folders of them, in the order in which to label them. `output` is a CSV file to write.

    Clouds that the model was trained on are left out, and so is any file in a folder that is no usable cloud.
    """
    sources = [Path(cloud) for cloud in clouds]
    files = [path for source in sources for path in (_clouds_in(source) if source.is_dir() else [source])]
    check_outputs(output, inputs=[files, model_files(model)])
    model = load_model(model)
    seen, found, learnt = set(model.record.get("data", {}).get("seen", ())), [], False
    for path in files:
        try:
            cloud = segment(path, model, units=units, up=up, leaves=False)
        except InputError as error:
            if path in sources:
                raise
            log.warning("Left out %s", error)
            continue
        plant = str(cloud.meta.get("plant") or path.stem)
        if Example(path.name, cloud, plant).fingerprint in seen:
            log.info("Left out %s: the model was trained on it", path)
            learnt = True
        else:
            found.append((str(path), plant, measure_doubt(cloud, len(model.classes))))
    if not found:
        cause = "no cloud there is new to the model" if learnt else "no usable cloud. Sub-folders are not searched"
        raise InputError(f"{', '.join(map(str, sources))}: {cause}")
    paths, plants, doubts = zip(*found, strict=True)
    rows = [
        RankedCloud(rank, paths[n], plants[n], round(doubts[n].overall, 4), model.classes[doubts[n].by_class.argmax()])
        for rank, n in enumerate(rank_by_doubt(doubts, plants), 1)
    ]
    if output is not None:
        write_table(output, RankedCloud._fields, rows)
    return rows


def _clouds_in(folder: Path) -> list[Path]:
    """The folder's clouds, without any earlier ranking that was written beside them."""
    return [path for path in list_files(folder, CLOUD_SUFFIXES) if not table_with(*RankedCloud._fields)(path)]
