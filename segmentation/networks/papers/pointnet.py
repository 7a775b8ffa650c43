"""PointNet's segmentation network (Qi et al. 2017), the baseline of Gong et al. 2021."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phytoscan.segmentation.networks.papers.base import SampledNetwork, SampledOptions
from phytoscan.segmentation.networks.papers.layers import Dense, dense_layers, stack_rows

_SKEW_WEIGHT = 0.001  # Of the penalty on the feature matrix, as in Qi et al. 2017.


class Alignment(nn.Module):
    """The T-Net: a matrix for each cloud, which starts as the identity and turns its first `size` channels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.points = size, dense_layers(size, 64, 128, 1024)
        # Layer normalisation, because a batch has too few clouds for batch statistics.
        hidden = [nn.Linear(1024, 512), nn.LayerNorm(512), nn.ReLU(), nn.Linear(512, 256), nn.LayerNorm(256), nn.ReLU()]
        self.cloud, self.matrix = nn.Sequential(*hidden), nn.Linear(256, size * size)
        nn.init.zeros_(self.matrix.weight)
        nn.init.zeros_(self.matrix.bias)

    def forward(self, rows: Tensor, points: int) -> tuple[Tensor, Tensor]:
        """The aligned (B points, size) rows, and the (B, size, size) matrices."""
        pooled = self.points(rows).view(-1, points, 1024).max(dim=1).values
        change = self.matrix(self.cloud(pooled)).view(-1, self.size, self.size).float()
        # Adam moves every entry at once, which at full size would swing the matrix from step to step.
        matrices = change / (16 * self.size) + torch.eye(self.size, device=rows.device)
        with torch.autocast("cuda" if rows.is_cuda else "cpu", enabled=False):
            return (rows.float().reshape(-1, points, self.size) @ matrices).flatten(0, 1), matrices


class PointNet(SampledNetwork):
    def __init__(self, classes: int, options: SampledOptions) -> None:
        super().__init__(classes, options)
        self.align_points, self.align_features = Alignment(3), Alignment(64)
        self.local, self.summary = dense_layers(self.channels, 64, 64), dense_layers(64, 64, 128, 1024)
        self.join = Dense(64 + 1024, 512)
        self.head = nn.Sequential(dense_layers(512, 256, 128, 128), nn.Linear(128, classes))
        self._skew = torch.zeros(())

    def inputs(self, samples: Sequence[np.ndarray]) -> Tensor:
        return stack_rows(samples)

    def forward(self, features: Tensor) -> Tensor:
        points = self.options.points
        xyz, _ = self.align_points(features[:, :3], points)
        local, matrices = self.align_features(self.local(torch.cat([xyz, features[:, 3:]], dim=1)), points)
        self._skew = ((matrices @ matrices.mT - torch.eye(64, device=xyz.device)) ** 2).sum(dim=(1, 2)).mean()
        # Left as 1024 large positive maxima, the summary would outrun the running statistics of the next layer.
        summary = functional.layer_norm(self.summary(local).view(-1, points, 1024).max(dim=1).values, [1024]) / 4
        # The summary is the same for every point of a cloud, so its share of the product is taken once.
        weight, bias = self.join.parameters_now()
        product = functional.linear(local, weight[:, :64]).view(-1, points, 512)
        product = product + functional.linear(summary, weight[:, 64:], bias)[:, None]
        return self.head(self.join.finish(product.flatten(0, 1)))

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """In training, with the penalty that keeps the feature matrix near a rotation."""
        return super().loss(logits, labels, weights) + (_SKEW_WEIGHT * self._skew if self.training else 0)
