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
from phytoscan.core.spatial.sampling import own_frame
from phytoscan.core.threads import parallel_ranges
from phytoscan.segmentation.model import Model, Predictor
from phytoscan.segmentation.networks.unet.kernel import LANES, convolve
from phytoscan.segmentation.networks.unet.organs import HIDDEN, OUTPUTS, Organ
from phytoscan.segmentation.networks.unet.resolution import Resolution, VoxelRule, choose_resolution
from phytoscan.segmentation.networks.unet.tally import Look, tally
from phytoscan.segmentation.networks.unet.voxels import (
    PLACE_FEATURES,
    POINT_FEATURES,
    VOXEL_FEATURES,
    Level,
    Voxels,
    delegates,
    seen_colours,
)
from phytoscan.segmentation.prediction import Prediction

NORM_EPSILON = 1e-5
MAX_VOXELS = 20_000_000  # about 7 GB with a fixed voxel; a Maxi-Marvin tomato has under 300,000
# A small cloud gets several looks, as far as the voxels of all of them together stay within the second number.
_LOOKS, _VOXELS_FOR_LOOKS = 8, 160_000
_COARSE_SHARE = 0.3  # Of the class probabilities. The coarse grid better tells a stick from a stem, and soil from leaf.

# (name, features, table, the table's reverse or None if it is its own mirror image, features to add) -> features
Layer = Callable[[str, Any, Any, Any, Any], Any]


def run_unet(voxels: Voxels, layer: Layer, organs: bool) -> tuple[Any, Any]:
    """The finest voxels' features for the classes and, if asked, for the organs.

    Each `layer` is a sparse convolution, a normalisation, a sum and a ReLU.
    """

    def block(name: str, x: Any, around: Any) -> Any:
        return layer(f"{name}b", layer(f"{name}a", x, around, None, None), around, None, x)

    levels, skips = voxels.levels, []
    x = layer("in", voxels.features, levels[0].around, None, None)
    for depth, level in enumerate(levels[:-1]):
        # The finest level has most of the voxels, and its first layer is all that it needs on the way down.
        skips.append(block(f"encode{depth}", x, level.around) if depth else x)
        x = layer(f"down{depth}", skips[-1], level.children, level.parents, None)
    x = block("bottom", x, levels[-1].around)
    decoded = {len(levels) - 1: x}
    for depth, level in reversed(list(enumerate(levels[:-1]))):
        x = block(f"decode{depth}", layer(f"up{depth}", x, level.parents, level.children, skips.pop()), level.around)
        decoded[depth] = x
    if not organs:
        return x, None
    # Organs and the growth form reach far beyond a voxel, so their outputs draw on the coarser levels directly.
    context = None
    for depth in range(len(levels) - 1, 1, -1):
        context = layer(f"far{depth}", decoded[depth], own_column(levels[depth]), None, context)
        # A row of `parents` holds one index, and seven times -1.
        context = context[levels[depth - 1].parents.sum(1) + 7]
    context = decoded[1] if context is None else decoded[1] + context
    context = layer("context", context, levels[0].parents, levels[0].children, None)
    return x, layer("organs", x, own_column(levels[0]), None, context)


def own_column(level: Level) -> Any:
    """(V, 1): a table that names each voxel itself."""
    return level.around[:, 13:14]


def layer_shapes(widths: Sequence[int], voxel: VoxelRule, organs: bool) -> dict[str, tuple[int, int, int]]:
    """(table columns, inputs, outputs) of each layer that `run_unet` names."""
    inputs = VOXEL_FEATURES + (PLACE_FEATURES if voxel == "auto" else 0)
    shapes = {"in": (27, inputs, widths[0])} | {f"bottom{half}": (27, widths[-1], widths[-1]) for half in "ab"}
    for depth, (fine, coarse) in enumerate(pairwise(widths)):
        shapes |= {f"down{depth}": (8, fine, coarse), f"up{depth}": (8, coarse, fine)}
        sides = ("encode", "decode") if depth else ("decode",)
        shapes |= {f"{side}{depth}{half}": (27, fine, fine) for side in sides for half in "ab"}
    if organs:
        shapes |= {"context": (8, widths[1], HIDDEN), "organs": (1, widths[0], HIDDEN)}
        shapes |= {f"far{depth}": (1, widths[depth], widths[1]) for depth in range(2, len(widths))}
    return shapes


