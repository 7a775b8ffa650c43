"""What the papers' networks have in common: a fixed number of points, scaled to the plant's size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.settings import Settings
from phytoscan.core.threads import parallel_map
from phytoscan.segmentation.datasets.sampling import centre, down_sample
from phytoscan.segmentation.networks.base import Architecture, Batch
from phytoscan.segmentation.networks.papers.layers import stack_rows
from phytoscan.segmentation.networks.papers.neighbours import interpolation
from phytoscan.segmentation.networks.papers.surfaces import estimate_normals, gaussian_filter

Points = Annotated[int, Field(ge=32, le=1_000_000)]
Width = Annotated[int, Field(ge=4, le=2048)]


class SampledOptions(Settings):
    points: Points = 2048
    sampling: Literal["random", "farthest"] = "random"
    normalise: Literal["height", "cube"] = "cube"  # Height 1 with x and y around 0, or all from 0 to 1.
    smoothing: Annotated[float, Field(ge=0)] = 0  # mm: the standard deviation of a Gaussian filter.
    normals: bool = False  # Estimated where a cloud has none.
    colours: Annotated[int, Field(ge=0, le=256)] = 0  # RGB triples a point: 1 for the display colour, or the views.
    output: Literal["softmax", "sigmoid"] = "softmax"
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0  # A point gets a class only if its probability is above this.


def canonical_order(cloud: Cloud) -> np.ndarray:
    """(N,) a shuffle that depends only on the points themselves, so any order of them gives the same cloud."""
    keys = np.zeros(len(cloud), np.uint64)
    for column in cloud.xyz.view(np.uint32).T:
        keys = (keys ^ column) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    order = np.argsort(keys)
    if (np.diff(keys[order]) == 0).any():
        # Points in one place are told apart by their other values.
        rest = [array.reshape(len(cloud), -1).view(np.uint8) for array in cloud.arrays().values()]
        rows = np.hstack(rest)
        order = np.lexsort([rows @ np.random.default_rng(0).integers(2**31, size=rows.shape[1]), keys])
    return order


class SampledNetwork(Architecture):
    """Subclasses give `inputs` and `forward`."""

    Options = SampledOptions
    PASSES = 4  # Samples whose answers are averaged when a cloud is labelled.

    @property
    def channels(self) -> int:
        return 3 + 3 * self.options.normals + 3 * self.options.colours

    def sample_size(self) -> int:
        return self.options.points

    def prepare(self, cloud: Cloud) -> Cloud:
        options, views = self.options, 0 if cloud.view_colours is None else cloud.views
        if options.colours > 1 and views != options.colours:
            has = f"those of {views}" if views else "none"
            raise InputError(f"this model needs the colours of {options.colours} views, and the cloud has {has}")
        if options.colours == 1 and cloud.colour is None:
            raise InputError("this model needs colours, and the cloud has none")
        xyz = gaussian_filter(cloud.xyz, options.smoothing) if options.smoothing else cloud.xyz
        normals = None
        if options.normals:
            normals = (
                estimate_normals(xyz) if cloud.normals is None else np.nan_to_num(cloud.normals, posinf=0, neginf=0)
            )
        colour, view_colours = (cloud.colour, None) if options.colours == 1 else (None, cloud.view_colours)
        return Cloud(
            xyz, normals, colour, view_colours if options.colours else None, label=cloud.label, meta=cloud.meta
        )

    def features(self, cloud: Cloud) -> np.ndarray:
        """(N, channels) float32 for a centred, prepared cloud: scaled xyz, normals, and colours from 0 to 1."""
        out = np.empty((len(cloud), self.channels), np.float32)
        if self.options.normalise == "height":
            out[:, :3] = cloud.xyz / cloud.meta["height"]
        else:
            out[:, :3] = cloud.xyz / cloud.meta["size"] + np.array([0.5, 0.5, 0], np.float32)
        if cloud.normals is not None:
            out[:, 3:6] = cloud.normals
        colours = cloud.colour if cloud.view_colours is None else cloud.view_colours
        if colours is not None:
            np.multiply(colours.reshape(len(cloud), -1), np.float32(1 / 255), out=out[:, -3 * self.options.colours :])
        return out

    def inputs(self, samples: Sequence[np.ndarray]) -> Any:
        """What `forward` takes, for samples (points, channels) in random order."""
        raise NotImplementedError

    def make_batch(self, clouds: Sequence[Cloud], rng: np.random.Generator, training: bool) -> Batch:
        labels = stack_rows([np.asarray(cloud.label, np.int64) for cloud in clouds])
        return Batch(self.inputs([self.features(cloud) for cloud in clouds]), labels)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        if self.options.output == "softmax":
            return super().loss(logits, labels, weights)
        wanted = (labels[:, None] == torch.arange(self.classes, device=labels.device)).float()
        each = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(dim=1)
        share = wanted @ weights
        return each @ share / share.sum()

    def probabilities(self, logits: torch.Tensor) -> np.ndarray:
        """(M, C). They add up to 1, except for sigmoids that are to be held against a threshold."""
        if self.options.output == "sigmoid" and self.options.threshold:
            return logits.sigmoid().cpu().numpy()
        logs = logits if self.options.output == "softmax" else functional.logsigmoid(logits)
        # Softmax is much quicker along a long axis than along a short last one.
        return logs.T.contiguous().softmax(dim=0).T.cpu().numpy()

    def predict(self, cloud: Cloud) -> np.ndarray:
        """(N, C) probabilities. Those of a point where none passes the threshold are all 0, and it gets no label."""
        order = canonical_order(cloud)
        used = replace(
            cloud, visible=None, scalars={}, view_colours=cloud.view_colours if self.options.colours > 1 else None
        )
        out = np.empty((len(cloud), self.classes), np.float32)
        out[order] = self.predict_prepared(self.prepare(centre(used.select(order))[0]))
        out[out.max(axis=1) <= self.options.threshold] = 0
        return out

    def predict_prepared(self, cloud: Cloud) -> np.ndarray:
        """(N, C): the mean over a few samples of their probabilities, interpolated to every point."""
        rng, options = np.random.default_rng(0), self.options
        samples = [
            cloud.select(down_sample(cloud.xyz, options.points, options.sampling, rng)) for _ in range(self.PASSES)
        ]
        logits = self(self.to_device(self.inputs([self.features(sample) for sample in samples])))
        answers = self.probabilities(logits).reshape(self.PASSES, options.points, self.classes)

        def spread(number: int) -> np.ndarray:
            index, weights = interpolation(samples[number].xyz, cloud.xyz)
            return np.einsum("nk,nkc->nc", weights, np.ascontiguousarray(answers[number]).take(index, axis=0))

        return np.mean(parallel_map(spread, range(self.PASSES)), axis=0)
