"""Ranking clouds by how much labelling them would teach a model."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from phytoscan.app.learning.segment import load_model, segment
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import CLOUD_SUFFIXES
from phytoscan.core.formats.files import PathLike, list_files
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
    model, sources = load_model(model), [Path(cloud) for cloud in clouds]
    seen, found = set(model.record.get("data", {}).get("seen", ())), []
    for source in sources:
        for path in list_files(source, CLOUD_SUFFIXES) if source.is_dir() else [source]:
            try:
                cloud = segment(path, model, units=units, up=up)
            except InputError as error:
                if path == source:
                    raise
                log.warning("Left out %s", error)
                continue
            plant = str(cloud.meta.get("plant") or path.stem)
            if Example(path.name, cloud, plant).fingerprint in seen:
                log.info("Left out %s: the model was trained on it", path)
            else:
                found.append((str(path), plant, measure_doubt(cloud, len(model.classes))))
    if not found:
        raise InputError(f"{', '.join(map(str, sources))}: no usable cloud there is new to the model")
    paths, plants, doubts = zip(*found, strict=True)
    rows = [
        RankedCloud(rank, paths[n], plants[n], round(doubts[n].overall, 4), model.classes[doubts[n].by_class.argmax()])
        for rank, n in enumerate(rank_by_doubt(doubts, plants), 1)
    ]
    if output is not None:
        write_table(output, RankedCloud._fields, rows)
    return rows
