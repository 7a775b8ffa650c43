"""The default architecture, for training: a sparse voxel U-Net in millimetres, with a last step for each point."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.settings import Settings
from phytoscan.segmentation.model import plant_size
from phytoscan.segmentation.networks.base import Architecture, Batch
from phytoscan.segmentation.networks.unet.inference import UNetPredictor, layer_shapes, run_unet
from phytoscan.segmentation.networks.unet.kernel import LANES
from phytoscan.segmentation.networks.unet.layers import Layer, Muon
from phytoscan.segmentation.networks.unet.samples import crop, degrade
from phytoscan.segmentation.networks.unet.voxels import POINT_FEATURES, Voxels, join, seen_colours, voxel_size, voxelise


class UNetOptions(Settings):
    voxel: PositiveFloat = 2.0  # mm. A small plant that is finely scanned gets finer voxels.
    widths: Annotated[
        tuple[Annotated[int, Field(ge=LANES, le=512, multiple_of=LANES)], ...], Field(min_length=1, max_length=10)
    ] = (16, 32, 32, 48, 48, 48)
    crop_points: PositiveInt = 30_000  # The most points in one training sample.
    degrade: Annotated[float, Field(ge=0, le=1)] = 0.3  # How often a sample is thinned, roughened or recoloured.


class UNet(Architecture):
    Options = UNetOptions

    def __init__(self, classes: int, options: UNetOptions) -> None:
        super().__init__(classes, options)
        self.layers = torch.nn.ModuleDict({name: Layer(*shape) for name, shape in layer_shapes(options.widths).items()})
        self.from_point = torch.nn.Linear(POINT_FEATURES, options.widths[0])
        self.out = torch.nn.Linear(options.widths[0], classes)

    @classmethod
    def complete_options(cls, options: dict[str, Any], clouds: Sequence[Cloud]) -> dict[str, Any]:
        """The voxel follows the training clouds' point spacing, and is at least 1/400 of a plant."""
        if "voxel" in options:
            return options
        sizes = [plant_size(cloud.xyz) for cloud in clouds]
        fitting = [
            max(size / 400, voxel_size(cloud.xyz, size / 64, 0)) for cloud, size in zip(clouds, sizes, strict=True)
        ]
        return options | {"voxel": float(f"{np.median(fitting):.2g}")}

    def prepare(self, cloud: Cloud) -> Cloud:
        cell = voxel_size(cloud.xyz, self.options.voxel, plant_size(cloud.xyz))
        meta = cloud.meta | {"cell": cell}
        return Cloud(cloud.xyz, colour=seen_colours(cloud), label=cloud.label, instance=cloud.instance, meta=meta)

    def make_batch(self, clouds: Sequence[Cloud], rng: np.random.Generator, training: bool) -> Batch:
        parts, labels = [], []
        for cloud in clouds:
            cell, matrix = cloud.meta["cell"], np.eye(3)
            if training:
                cloud = crop(replace(cloud, instance=None), self.options.crop_points, rng)
                cloud, matrix[0, 0] = degrade(cloud, cell, self.options.degrade, rng), rng.choice([-1, 1])
            assert cloud.label is not None
            part = voxelise(cloud.xyz, cloud.colour, matrix / cell, len(self.options.widths), self.options.voxel / cell)
            # Points of one voxel teach much the same, so about one of them is asked.
            asked = slice(int(rng.integers(step := len(cloud) // len(part.features))), None, step)
            parts.append(part._replace(voxel=part.voxel[asked].copy(), points=part.points[asked]))
            labels.append(cloud.label[asked])
        inputs = tree_map_only(np.ndarray, torch.from_numpy, join(parts))
        return Batch(inputs, torch.from_numpy(np.concatenate(labels, dtype=np.int64)))

    def forward(self, voxels: Voxels) -> torch.Tensor:
        own = self.from_point(voxels.points)
        voxels = voxels._replace(features=voxels.features.to(own.dtype))
        features = run_unet(voxels, lambda name, *arguments: self.layers[name](*arguments))
        return self.out(functional.relu(features.index_select(0, voxels.voxel) + own))

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Cross-entropy plus soft Dice, which gives thin classes their due without overstating them."""
        known = (labels != UNLABELLED)[:, None]
        truth = labels[:, None] == torch.arange(self.classes, device=labels.device)
        logarithm = logits.log_softmax(1)
        probability, weighted = logarithm.exp() * known, truth * weights
        dice = (2 * (probability * truth).sum(0) + 1) / (probability.sum(0) + truth.sum(0) + 1)
        present = truth.any(0)
        return ((1 - dice) * present).sum() / present.sum() - (logarithm * weighted).sum() / weighted.sum()

    def optimiser(self, weight_decay: float) -> torch.optim.Optimizer:
        return Muon(self.parameters(), weight_decay)

    def predict(self, cloud: Cloud) -> np.ndarray:
        return UNetPredictor(self.weights(), self.options.voxel, self.options.widths, self.classes)(cloud)
