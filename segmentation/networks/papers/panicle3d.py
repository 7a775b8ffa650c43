"""Panicle-3D (Gong et al. 2021): a U-Net of PointConv blocks. Sizes that the paper leaves out follow its code."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.networks.papers.base import SampledNetwork, SampledOptions
from phytoscan.segmentation.networks.papers.layers import Dense, Head, Spread, dense_layers, gather, stack_rows
from phytoscan.segmentation.networks.papers.neighbours import ball_density, farthest_points, nearest

# By level, from the input down: points out of 2048, density radius, and widths on the way down and back up.
SHARES = (1024, 256, 64, 36)
RADII = (0.1, 0.2, 0.4, 0.8)
ENCODER = ((32, 32, 64), (64, 64, 128), (128, 128, 256), (256, 256, 512))
DECODER = ((128, 128, 128), (256, 128), (256, 256), (512, 512))
SMALL, LARGE = 16, 32
KERNELS = 32


class Panicle3DOptions(SampledOptions):
    width: Annotated[float, Field(ge=0.125, le=4)] = 1  # A factor on every block's widths.
    density: bool = True  # Weigh neighbours by their inverse density.
    inception: bool = True  # Two branches with k = 16 and 32, or one with k = 32.
    squeeze_excitation: bool = True
    deconvolution: bool = True  # PointConv after each interpolation, or a pointwise layer.
    long_skips: bool = True
    short_skips: bool = True


class Patches(NamedTuple):
    """Each centre's nearest points, nearest first: rows (Q, k), offsets (Q, k, 3) and inverse densities (Q, k)."""

    rows: Tensor
    offsets: Tensor
    sparsity: Tensor


class Level(NamedTuple):
    down: Patches  # Around the next level's points.
    around: Patches  # Around this level's own.
    up: Spread


class Inputs(NamedTuple):
    features: Tensor
    levels: list[Level]


class PointConv(nn.Module):
    """Equation 1, in the factored form of Wu et al. 2019: sum over the neighbours first, then mix the channels."""

    def __init__(self, k: int, inputs: int, widths: Sequence[int], density: bool) -> None:
        super().__init__()
        self.k, self.layers = k, dense_layers(3 + inputs, *widths[:-1])
        self.kernels = Dense(3, KERNELS)
        self.density = nn.Sequential(Dense(1, 16), nn.Linear(16, 1), nn.Sigmoid()) if density else None
        self.mix = Dense(KERNELS * [3 + inputs, *widths][-2], widths[-1])

    def forward(self, features: Tensor, patches: Patches) -> Tensor:
        index, offsets, sparsity = (tensor[:, : self.k] for tensor in patches)
        offsets = offsets.reshape(-1, 3)
        kernels = self.kernels(offsets)
        if self.density is not None:
            kernels = kernels * self.density((sparsity / sparsity.amax(dim=1, keepdim=True)).view(-1, 1))

        def sums(values: Tensor) -> Tensor:
            return (kernels.view(*index.shape, -1).mT @ values.view(*index.shape, -1)).flatten(1)

        if len(self.layers):
            return self.mix(sums(self.layers(torch.cat([offsets.to(features.dtype), gather(features, index)], dim=1))))
        # Joining three columns of offsets to wide features would copy them all, and misalign every product.
        weight, bias = self.mix.parameters_now()
        product = functional.linear(sums(offsets), weight[:, : 3 * KERNELS], bias)
        return self.mix.finish(product + functional.linear(sums(gather(features, index)), weight[:, 3 * KERNELS :]))


