"""A trained model as plain data, its file format, and labelling a cloud with it. Nothing here imports PyTorch."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

import numpy as np
import safetensors.numpy

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import FORMAT, check_format, json_text, parsing
from phytoscan.core.threads import import_torch
from phytoscan.segmentation.prediction import Prediction
from phytoscan.segmentation.sticks import without_false_stick

log = logging.getLogger(__name__)

# The `Architecture` subclass of each name.
ARCHITECTURES = {
    "unet": "phytoscan.segmentation.networks.unet.network:UNet",
    "pointnet2": "phytoscan.segmentation.networks.papers.pointnet2:PointNet2",
    "pointnet": "phytoscan.segmentation.networks.papers.pointnet:PointNet",
    "panicle3d": "phytoscan.segmentation.networks.papers.panicle3d:Panicle3D",
}
# Architectures that label clouds without PyTorch: a function from a `Model` to its `Predictor`.
PREDICTORS = {"unet": "phytoscan.segmentation.networks.unet.inference:unet_predictor"}

SMALLEST_PLANT = 5.0  # mm across. No plant is as many metres across, nor scanned when smaller.


Predictor = Callable[[Cloud], Prediction]


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that a model file holds.

    - `architecture` and its `options`, which include the preprocessing.
    - `classes`: the name of each label.
    - `weights`: arrays by name. Any float type will do.
    - `record`: how it was trained: recipe, plants, loss curves.
    """

    architecture: str
    options: dict[str, Any]
    classes: tuple[str, ...]
    weights: dict[str, np.ndarray]
    record: dict[str, Any] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """A safetensors file, with the rest as JSON in its `phytoscan` metadata entry."""
        about = {name: getattr(self, name) for name in ("architecture", "options", "classes", "record")}
        weights = {name: np.require(array, requirements="C") for name, array in self.weights.items()}
        return safetensors.numpy.save(weights, {"phytoscan": json_text({"format": FORMAT, **about})})

    @classmethod
    def from_bytes(cls, data: bytes, source: object = "model") -> "Model":
        try:
            weights = safetensors.numpy.load(data)
        except (safetensors.SafetensorError, KeyError) as error:
            raise InputError(f"{source}: not a phytoscan model file, or cut short ({error})") from error
        with parsing(source, "phytoscan model file"):
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            about = json.loads(header["__metadata__"]["phytoscan"])
            check_format(about["format"], source)
            if about["architecture"] not in ARCHITECTURES:
                raise InputError(f"{source}: the architecture {about['architecture']!r} is not known to this phytoscan")
            classes = tuple(map(str, about["classes"]))
            return cls(about["architecture"], dict(about["options"]), classes, weights, dict(about["record"]))

    @cached_property
    def predictor(self) -> Predictor:
        """From a cloud of N finite points to a `Prediction`. Built on first use, then kept."""
        if self.architecture not in PREDICTORS:
            import_torch()
        path = PREDICTORS.get(self.architecture, "phytoscan.segmentation.networks.base:network_predictor")
        return resolve_name(path)(self)


def plant_size(xyz: np.ndarray) -> float:
    """The longest side of the box around finite points (N, 3), in mm. Refuses what cannot be a plant in mm."""
    if len(xyz) == 0:
        raise InputError("the cloud has no points with finite coordinates")
    size = max(float(np.ptp(xyz[:, axis])) for axis in range(3))
    if size == 0:
        raise InputError(f"the cloud has only one distinct point, in {len(xyz)} rows")
    if size < SMALLEST_PLANT:
        raise InputError(f"the cloud is only {size:.3g} mm across. If it is in metres, give the units as m")
    return size


def finite_points(cloud: Cloud) -> tuple[Cloud, np.ndarray | slice]:
    """The points that have finite coordinates, and where they are in `cloud`."""
    if np.isfinite(cloud.xyz).all():
        return cloud, slice(None)
    finite = np.isfinite(cloud.xyz).all(axis=1)
    return cloud.select(finite), finite


def segment_cloud(cloud: Cloud, model: Model) -> Cloud:
    """`cloud` with a `label` and a `confidence` for every point, in the same order.

    A model that has learnt organs also gives `blade`, the scalars `leaf_group` (unranked leaves) and `main_stem` (a
    probability), and the growth form as `meta["form"]`. Ranks belong to the old labels and are dropped. A point with
    a coordinate that is not finite, or for which the model names no class, stays
    unlabelled. The result does not depend on the order of the points.
    """
    finite, where = finite_points(cloud)
    size = plant_size(finite.xyz)
    smallest, largest = model.record.get("sizes", (size, size))
    if not smallest / 4 <= size <= largest * 4:
        log.warning(
            "The cloud is %.0f mm across, and the model learnt from %.0f to %.0f mm. Check the units.",
            *(size, smallest, largest),
        )
    said = model.predictor(replace(finite, label=None, instance=None, confidence=None, blade=None))
    if model.classes == SHOOT_CLASSES:
        said = without_false_stick(finite.xyz, said)

    def spread(values: np.ndarray, unknown: float) -> np.ndarray:
        result = np.full(len(cloud), unknown, values.dtype)
        result[where] = values
        return result

    best = said.probabilities.argmax(axis=1)
    confidence = said.probabilities[np.arange(len(best)), best]
    hints = {"leaf_group": said.leaf, "main_stem": said.main_stem}
    scalars = {name: values for name, values in cloud.scalars.items() if name not in hints}
    meta = {key: value for key, value in cloud.meta.items() if key != "form"} | {"classes": list(model.classes)}
    return replace(
        cloud,
        label=spread(np.where(confidence > 0, best, UNLABELLED), UNLABELLED),
        confidence=spread(confidence, 0),
        instance=None,
        blade=None if said.blade is None else spread(said.blade, UNLABELLED),
        scalars=scalars | {name: spread(values, 0) for name, values in hints.items() if values is not None},
        meta=meta | ({"form": said.form} if said.form else {}),
    )
