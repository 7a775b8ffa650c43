"""Where a training run starts: from fresh weights, or from a model that it must not make forget its organs."""

import logging
from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model, segment_cloud
from phytoscan.segmentation.networks.base import Architecture, architecture_class, build_network
from phytoscan.segmentation.training.recipes import Recipe

log = logging.getLogger(__name__)


def starting_network(training: Dataset, recipe: Recipe, start: Model | None) -> Architecture:
    """Layers that `start` lacks, or that depend on classes other than its own, get fresh weights."""
    kind, classes = architecture_class(recipe.architecture), len(training.classes)
    if start is not None and start.architecture != recipe.architecture:
        raise InputError(f"a {start.architecture} model cannot be fine-tuned with a {recipe.architecture} recipe")
    inherited = {} if start is None else kind.inherited_options(start.options)
    options = kind.complete_options(inherited | recipe.options, [example.cloud for example in training])
    network = build_network(recipe.architecture, classes, options)
    if start is None:
        return network
    fresh = network.weights()
    weights = {name: start.weights.get(name, array) for name, array in fresh.items()}
    if start.classes != training.classes:
        log.info("The classes differ from the model's (%s): the output layer starts afresh.", ", ".join(start.classes))
        wider = build_network(start.architecture, classes + 1, options).state_dict()
        weights |= {name: array for name, array in fresh.items() if array.shape != wider[name].shape}
    network.load_weights(weights)
    return network


def with_predicted_organs(training: Dataset, start: Model) -> Dataset:
    """The clouds, with what `start` says of any organ that they have no labels for.

    Outputs that nothing trains drift as the layers under them learn, so a model that was fine-tuned on classes alone
    would lose its blades.
    """
    if not start.options.get("organs"):
        return training
    examples = []
    for example in training:
        with naming(example.name):
            said = segment_cloud(example.cloud, start)
        examples.append(replace(example, cloud=_filled(example.cloud, said, start.classes == training.classes)))
    return replace(training, examples=tuple(examples))


def _filled(cloud: Cloud, said: Cloud, same_classes: bool) -> Cloud:
    # Where the model has the class wrong, it is no authority on the organ.
    trusted = (said.label == cloud.label) | (not same_classes)

    def either(own: np.ndarray | None, predicted: np.ndarray | None) -> np.ndarray | None:
        if predicted is None or (own is not None and own.max() > 0):
            return own
        return np.where(trusted, predicted, UNLABELLED)

    return replace(
        cloud,
        blade=either(cloud.blade, said.blade),
        instance=either(cloud.instance, said.scalars.get("leaf_group")),
        scalars=said.scalars | cloud.scalars,
        meta=said.meta | cloud.meta,
    )
