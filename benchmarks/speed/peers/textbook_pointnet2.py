"""The baseline: PointNet++ as tutorials write it in PyTorch, with the layers of `segmentation.pointnet2`.

Channels come first, distances are dense matrices that are sorted, and sampling is a Python loop.
"""

from itertools import pairwise

import torch
from torch import nn

from benchmarks.timing import best_of


def squared_distances(first, second):
    """(B, N, M) from (B, N, 3) and (B, M, 3)."""
    distances = -2 * first @ second.mT
    distances += (first**2).sum(-1)[:, :, None]
    distances += (second**2).sum(-1)[:, None]
    return distances


def pick(rows, index):
    """(B, ..., C) from (B, N, C) and (B, ...)."""
    return rows[torch.arange(len(rows)).view(-1, *[1] * (index.dim() - 1)), index]


def sample_farthest(xyz, count):
    chosen = torch.zeros(len(xyz), count, dtype=torch.long)
    gaps = torch.full(xyz.shape[:2], torch.inf)
    for step in range(1, count):
        gaps = torch.minimum(gaps, ((xyz - pick(xyz, chosen[:, step - 1 : step])) ** 2).sum(-1))
        chosen[:, step] = gaps.argmax(-1)
    return chosen


def group_balls(xyz, centres, radius, size):
    total = xyz.shape[1]
    index = torch.arange(total).repeat(*centres.shape[:2], 1)
    index[squared_distances(centres, xyz) > radius**2] = total
    index = index.sort(-1).values[:, :, :size]
    return torch.where(index == total, index[:, :, :1], index)


def layers(convolution, norm, *widths):
    parts = [(convolution(a, b, 1, bias=False), norm(b), nn.ReLU()) for a, b in pairwise(widths)]
    return nn.Sequential(*(layer for part in parts for layer in part))


class Textbook(nn.Module):
    def __init__(self, classes=4, channels=51, centres=(1024, 256), radii=(0.05, 0.15), group=32):
        super().__init__()
        self.centres, self.radii, self.group = centres, radii, group
        self.down1 = layers(nn.Conv2d, nn.BatchNorm2d, channels + 3, 32, 32, 64)
        self.down2 = layers(nn.Conv2d, nn.BatchNorm2d, 64 + 3, 64, 64, 128)
        self.up2 = layers(nn.Conv1d, nn.BatchNorm1d, 64 + 128, 256, 128)
        self.up1 = layers(nn.Conv1d, nn.BatchNorm1d, channels + 128, 128, 128, 128)
        self.head = nn.Sequential(layers(nn.Conv1d, nn.BatchNorm1d, 128, 128), nn.Dropout(), nn.Conv1d(128, classes, 1))

    def abstract(self, level, network, xyz, features):
        centres = pick(xyz, sample_farthest(xyz, self.centres[level]))
        index = group_balls(xyz, centres, self.radii[level], self.group)
        balls = torch.cat([pick(xyz, index) - centres[:, :, None], pick(features, index)], -1)
        return centres, network(balls.permute(0, 3, 2, 1)).max(2).values.mT

    def propagate(self, network, xyz, own, coarse_xyz, coarse):
        distances, index = squared_distances(xyz, coarse_xyz).sort(-1)
        weights = 1 / (distances[:, :, :3].clamp(min=0) + 1e-8)
        carried = (pick(coarse, index[:, :, :3]) * (weights / weights.sum(2, keepdim=True))[..., None]).sum(2)
        return network(torch.cat([own, carried], -1).mT)

    def forward(self, points):
        """(B, classes, N) logits from (B, N, channels)."""
        xyz = points[:, :, :3]
        xyz1, first = self.abstract(0, self.down1, xyz, points)
        xyz2, second = self.abstract(1, self.down2, xyz1, first)
        first = self.propagate(self.up2, xyz1, first, xyz2, second).mT
        return self.head(self.propagate(self.up1, xyz, points, xyz1, first))


def textbook_inference_seconds(points=None, repeats=1):
    """Seconds to label one sample (1, 50000, 51). The values hardly matter, so by default they are random."""
    network = Textbook().eval()
    points = torch.rand(1, 50_000, 51, generator=torch.Generator().manual_seed(0)) if points is None else points
    with torch.inference_mode():
        network(points[:, :2000])
        return best_of(lambda: network(points), repeats, warm_up=False)
