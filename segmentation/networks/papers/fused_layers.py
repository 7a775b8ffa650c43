"""Dense layers on very many rows, for float32 training on a CPU.

Autograd keeps two large matrices a layer. These keep one, and work out the other again in pieces that fit the cache.
That keeps PointNet++ at the paper's size under a third of the textbook version's memory, which plain layers are not.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from phytoscan.segmentation.networks.papers.layers import Head, random_bits

_PIECE = 2048  # Rows whose 128 channels fit a core's cache.


def _batch_statistics(product: Tensor, norm: Any) -> tuple[Tensor, Tensor]:
    """The (C,) mean and variance of the rows, which also move the running ones of `norm`."""
    count, mean = len(product), product.mean(dim=0)
    squares = torch.stack([(piece - mean).square_().sum(dim=0) for piece in product.split(_PIECE)]).sum(dim=0)
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(squares / (count - 1), norm.momentum)
    return mean, squares / count


def _activations(product: Tensor, gain: Tensor, shift: Tensor, keep: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
    for start in range(0, len(product), _PIECE):
        rows = slice(start, start + _PIECE)
        values = torch.addcmul(shift, product[rows], gain).relu_()
        yield rows, values if keep is None else values.mul_(keep[rows])


class _NormThenLinear(torch.autograd.Function):
    """Batch normalisation, ReLU, an optional mask, and the next layer's product."""

    @staticmethod
    def forward(
        context: Any, product: Tensor, scale: Tensor, bias: Tensor, weight: Tensor, norm: Any, keep: Tensor | None
    ) -> Tensor:
        mean, variance = _batch_statistics(product, norm)
        inverse = torch.rsqrt(variance + norm.eps)
        gain = scale * inverse
        shift, out = bias - mean * gain, product.new_empty(len(product), len(weight))
        for rows, values in _activations(product, gain, shift, keep):
            torch.mm(values, weight.T, out=out[rows])
        context.save_for_backward(product, weight, mean, inverse, gain, shift, keep)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        product, weight, mean, inverse, gain, shift, keep = context.saved_tensors
        to_product, to_weight = torch.empty_like(product), torch.zeros_like(weight)
        to_bias, to_scale = torch.zeros_like(mean), torch.zeros_like(mean)
        for rows, values in _activations(product, gain, shift, keep):
            to_weight.addmm_(gradient[rows].T, values)
            passed = torch.mm(gradient[rows], weight, out=to_product[rows]).mul_(values.sign_())
            to_bias += passed.sum(dim=0)
            to_scale += torch.sub(product[rows], mean, out=values).mul_(passed).sum(dim=0) * inverse
        # The batch's own mean and variance carry a gradient too, which is linear in each row.
        slope = -gain * inverse * to_scale / len(product)
        level = -gain * to_bias / len(product) - slope * mean
        for passed, piece in zip(to_product.split(_PIECE), product.split(_PIECE), strict=True):
            torch.addcmul(level, passed, gain, out=passed).addcmul_(piece, slope)
        return to_product, to_scale, to_bias, to_weight, None, None


def _through(product: Tensor, norm: nn.BatchNorm1d, weight: Tensor, keep: Tensor | None = None) -> Tensor:
    return _NormThenLinear.apply(product, norm.weight, norm.bias, weight, norm, keep)


def fused_logits(product: Tensor, layers: Sequence[Any], head: Head) -> Tensor:
    """What the dense `layers` and then `head` give in training, from the linear `product` of the first layer."""
    for layer, following in pairwise([*layers, head.hidden]):
        product = _through(product, layer.norm, following.linear.weight)
    return _through(product, head.hidden.norm, 2 * head.logits.weight, random_bits(product)) + head.logits.bias
