"""The default network's wiring, and labelling a cloud with it. Nothing here imports PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import parsing
from phytoscan.core.geometry import rotation_about
from phytoscan.core.jit import kernel
from phytoscan.core.threads import parallel_ranges
from phytoscan.segmentation.model import Model, Predictor, plant_size
from phytoscan.segmentation.networks.unet.kernel import LANES, convolve
from phytoscan.segmentation.networks.unet.voxels import (
    POINT_FEATURES,
    VOXEL_FEATURES,
    Voxels,
    seen_colours,
    voxel_size,
    voxelise,
)

NORM_EPSILON = 1e-5
MAX_VOXELS = 20_000_000  # about 7 GB; a Maxi-Marvin tomato has under 300,000
_LOOKS, _VOXELS_FOR_LOOKS = 8, 160_000

# (name, features, table, the table's reverse or None if it is its own mirror image, features to add) -> features
Layer = Callable[[str, Any, Any, Any, Any], Any]


def run_unet(voxels: Voxels, layer: Layer) -> Any:
    """The finest voxels' features. Each `layer` is a sparse convolution, a normalisation, a sum and a ReLU."""

    def block(name: str, x: Any, around: Any) -> Any:
        return layer(f"{name}b", layer(f"{name}a", x, around, None, None), around, None, x)

    levels, skips = voxels.levels, []
    x = layer("in", voxels.features, levels[0].around, None, None)
    for depth, level in enumerate(levels[:-1]):
        # The finest level has most of the voxels, and its first layer is all that it needs on the way down.
        skips.append(block(f"encode{depth}", x, level.around) if depth else x)
        x = layer(f"down{depth}", skips[-1], level.children, level.parents, None)
    x = block("bottom", x, levels[-1].around)
    for depth, level in reversed(list(enumerate(levels[:-1]))):
        x = block(f"decode{depth}", layer(f"up{depth}", x, level.parents, level.children, skips.pop()), level.around)
    return x


def layer_shapes(widths: Sequence[int]) -> dict[str, tuple[int, int, int]]:
    """(table columns, inputs, outputs) of each layer that `run_unet` names."""
    shapes = {"in": (27, VOXEL_FEATURES, widths[0])} | {f"bottom{half}": (27, widths[-1], widths[-1]) for half in "ab"}
    for depth, (fine, coarse) in enumerate(pairwise(widths)):
        shapes |= {f"down{depth}": (8, fine, coarse), f"up{depth}": (8, coarse, fine)}
        sides = ("encode", "decode") if depth else ("decode",)
        shapes |= {f"{side}{depth}{half}": (27, fine, fine) for side in sides for half in "ab"}
    return shapes


class UNetPredictor:
    """From a cloud of N finite points to (N, C) class probabilities."""

    def __init__(self, weights: Mapping[str, np.ndarray], voxel: float, widths: Sequence[int], classes: int) -> None:
        def take(name: str, *shape: int) -> np.ndarray:
            if weights[name].shape != shape or not np.isfinite(weights[name]).all():
                raise InputError(f"the model's weights do not fit its options: {name} is not {shape} finite numbers")
            return np.array(weights[name], np.float32, order="C")

        if not (voxel > 0 and widths and all(width % LANES == 0 for width in widths)):
            raise InputError(f"the model's voxel must be above zero and its widths multiples of {LANES}")
        self._voxel, self._levels, self._layers = voxel, len(widths), {}
        for name, shape in layer_shapes(widths).items():
            gain, bias, mean, variance = (
                take(f"layers.{name}.{part}", shape[2]) for part in ("gain", "bias", "mean", "variance")
            )
            gain = gain / np.sqrt(variance + np.float32(NORM_EPSILON))
            self._layers[name] = take(f"layers.{name}.weight", *shape) * gain, bias - mean * gain
        self._from_point = take("from_point.weight", widths[0], POINT_FEATURES).T.copy()
        self._head = (
            take("from_point.bias", widths[0]),
            take("out.weight", classes, widths[0]),
            take("out.bias", classes),
        )

    def __call__(self, cloud: Cloud) -> np.ndarray:
        """A small cloud is labelled several times, turned and mirrored, and the answers are averaged."""
        colour, cell = seen_colours(cloud), voxel_size(cloud.xyz, self._voxel, plant_size(cloud.xyz))
        total, look, looks = np.zeros((len(cloud), len(self._head[2])), np.float32), 0, 1
        while look < looks:
            voxels = voxelise(cloud.xyz, colour, _look(look) / cell, self._levels, self._voxel / cell)
            if len(voxels.features) > MAX_VOXELS:
                raise InputError(f"the cloud fills over {MAX_VOXELS:,} voxels of {cell:g} mm. Check its units")
            looks = looks if look else int(np.clip(_VOXELS_FOR_LOOKS // len(voxels.features), 1, _LOOKS))
            features = run_unet(voxels, self._layer)
            arguments = features, voxels.voxel, voxels.points, self._from_point, *self._head, total
            parallel_ranges(_add_probabilities, len(cloud), *arguments, grain=4096)
            look += 1
        return np.divide(total, looks, out=total)

    def _layer(self, name: str, x: np.ndarray, table: np.ndarray, _: object, add: np.ndarray | None) -> np.ndarray:
        return convolve(x, table, *self._layers[name], add, floor=0)


def unet_predictor(model: Model) -> Predictor:
    with parsing("the model", "U-Net"):
        widths = [int(width) for width in model.options["widths"]]
        return UNetPredictor(model.weights, float(model.options["voxel"]), widths, len(model.classes))


def _look(index: int) -> np.ndarray:
    """A slight tilt keeps a hull's lattice out of step with the voxels, as it is in training."""
    turn = rotation_about((0, 0, 1), 27 + 137.5 * index)
    return turn @ rotation_about((np.cos(index), np.sin(index), 0), 2.5) @ np.diag([(-1.0) ** index, 1, 1])


@kernel(fastmath=True)
def _add_probabilities(
    start: int,
    stop: int,
    features: np.ndarray,
    voxel: np.ndarray,
    points: np.ndarray,
    from_point: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    out_bias: np.ndarray,
    total: np.ndarray,
) -> None:
    """The last two layers, which give each point its own answer from its voxel's features and its own."""
    hidden, logits = np.empty(len(bias), np.float32), np.empty(len(out), np.float32)
    for point in range(start, stop):
        row = voxel[point]
        for unit in range(len(bias)):
            value = bias[unit] + features[row, unit]
            for feature in range(POINT_FEATURES):
                value += points[point, feature] * from_point[feature, unit]
            hidden[unit] = max(value, np.float32(0))
        highest, whole = np.float32(-1e30), np.float32(0)
        for label in range(len(out)):
            value = out_bias[label]
            for unit in range(len(bias)):
                value += hidden[unit] * out[label, unit]
            logits[label], highest = value, max(highest, value)
        for label in range(len(out)):
            logits[label] = np.exp(logits[label] - highest)
            whole += logits[label]
        for label in range(len(out)):
            total[point, label] += logits[label] / whole
