"""The default architecture, for training: a sparse voxel U-Net in millimetres, with a last step for each point."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch.nn import functional

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.settings import Settings
from phytoscan.segmentation.model import plant_size
from phytoscan.segmentation.networks.base import Architecture, Batch
from phytoscan.segmentation.networks.nests import map_nest
from phytoscan.segmentation.networks.unet.inference import UNetPredictor, layer_shapes, run_unet
from phytoscan.segmentation.networks.unet.kernel import LANES
from phytoscan.segmentation.networks.unet.layers import Layer, Muon
from phytoscan.segmentation.networks.unet.organ_loss import organ_loss
from phytoscan.segmentation.networks.unet.organs import (
    HIDDEN,
    OUTPUTS,
    Organ,
    Targets,
    cloud_targets,
    join_targets,
    renumbered,
    teachable,
)
from phytoscan.segmentation.networks.unet.resolution import Resolution, choose_resolution, fixed_voxel
from phytoscan.segmentation.networks.unet.samples import crop, degrade, thin
from phytoscan.segmentation.networks.unet.voxels import POINT_FEATURES, Voxels, join, seen_colours

MOST_ASKED = 12_000  # Points of one sample in the loss, so that a large plant does not drown the small ones beside it.
CELL_JITTER = 0.12  # The spread of a voxel's logarithm in training, when the voxel follows the cloud.
# A large cloud's organs are found on a coarser grid, so some samples show it on that grid.
FROM_AFAR_SHARE = 0.45
FROM_AFAR_POINTS = 7  # In each coarse voxel. More would only cost time.
FROM_AFAR_CROP = 3  # Times `crop_points`, which then holds most plants whole.


class UNetOptions(Settings):
    voxel: PositiveFloat | Literal["auto"] = 2.0  # The finest level, in mm. `auto` follows each cloud.
    widths: Annotated[
        tuple[Annotated[int, Field(ge=LANES, le=512, multiple_of=LANES)], ...], Field(min_length=2, max_length=10)
    ] = (16, 32, 32, 48, 48, 48)
    crop_points: PositiveInt = 30_000  # The most points in one training sample.
    degrade: Annotated[float, Field(ge=0, le=1)] = 0.3  # How often a sample is thinned, roughened or recoloured.
    # After this share of a run, batch statistics give way to running ones. The statistics of a few unlike plants are
    # noisy, and tell the network things about them that it will not be told when it labels.
    settle: Annotated[float, Field(ge=0, le=1)] = 1.0
    organs: tuple[Organ, ...] = ()  # What it learns beside the classes: all that the training clouds have labels for.
    blade_classes: tuple[NonNegativeInt, ...] = ()  # The classes whose points have blades.


class Inputs(NamedTuple):
    voxels: Voxels
    targets: Targets | None = None


class UNet(Architecture):
    Options = UNetOptions

    def __init__(self, classes: int, options: UNetOptions) -> None:
        super().__init__(classes, options)
        shapes = layer_shapes(options.widths, options.voxel, bool(options.organs))
        self.layers = torch.nn.ModuleDict({name: Layer(*shape) for name, shape in shapes.items()})
        self.from_point = torch.nn.Linear(POINT_FEATURES, options.widths[0])
        self.out = torch.nn.Linear(options.widths[0], classes)
        if options.organs:
            self.votes = torch.nn.Linear(HIDDEN, OUTPUTS)
            torch.nn.init.normal_(self.votes.weight, std=0.02)

    @classmethod
    def complete_options(cls, options: dict[str, Any], clouds: Sequence[Cloud]) -> dict[str, Any]:
        """The organs follow the clouds' labels. The voxel follows their spacing, and is at least 1/400 of a plant."""
        organs, blade_classes = teachable(clouds)
        options = {"organs": organs, "blade_classes": blade_classes} | options
        if "voxel" in options:
            return options
        if options["organs"]:
            return options | {"voxel": "auto"}
        sizes = [plant_size(cloud.xyz) for cloud in clouds]
        fitting = [
            max(size / 400, fixed_voxel(cloud.xyz, size / 64, 0)) for cloud, size in zip(clouds, sizes, strict=True)
        ]
        return options | {"voxel": float(f"{np.median(fitting):.2g}")}

    @classmethod
    def inherited_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in options.items() if name not in ("organs", "blade_classes")}

    def prepare(self, cloud: Cloud) -> Cloud:
        fine = choose_resolution(cloud.xyz, self.options.voxel)
        grids: dict[str, Any] = {"resolution": fine}
        if self.options.organs and (coarse := fine.for_organs(fine.filled(cloud.xyz))) is not fine:
            grids["from_afar"] = coarse, FROM_AFAR_POINTS * coarse.filled(cloud.xyz) / len(cloud)
        return Cloud(
            cloud.xyz,
            colour=seen_colours(cloud),
            label=cloud.label,
            instance=renumbered(cloud.instance),
            blade=renumbered(cloud.blade),
            scalars={name: values for name, values in cloud.scalars.items() if name == "main_stem"},
            meta=cloud.meta | grids,
        )

    def make_batch(self, clouds: Sequence[Cloud], rng: np.random.Generator, training: bool) -> Batch:
        options, parts, labels, targets = self.options, list[Voxels](), [], []
        for whole in clouds:
            cloud, resolution, factors = whole, whole.meta["resolution"], np.ones(3)
            if training:
                cloud, resolution, factors = self._sample(whole, rng)
            assert cloud.label is not None
            part = resolution.voxelise(cloud.xyz, cloud.colour, np.diag(factors), len(options.widths))
            # Points of one voxel teach much the same, so about one of them is asked.
            step = len(cloud) // min(len(part.features), MOST_ASKED)
            asked = slice(int(rng.integers(step)), None, step)
            if options.organs:
                before = sum(len(earlier.features) for earlier in parts)
                targets.append(cloud_targets(cloud, part, before, asked, options.organs, options.blade_classes, rng))
            parts.append(part._replace(voxel=part.voxel[asked].copy(), points=part.points[asked]))
            labels.append(cloud.label[asked])
        inputs = map_nest(np.ndarray, torch.from_numpy, Inputs(join(parts), join_targets(targets) if targets else None))
        return Batch(inputs, torch.from_numpy(np.concatenate(labels, dtype=np.int64)))

    def _sample(self, cloud: Cloud, rng: np.random.Generator) -> tuple[Cloud, Resolution, np.ndarray]:
        """A degraded piece of the cloud, its voxel, and factors (3,) on its axes that mirror it half of the time."""
        resolution, points = cloud.meta["resolution"], self.options.crop_points
        if "from_afar" in cloud.meta and rng.random() < FROM_AFAR_SHARE:
            resolution, kept = cloud.meta["from_afar"]
            cloud, points = thin(cloud, kept, rng), FROM_AFAR_CROP * points
        piece = crop(cloud, points, rng)
        sample = degrade(piece, resolution.cell, self.options.degrade, rng)
        zoom = rng.lognormal(0, CELL_JITTER) if self.options.voxel == "auto" else 1
        return sample, resolution.thinned(len(sample) / len(piece)), zoom * np.array([rng.choice([-1, 1]), 1, 1])

    def forward(self, inputs: Inputs) -> torch.Tensor:
        return self._outputs(inputs.voxels)[0]

    def _outputs(self, voxels: Voxels) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The points' logits (M, C), and the voxels' features (V, HIDDEN) for the organs."""
        own = self.from_point(voxels.points)
        voxels = voxels._replace(features=voxels.features.to(own.dtype))
        features, for_organs = run_unet(voxels, lambda name, *rest: self.layers[name](*rest), bool(self.options.organs))
        return self.out(functional.relu(features.index_select(0, voxels.voxel) + own)), for_organs

    def logits_and_loss(self, batch: Batch, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        voxels, targets = batch.inputs
        logits, for_organs = self._outputs(voxels)
        with torch.autocast(logits.device.type, enabled=False):
            loss = self.loss(logits.float(), batch.labels, weights)
            if for_organs is not None:
                loss = loss + organ_loss(self.votes(for_organs.float()), voxels.places, voxels.voxel, targets)
        return logits, loss

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Cross-entropy plus soft Dice, which gives thin classes their due without overstating them."""
        known = (labels != UNLABELLED)[:, None]
        truth = labels[:, None] == torch.arange(self.classes, device=labels.device)
        logarithm = logits.log_softmax(1)
        probability, weighted = logarithm.exp() * known, truth * weights
        dice = (2 * (probability * truth).sum(0) + 1) / (probability.sum(0) + truth.sum(0) + 1)
        present = truth.any(0)
        return ((1 - dice) * present).sum() / present.sum() - (logarithm * weighted).sum() / weighted.sum()

    def advance(self, progress: float) -> None:
        for layer in self.layers.values():
            assert isinstance(layer, Layer)
            layer.settled = progress >= self.options.settle

    def optimiser(self, weight_decay: float) -> torch.optim.Optimizer:
        return Muon(self.parameters(), weight_decay)

    def predict(self, cloud: Cloud) -> np.ndarray:
        return UNetPredictor(self.weights(), self.options.model_dump(), self.classes)(cloud).probabilities
