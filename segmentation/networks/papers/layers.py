"""Layers that the papers' networks share. Points are rows: a batch of B clouds is one (B N, C) matrix."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phytoscan.segmentation.networks.papers.neighbours import interpolation


class Spread(NamedTuple):
    """`neighbours.interpolation` for a batch: (F, 3) rows of the coarse matrix and their weights."""

    rows: Tensor
    weights: Tensor

    @classmethod
    def between(cls, coarse: Sequence[np.ndarray], fine: Sequence[np.ndarray]) -> "Spread":
        """For the positions (N, 3) and (F, 3) of each cloud of a batch."""
        index, weights = zip(*map(interpolation, coarse, fine), strict=True)
        return cls(stack_rows(index, len(coarse[0])), stack_rows(weights))

    def carry(self, values: Tensor) -> Tensor:
        """(F, C) from the coarse (N, C)."""
        return functional.embedding_bag(self.rows, values.float(), per_sample_weights=self.weights, mode="sum")


def stack_rows(arrays: Sequence[np.ndarray], stride: int = 0) -> Tensor:
    """Clouds' arrays end to end. With `stride`, they are indices into clouds of that many points."""
    return torch.from_numpy(
        np.concatenate([array + at * stride if stride else array for at, array in enumerate(arrays)])
    )


def gather(values: Tensor, index: Tensor) -> Tensor:
    """(Q k, C): the rows of `values` (N, C) at `index` (Q, k)."""
    return values.index_select(0, index.flatten())


class Dense(nn.Module):
    """Linear, batch normalisation and ReLU on (M, C) rows. Outside training the three are one product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)

    def parameters_now(self) -> tuple[Tensor, Tensor | None]:
        """The weight and bias whose product `finish` expects."""
        norm = self.norm
        if self.training:
            return self.linear.weight, None
        assert norm.running_var is not None and norm.running_mean is not None
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return self.linear.weight * gain[:, None], norm.bias - norm.running_mean * gain

    def finish(self, product: Tensor) -> Tensor:
        return (self.norm(product) if self.training else product).relu_()

    def forward(self, rows: Tensor) -> Tensor:
        return self.finish(functional.linear(rows, *self.parameters_now()))


def dense_layers(*widths: int) -> nn.Sequential:
    return nn.Sequential(*(Dense(inputs, outputs) for inputs, outputs in pairwise(widths)))


def random_bits(like: Tensor) -> Tensor:
    """Zeros and ones in the shape of `like`, whose size is a multiple of eight."""
    if not like.is_cpu:
        return torch.empty_like(like).bernoulli_()
    # PyTorch draws a random float for each, which on a CPU takes longer than a layer.
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    return torch.from_numpy(np.unpackbits(np.frombuffer(rng.bytes(like.numel() // 8), np.uint8))).view(like.shape)


class _DropHalf(torch.autograd.Function):
    """ReLU, then zero half of the values. The result shows which pass a gradient, so no mask need be kept."""

    @staticmethod
    def forward(context: Any, rows: Tensor) -> Tensor:
        context.mark_dirty(rows.relu_().mul_(random_bits(rows)))
        context.save_for_backward(rows)
        return rows

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (rows,) = context.saved_tensors
        return rows.sign().mul_(gradient)


class Head(nn.Module):
    """A dense layer of 128, dropout of one half, and a logit for each class."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.hidden, self.logits = Dense(inputs, 128), nn.Linear(128, classes)

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training:
            return self.logits(self.hidden(rows))
        kept = _DropHalf.apply(self.hidden.norm(self.hidden.linear(rows)))
        return functional.linear(kept, 2 * self.logits.weight, self.logits.bias)