class UNetPredictor:
    """From a cloud of N finite points to a `Prediction`. `options` are those of a model file."""

    def __init__(self, weights: Mapping[str, np.ndarray], options: Mapping[str, Any], classes: int) -> None:
        def take(name: str, *shape: int) -> np.ndarray:
            if weights[name].shape != shape or not np.isfinite(weights[name]).all():
                raise InputError(f"the model's weights do not fit its options: {name} is not {shape} finite numbers")
            return np.array(weights[name], np.float32, order="C")

        voxel: VoxelRule = "auto" if options["voxel"] == "auto" else float(options["voxel"])
        widths = [int(width) for width in options["widths"]]
        self._organs: list[Organ] = list(options.get("organs", ()))
        self._blade_classes = [int(label) for label in options.get("blade_classes", ())]
        if not ((voxel == "auto" or voxel > 0) and widths and all(width % LANES == 0 for width in widths)):
            raise InputError(f"the model's voxel must be above zero and its widths multiples of {LANES}")
        self._voxel, self._levels, self._layers = voxel, len(widths), {}
        for name, shape in layer_shapes(widths, voxel, bool(self._organs)).items():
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
        if self._organs:
            self._votes = take("votes.weight", OUTPUTS, HIDDEN).T[None].copy(), take("votes.bias", OUTPUTS)

    def __call__(self, cloud: Cloud) -> Prediction:
        """A small cloud is labelled several times, turned and mirrored, and the answers are averaged.

        A large one is seen on two grids: a fine one for its thin stalks, and a coarse one for its organs.
        """
        xyz = _in_own_frame(cloud.xyz) if self._voxel == "auto" else cloud.xyz
        colour, fine = seen_colours(cloud), choose_resolution(xyz, self._voxel)
        first = fine.voxelise(xyz, colour, _look(0), self._levels)
        if len(first.features) > MAX_VOXELS:
            raise InputError(f"the cloud fills over {MAX_VOXELS:,} voxels of {fine.cell:g} mm. Check its units")
        coarse = fine.for_organs(len(first.features)) if self._organs else fine
        probabilities, looks = self._looks(xyz, colour, fine, first, bool(self._organs) and coarse is fine)
        if not self._organs:
            return Prediction(probabilities)
        if coarse is fine:
            return tally(probabilities, first.voxel, first, looks, self._organs, self._blade_classes)
        # One point of each fine voxel is enough to fill the coarse ones.
        chosen, voxel = delegates(xyz, first), first.voxel
        xyz, colour = xyz.take(chosen, axis=0), None if colour is None else colour.take(chosen, axis=0)
        first = coarse.voxelise(xyz, colour, _look(0), self._levels)
        from_afar, looks = self._looks(xyz, colour, coarse, first, True)
        probabilities *= 1 - _COARSE_SHARE
        probabilities += (_COARSE_SHARE * from_afar).take(voxel, axis=0)
        return tally(probabilities, first.voxel[voxel], first, looks, self._organs, self._blade_classes)

    def _looks(
        self, xyz: np.ndarray, colour: np.ndarray | None, resolution: Resolution, first: Voxels, organs: bool
    ) -> tuple[np.ndarray, list[Look]]:
        """The mean class probabilities (N, C) on one grid and, if asked, what each look says of the organs."""
        count = int(np.clip(_VOXELS_FOR_LOOKS // len(first.features), 1, _LOOKS))
        total, looks = np.zeros((len(xyz), len(self._head[2])), np.float32), []
        chosen = delegates(xyz, first) if organs else None
        for look in range(count):
            voxels = resolution.voxelise(xyz, colour, _look(look), self._levels) if look else first
            features, for_organs = run_unet(voxels, self._layer, organs)
            arguments = features, voxels.voxel, voxels.points, self._from_point, *self._head, total
            parallel_ranges(_add_probabilities, len(xyz), *arguments, grain=4096)
            if organs:
                outputs = convolve(for_organs, own_column(voxels.levels[0]), *self._votes)
                looks.append(Look(outputs.take(voxels.voxel[chosen], axis=0), _look(look)))
        return np.divide(total, count, out=total), looks

    def _layer(self, name: str, x: np.ndarray, table: np.ndarray, _: object, add: np.ndarray | None) -> np.ndarray:
        return convolve(x, table, *self._layers[name], add, floor=0)


def unet_predictor(model: Model) -> Predictor:
    with parsing("the model", "U-Net"):
        return UNetPredictor(model.weights, model.options, len(model.classes))


def _in_own_frame(xyz: np.ndarray) -> np.ndarray:
    """The points standing on the origin, turned about z to where their own shape puts them.

    Turning or shifting a cloud then changes no label.
    """
    frame, (x, y, z) = own_frame(xyz), xyz.T
    # Rounding hides the last digits of the frame, which depend on the order of the points.
    cosine, sine, *shift = np.r_[frame[0, :2].round(6), frame[:2, 3].round(4)].astype(np.float32)
    return np.column_stack([cosine * x + sine * y + shift[0], cosine * y - sine * x + shift[1], z - z.min()])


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