class Encoder(nn.Module):
    """SE-Inception-PointConv. Its short skip carries each centre's own features past the block."""

    def __init__(self, inputs: int, widths: Sequence[int], options: Panicle3DOptions) -> None:
        super().__init__()
        sizes, outputs = (SMALL, LARGE) if options.inception else (LARGE,), widths[-1]
        shares = [width // len(sizes) for width in widths]
        self.branches = nn.ModuleList(PointConv(k, inputs, shares, options.density) for k in sizes)
        gate = [nn.Linear(outputs, outputs // 4), nn.ReLU(), nn.Linear(outputs // 4, outputs), nn.Sigmoid()]
        self.gate = nn.Sequential(*gate) if options.squeeze_excitation else None
        self.skip = nn.Linear(inputs, outputs) if options.short_skips else None

    def forward(self, features: Tensor, patches: Patches, clouds: int) -> Tensor:
        out = torch.cat([branch(features, patches) for branch in self.branches], dim=1)
        if self.gate is not None:
            by_cloud = out.view(clouds, -1, out.shape[1])
            out = (by_cloud * self.gate(by_cloud.mean(dim=1))[:, None]).flatten(0, 1)
        return out if self.skip is None else (out + self.skip(gather(features, patches.rows[:, :1]))).relu_()


class Decoder(nn.Module):
    """De-PointConv. Its long skip joins the encoder's features; its short one carries the interpolated ones past."""

    def __init__(self, coarse: int, own: int, widths: Sequence[int], options: Panicle3DOptions) -> None:
        super().__init__()
        self.deconvolution, self.long_skips = options.deconvolution, options.long_skips
        self.first = (
            PointConv(SMALL, coarse, widths[:1], options.density) if self.deconvolution else Dense(coarse, widths[0])
        )
        self.layers = dense_layers(widths[0] + own * self.long_skips, *widths[1:])
        self.skip = nn.Linear(coarse, widths[-1]) if options.short_skips else None

    def forward(self, coarse: Tensor, own: Tensor, level: Level) -> Tensor:
        carried = level.up.carry(coarse).to(coarse.dtype)
        out = self.first(carried, level.around) if self.deconvolution else self.first(carried)
        out = self.layers(torch.cat([out, own.to(out.dtype)], dim=1) if self.long_skips else out)
        return out if self.skip is None else (out + self.skip(carried)).relu_()


class Panicle3D(SampledNetwork):
    Options = Panicle3DOptions

    def __init__(self, classes: int, options: Panicle3DOptions) -> None:
        super().__init__(classes, options)
        down, up = (
            [[4 * round(size * options.width / 4) for size in row] for row in table] for table in (ENCODER, DECODER)
        )
        own = [self.channels, *(row[-1] for row in down)]
        coarse = [*(row[-1] for row in up[1:]), own[-1]]
        self.encoders = nn.ModuleList(Encoder(own[level], down[level], options) for level in range(4))
        self.decoders = nn.ModuleList(Decoder(coarse[level], own[level], up[level], options) for level in range(4))
        self.head = Head(up[0][-1], classes)

    def _levels(self, sample: np.ndarray) -> tuple[list[np.ndarray], list[list[tuple[Any, Any, Any]]]]:
        """Positions on all five levels, and the arrays of `down` and `around` for the lower four."""
        xyz, patches = [np.ascontiguousarray(sample[:, :3])], []
        for share, radius in zip(SHARES, RADII, strict=True):
            points = xyz[-1]
            chosen = farthest_points(points, max(4, share * len(sample) // 2048))
            sparsity = 1 / ball_density(points, radius, radius / 2)
            down = nearest(points, points[chosen], LARGE)[0]
            # The centres' own neighbours are the nearer half of those just found.
            around, others = np.empty((len(points), SMALL), np.int64), np.ones(len(points), bool)
            around[chosen], others[chosen] = down[:, :SMALL], False
            around[others] = nearest(points, points[others], SMALL)[0]
            xyz.append(points[chosen])
            patches.append(
                [
                    (index, points.take(index, axis=0) - centres[:, None], sparsity[index])
                    for index, centres in ((down, xyz[-1]), (around, points))
                ]
            )
        return xyz, patches

    def inputs(self, samples: Sequence[np.ndarray]) -> Inputs:
        xyz, patches = zip(*parallel_map(self._levels, samples), strict=True)

        def stacked(level: int, kind: int) -> Patches:
            index, offsets, sparsity = zip(*(each[level][kind] for each in patches), strict=True)
            return Patches(stack_rows(index, len(xyz[0][level])), stack_rows(offsets), stack_rows(sparsity))

        spreads = [Spread.between([each[at + 1] for each in xyz], [each[at] for each in xyz]) for at in range(4)]
        return Inputs(stack_rows(samples), [Level(stacked(at, 0), stacked(at, 1), spreads[at]) for at in range(4)])

    def forward(self, inputs: Inputs) -> Tensor:
        features, clouds = [inputs.features], len(inputs.features) // self.options.points
        for encoder, level in zip(self.encoders, inputs.levels, strict=True):
            features.append(encoder(features[-1], level.down, clouds))
        out = features.pop()
        for decoder, level in zip(self.decoders[::-1], inputs.levels[::-1], strict=True):
            out = decoder(out, features.pop(), level)
        return self.head(out)
