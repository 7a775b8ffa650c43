"""PointNet++ with two levels, as Xin et al. 2023 use it. The paper gives no layer sizes; these are the usual ones."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from phytoscan.core.cloud import Cloud
from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.datasets.sampling import down_sample
from phytoscan.segmentation.networks.papers.base import Points, SampledNetwork, SampledOptions
from phytoscan.segmentation.networks.papers.fused_layers import fused_logits
from phytoscan.segmentation.networks.papers.layers import Dense, Head, Spread, dense_layers, gather, stack_rows
from phytoscan.segmentation.networks.papers.neighbours import ball_query, farthest_points, interpolation

Centres = Annotated[int, Field(ge=4, le=16_384)]
_PIECE = 4096  # Points whose activations fit a core's cache.


class PointNet2Options(SampledOptions):
    points: Points = 50_000
    normalise: Literal["height", "cube"] = "height"
    normals: bool = True
    centres: tuple[Centres, Centres] = (1024, 256)
    radii: tuple[PositiveFloat, PositiveFloat] = (0.05, 0.15)
    group: Annotated[int, Field(ge=2, le=256)] = 32


class Groups(NamedTuple):
    """The (Q, k) rows in the ball around each centre, and their (Q k, 3) offsets from it."""

    rows: Tensor
    offsets: Tensor


class Inputs(NamedTuple):
    features: Tensor
    groups: list[Groups]
    spreads: list[Spread]  # To the points, then to the first level's centres.


class Abstraction(nn.Module):
    """A PointNet on each ball."""

    def __init__(self, inputs: int, *widths: int) -> None:
        super().__init__()
        self.layers = dense_layers(3 + inputs, *widths)

    def forward(self, features: Tensor, groups: Groups) -> Tensor:
        rows = self.layers(torch.cat([groups.offsets.to(features.dtype), gather(features, groups.rows)], dim=1))
        balls = rows.view(*groups.rows.shape, -1)
        if not self.training:
            return balls.amax(dim=1)
        # Pooling an image with its channels last is several times quicker than `max`, forwards and backwards.
        return functional.max_pool2d(balls[:, None].permute(0, 3, 1, 2), (1, balls.shape[1])).flatten(1)


class Propagation(nn.Module):
    """Dense layers on a point's own features joined to interpolated ones.

    Interpolation is linear, so the first layer's product is taken on the few coarse points, before it.
    """

    def __init__(self, own: int, coarse: int, *widths: int) -> None:
        super().__init__()
        self.first, self.rest = Dense(own + coarse, widths[0]), dense_layers(*widths)

    def product(self, own: Tensor, coarse: Tensor, spread: Spread) -> Tensor:
        weight, bias = self.first.parameters_now()
        carried = spread.carry(functional.linear(coarse, weight[:, own.shape[1] :], bias))
        return torch.addmm(carried, own, weight[:, : own.shape[1]].T)

    def forward(self, own: Tensor, coarse: Tensor, spread: Spread) -> Tensor:
        return self.rest(self.first.finish(self.product(own, coarse, spread)))


class PointNet2(SampledNetwork):
    Options = PointNet2Options

    def __init__(self, classes: int, options: PointNet2Options) -> None:
        super().__init__(classes, options)
        self.down1, self.down2 = Abstraction(self.channels, 32, 32, 64), Abstraction(64, 64, 64, 128)
        self.up2, self.up1 = Propagation(64, 128, 256, 128), Propagation(self.channels, 128, 128, 128, 128)
        self.head = Head(128, classes)

    @classmethod
    def complete_options(cls, options: dict[str, Any], clouds: Sequence[Cloud]) -> dict[str, Any]:
        """All the colours that every cloud has."""
        views = {0 if cloud.view_colours is None else cloud.views for cloud in clouds}
        shared = views.pop() if len(views) == 1 else 0
        return {"colours": shared or int(all(cloud.colour is not None for cloud in clouds))} | options

    def _levels(self, sample: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray], list[np.ndarray]]:
        """Positions on the three levels; then the balls and offsets that lead to the upper two."""
        xyz, balls, offsets = [np.ascontiguousarray(sample[:, :3])], [], []
        for count, radius in zip(self.options.centres, self.options.radii, strict=True):
            centres = xyz[-1][farthest_points(xyz[-1], count)]
            balls.append(ball_query(xyz[-1], centres, radius, self.options.group))
            offsets.append((xyz[-1].take(balls[-1], axis=0) - centres[:, None]).reshape(-1, 3))
            xyz.append(centres)
        return xyz, balls, offsets

    def inputs(self, samples: Sequence[np.ndarray]) -> Inputs:
        xyz, balls, offsets = zip(*parallel_map(self._levels, samples), strict=True)
        groups, spreads = [], []
        for level in range(2):
            index = stack_rows([ball[level] for ball in balls], len(xyz[0][level]))
            groups.append(Groups(index, stack_rows([offset[level] for offset in offsets])))
            spreads.append(Spread.between([each[level + 1] for each in xyz], [each[level] for each in xyz]))
        return Inputs(stack_rows(samples), groups, spreads)

    def _context(self, features: Tensor, groups: Sequence[Groups], spread: Spread) -> Tensor:
        """What the first level's centres know after the way down and back."""
        first = self.down1(features, groups[0])
        return self.up2(first, self.down2(first, groups[1]), spread)

    def forward(self, inputs: Inputs) -> Tensor:
        context = self._context(inputs.features, inputs.groups, inputs.spreads[1])
        if self.head.training and context.is_cpu and context.dtype == torch.float32:
            product = self.up1.product(inputs.features, context, inputs.spreads[0])
            return fused_logits(product, [self.up1.first, *self.up1.rest], self.head)
        return self.head(self.up1(inputs.features, context, inputs.spreads[0]))

    def predict_prepared(self, cloud: Cloud) -> np.ndarray:
        """The levels see a sample. The last layers then run on every point, with its own normal and colours."""
        options = self.options
        if options.sampling == "random" and len(cloud) >= options.points:
            sample = self.features(cloud.select(slice(options.points)))
        else:
            rng = np.random.default_rng(0)
            sample = self.features(cloud.select(down_sample(cloud.xyz, options.points, options.sampling, rng)))
        xyz, balls, offsets = self._levels(sample)
        groups = [Groups(torch.from_numpy(a), torch.from_numpy(b)) for a, b in zip(balls, offsets, strict=True)]
        context = self._context(*self.to_device((torch.from_numpy(sample), groups, Spread.between(xyz[2:], xyz[1:2]))))
        logits, piece = [], _PIECE if context.is_cpu else 16 * _PIECE
        for start in range(0, len(cloud), 16 * _PIECE):
            features = self.features(cloud.select(slice(start, start + 16 * _PIECE)))
            block = self.to_device([*map(torch.from_numpy, (features, *interpolation(xyz[1], features[:, :3])))])
            for own, index, weights in zip(*(tensor.split(piece) for tensor in block), strict=True):
                logits.append(self.head(self.up1(own, context, Spread(index, weights))))
        return self.probabilities(torch.cat(logits))
