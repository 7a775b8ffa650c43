"""Pictures of what augmentation does to a plant."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from phytoscan.app.learning.datasets import DatasetSource, dataset_files, read_dataset
from phytoscan.app.pictures import Colouring, Viewpoint, draw_points, point_colours, side_by_side
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import CROPS
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.images import write_image
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.segmentation.augment.augmenter import Augmenter
from phytoscan.segmentation.datasets.dataset import Example
from phytoscan.segmentation.training.recipes import Augmentation

log = logging.getLogger(__name__)

_POINTS, _COLUMNS, _PANEL = 50_000, 5, (320, 420)
_DONORS = 5  # Plants that lend their leaves. Finding the leaves of every plant would take long.
_EACH: Mapping[str, dict[str, Any]] = {
    "online down-sampling": {"resample": True},
    "jitter": {"jitter": 0.01},
    "scaling": {"scale": (0.5, 1.5)},
    "rotation": {"turn": True, "tilt": 4},
    "translation": {"translate": 0.1},
    "cropping": {"crop": (0.1, 0.2)},
    "brightness": {"brightness": (1.5, 2.5)},
    "camera brightness": {"camera_brightness": (0.4, 2.0)},
    "leaf translation": {"leaf_translate": 0.1},
    "leaf rotation about z": {"leaf_turn": 135},
    "leaf rotation about its axis": {"leaf_roll": 60},
    "leaf crossover": {"crossover": 4},
    "measured internodes": {"internodes": "measured"},
    "measured phyllotaxis": {"phyllotaxis": "measured"},
}


def preview_augmentations(
    dataset: DatasetSource,
    output: PathLike,
    settings: Augmentation | None = None,
    plant: str | None = None,
    by: str = "label",
    seed: int = 0,
) -> None:
    """Draw a plant's tallest scan as it is, then nine samples under `settings`, or else one under each augmentation."""
    check_outputs(output, inputs=dataset_files(dataset))
    data = read_dataset(dataset)
    own = [example for example in data if example.plant == (plant or data.examples[0].plant)]
    if not own:
        raise InputError(f"the dataset has no plant {plant}")
    shown = max(own, key=_height)
    others = [example for example in data if shown.is_related(example)]
    others.sort(key=lambda other: abs(_height(other) - _height(shown)))
    few, rng = replace(data, examples=(shown, *others[:_DONORS])), np.random.default_rng(seed)

    def augmenter(chosen: Augmentation) -> Augmenter:
        return Augmenter(few, chosen, min(_POINTS, len(shown.cloud)))

    samples = {shown.plant: augmenter(Augmentation()).draw(0, rng)}
    if settings is not None:
        source = augmenter(settings)
        samples |= {f"sample {number}": source.draw(0, rng) for number in range(1, 2 * _COLUMNS)}
    for title, changes in _EACH.items() if settings is None else ():
        try:
            samples[title] = augmenter(Augmentation(**changes)).draw(0, rng)
        except InputError as error:
            log.info("No picture of %s: %s", title, error)
    kind = next((name for name, crop in CROPS.items() if crop.classes == data.classes), None)
    write_image(output, _sheet(samples, by, kind))


def _height(example: Example) -> float:
    return float(np.ptp(example.cloud.xyz[:, 2]))


def _sheet(samples: Mapping[str, Cloud], by: str, kind: str | None) -> np.ndarray:
    """All from one viewpoint and at one exposure, so that changes of place, size and brightness show."""
    view = Viewpoint.fitting(np.concatenate([cloud.xyz[::20] for cloud in samples.values()]), _PANEL, -90, 12)
    pictures = []
    for title, cloud in samples.items():
        if cloud.colour is not None and (by == "colour" or "brightness" in title):
            first_view = cloud.view_colours is not None and title == "camera brightness"
            colours = np.asarray(cloud.view_colours)[:, 0] if first_view else cloud.colour
        else:
            colours = point_colours(cloud, cast(Colouring, by), kind)
        pictures.append(side_by_side([draw_points(cloud.xyz, colours, view)], [title]))
    pictures += [np.full_like(pictures[0], pictures[0][0, 0])] * (-len(pictures) % _COLUMNS)
    return np.vstack([np.hstack(pictures[start : start + _COLUMNS]) for start in range(0, len(pictures), _COLUMNS)])
