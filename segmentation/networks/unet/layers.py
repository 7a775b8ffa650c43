"""The default network's layers and optimiser, in PyTorch."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import functional

from phytoscan.segmentation.networks.unet.inference import NORM_EPSILON
from phytoscan.segmentation.networks.unet.kernel import convolve, weight_gradient


class Layer(torch.nn.Module):
    """Sparse convolution, batch normalisation, an optional sum, and ReLU."""

    mean: torch.Tensor
    variance: torch.Tensor
    settled = False  # Whether training, too, normalises with the running statistics.

    def __init__(self, columns: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(columns, inputs, outputs) / (columns * inputs) ** 0.5)
        self.gain, self.bias = torch.nn.Parameter(torch.ones(outputs)), torch.nn.Parameter(torch.zeros(outputs))
        self.register_buffer("mean", torch.zeros(outputs))
        self.register_buffer("variance", torch.ones(outputs))

    def mix(self, x: torch.Tensor, table: torch.Tensor, reverse: torch.Tensor | None) -> torch.Tensor:
        return SparseConvolution.apply(x, self.weight, table, reverse)

    def forward(
        self, x: torch.Tensor, table: torch.Tensor, reverse: torch.Tensor | None, add: torch.Tensor | None
    ) -> torch.Tensor:
        x, learning = self.mix(x, table, reverse), self.training and not self.settled and len(table) > 1
        x = functional.batch_norm(x, self.mean, self.variance, self.gain, self.bias, learning, 0.03, NORM_EPSILON)
        return functional.relu(x if add is None else x + add, inplace=True)


class SparseConvolution(torch.autograd.Function):
    """The sum over k of `x[table[:, k]] @ weight[k]`.

    The gradient of `x` is the same sum through the reverse table, so it needs no atomic additions.
    """

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, weight: torch.Tensor, table: torch.Tensor, reverse: torch.Tensor | None
    ) -> torch.Tensor:
        context.save_for_backward(x, weight)
        context.tables = table, reverse
        return _convolve(x, table, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, weight), (table, reverse), of_x = context.saved_tensors, context.tables, None
        back, mirrored = (table, weight.flip(0)) if reverse is None else (reverse, weight)
        if _has_kernel(x):
            if context.needs_input_grad[0]:
                of_x = _convolve(gradient, back, mirrored.mT)
            of_weight = torch.from_numpy(weight_gradient(x.detach().numpy(), table.numpy(), gradient.numpy()))
        else:
            # Gathering takes most of a GPU's time, and one gather serves both gradients.
            gathered = gather(gradient, back).flatten(1)
            if context.needs_input_grad[0]:
                of_x = gathered @ mirrored.to(x.dtype).mT.flatten(0, 1)
            of_weight = (gathered.T @ x).view(len(weight), -1, x.shape[1]).mT
            of_weight = of_weight.flip(0) if reverse is None else of_weight
        return of_x, of_weight, None, None


def gather(x: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    """(N, K, A): the rows of `x` that `table` names, and zeros for -1."""
    return functional.pad(x, (0, 0, 0, 1))[table]


def _has_kernel(x: torch.Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32


def _convolve(x: torch.Tensor, table: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    if _has_kernel(x):
        return torch.from_numpy(convolve(x.detach().numpy(), table.numpy(), weight.detach().numpy()))
    return gather(x, table).flatten(1) @ weight.to(x.dtype).flatten(0, 1)


class Muon(torch.optim.AdamW):
    """AdamW, but a convolution steps along the nearest orthogonal matrix to its momentum (Jordan et al., 2024).

    Every output channel then learns at the same pace, which counts when there is time for few steps.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float) -> None:
        super().__init__(parameters, weight_decay=weight_decay, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, alike = self.param_groups[0], defaultdict(list)
        for weight in group["params"]:
            if weight.ndim == 3 and weight.grad is not None:
                alike[weight.shape].append(weight)
        # Weights of one shape are worked on together, since starting each small operation costs more than it does.
        for weights in alike.values():
            directions = _orthogonal(torch.stack([self._direction(weight) for weight in weights]))
            size = 0.3 * max(directions.shape[1:]) ** 0.5  # as long a step as AdamW's
            for weight, direction in zip(weights, directions, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.view_as(weight), alpha=group["lr"] * size)
                weight.grad = None
        super().step()

    def _direction(self, weight: torch.Tensor) -> torch.Tensor:
        """The gradient with Nesterov's momentum, as a matrix with a column for each output."""
        assert weight.grad is not None
        state = self.state[weight]
        if not state:
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        return weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 0.1), 0.9).flatten(0, 1)


def _orthogonal(matrices: torch.Tensor) -> torch.Tensor:
    """Tall matrices (n, rows, columns) with their singular values brought near 1, by Newton-Schulz rounds."""
    gram = matrices.mT @ matrices
    scale = torch.linalg.matrix_norm(gram, keepdim=True) + 1e-20
    total = torch.eye(gram.shape[1], device=gram.device)
    gram, diagonal = gram / scale, 3.4445 * total
    for _ in range(4):
        factor = torch.baddbmm(torch.add(diagonal, gram, alpha=-4.775), gram, gram, alpha=2.0315)
        gram, total = factor @ gram @ factor, total @ factor
    return matrices @ (total * scale.rsqrt())
