"""The designs that the default network was chosen over. Importing this lets a recipe name them."""

from itertools import pairwise

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from phytoscan.segmentation.model import ARCHITECTURES
from phytoscan.segmentation.networks.unet.inference import _look
from phytoscan.segmentation.networks.unet.layers import Layer
from phytoscan.segmentation.networks.unet.network import UNet
from phytoscan.segmentation.networks.unet.voxels import voxelise

ARCHITECTURES |= {"shape-features": "benchmarks.designs:ShapeFeatures", "attention": "benchmarks.designs:Attention"}
STEPS = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 3).flip(1)
OCTANTS = torch.cartesian_prod(*[torch.tensor([-0.25, 0.25])] * 3).flip(1)


def gathered(x, table):
    rows = torch.where(table < 0, len(x), table).flatten()
    return torch.nn.functional.pad(x, (0, 0, 0, 1)).index_select(0, rows).view(*table.shape, -1)


class Design(UNet):
    """The same voxels, samples and loss, and another network between them."""

    def predict(self, cloud):
        cloud = self.prepare(cloud)
        cell, levels = cloud.meta["cell"], len(self.options.widths)
        voxels = voxelise(cloud.xyz, cloud.colour, _look(0) / cell, levels, self.options.voxel / cell)
        return self(self.to_device(tree_map_only(np.ndarray, torch.from_numpy, voxels))).softmax(1).cpu().numpy()


class ShapeFeatures(Design):
    """At six scales: the neighbourhood's centroid, covariance, its invariants and mean colour. Then a small MLP."""

    def __init__(self, classes, options):
        super().__init__(classes, options)
        sizes = [16 + 19 * len(options.widths), 128, 128, 64]
        steps = [(torch.nn.Linear(a, b), torch.nn.BatchNorm1d(b), torch.nn.ReLU()) for a, b in pairwise(sizes)]
        self.layers = torch.nn.Sequential(*sum(steps, ()), torch.nn.Linear(sizes[-1], options.widths[0]))

    def forward(self, voxels):
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            features = self.describe(voxels)
        return self.out(
            torch.relu(self.layers(features).index_select(0, voxels.voxel) + self.from_point(voxels.points))
        )

    def describe(self, voxels):
        first, steps, octants = voxels.features, STEPS.to(self.device), OCTANTS.to(self.device)
        # Each voxel's weight, and that times its centroid and its colour.
        state = torch.cat([first[:, 9:10], first[:, :3] / 4, first[:, 10:14]], 1)
        owner, columns = torch.arange(len(first), device=self.device), [first]
        for level in voxels.levels:
            near = gathered(state, level.around)
            weight, total = near[..., :1], near[..., :1].sum(1)
            place = near[..., 1:4] / weight.clamp(min=1e-6) + steps
            mean = (weight * place).sum(1) / total
            centred = place - mean[:, None]
            spread = (weight * centred).mT @ centred / total[..., None]
            trace = spread.diagonal(dim1=1, dim2=2).sum(1, keepdim=True) + 1e-3
            shape = spread / trace[..., None]
            square = (shape * shape).sum((1, 2))[:, None]
            volume = 27 * (torch.linalg.cross(shape[:, 0], shape[:, 1]) * shape[:, 2]).sum(1, keepdim=True)
            filled = (weight > 0).float().mean(1)
            colour, upper = near[..., 4:].sum(1) / total, shape.flatten(1)[:, [0, 1, 2, 4, 5, 8]]
            away = mean.norm(dim=1, keepdim=True)
            columns.append(torch.cat([mean, away, upper, trace, square, volume, filled, total.log(), colour], 1)[owner])
            parts = gathered(state, level.children)
            moved = parts[..., 1:4] / 2 + parts[..., :1] * octants
            state, owner = torch.cat([parts[..., :1], moved, parts[..., 4:]], 2).sum(1), level.parents.amax(1)[owner]
        return torch.cat(columns, 1)


class Neighbours(torch.autograd.Function):
    """(N, 27, A) features of each voxel's neighbours, with a gradient that needs no atomic sums."""

    @staticmethod
    def forward(context, x, table):
        context.table = table
        return gathered(x, table)

    @staticmethod
    def backward(context, gradient):
        table = context.table
        back = torch.where(table < 0, -1, table * 27 + torch.arange(26, -1, -1, device=table.device, dtype=table.dtype))
        return gathered(gradient.flatten(0, 1), back).sum(1), None


class AttentionLayer(Layer):
    """Four heads over the 27 neighbours, with a learnt code for each offset."""

    def __init__(self, width):
        super().__init__(1, width, width)
        self.query, self.code = torch.nn.Linear(width, 27 * 4), torch.nn.Parameter(torch.randn(27, width) / 2 + 1)
        self.key_value = torch.nn.Linear(width, width + 8)

    def mix(self, x, table, reverse):
        near = Neighbours.apply(self.key_value(x), table)
        query = self.query(x).unflatten(1, (27, 4))
        score = (query * (1 + near[..., :4]) + near[..., 4:8]).masked_fill((table < 0)[..., None], -1e4)
        values = (near[..., 8:] * self.code.to(near.dtype)).unflatten(2, (4, -1))
        return (score.softmax(1).to(near.dtype)[..., None] * values).sum(1).flatten(1) @ self.weight[0]


class Attention(Design):
    """The U-Net with local attention in place of the convolutions in its blocks."""

    def __init__(self, classes, options):
        super().__init__(classes, options)
        for name, layer in list(self.layers.items()):
            if name.startswith(("encode", "decode", "bottom")):
                self.layers[name] = AttentionLayer(len(layer.bias))
