"""What the trainer asks of a network. A new one subclasses `Architecture` and is named in `model.ARCHITECTURES`."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from phytoscan.core.cloud import UNLABELLED, Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.settings import Settings, validate
from phytoscan.segmentation.model import ARCHITECTURES, Model, Predictor
from phytoscan.segmentation.networks.nests import map_nest
from phytoscan.segmentation.prediction import Prediction
from phytoscan.segmentation.training.devices import choose_device


class Batch(NamedTuple):
    """`inputs` go to `forward`: tensors in any nest of lists, dicts and named tuples. `labels` is (M,) int64."""

    inputs: Any
    labels: torch.Tensor


class Architecture(torch.nn.Module):
    """A network together with its own way from clouds to tensors. `forward(batch.inputs)` gives (M, C) logits."""

    Options: ClassVar[type[Settings]] = Settings

    def __init__(self, classes: int, options: Any) -> None:
        super().__init__()
        self.classes, self.options = classes, options

    @classmethod
    def complete_options(cls, options: dict[str, Any], clouds: Sequence[Cloud]) -> dict[str, Any]:
        """Fill in the options that follow from the training clouds, such as the number of views."""
        return options

    @classmethod
    def inherited_options(cls, options: dict[str, Any]) -> dict[str, Any]:
        """Those of a trained model's options that hold when it is fine-tuned. `complete_options` fills in the rest."""
        return options

    def prepare(self, cloud: Cloud) -> Cloud:
        """Work done once on each labelled cloud, before any augmentation. The points stay, in their order."""
        return cloud

    def sample_size(self) -> int | None:
        """How many points each cloud must have when it reaches `make_batch`. None leaves clouds whole."""
        return None

    def make_batch(self, clouds: Sequence[Cloud], rng: np.random.Generator, training: bool) -> Batch:
        """CPU tensors for prepared, augmented clouds. Runs on several threads at once, beside the network.

        The clouds are in mm, centred in x and y with their lowest point at z = 0, and must not be written to.
        `training` is False for validation batches, which are made once.
        """
        raise NotImplementedError

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """The mean loss over labelled points, for float32 logits (M, C), labels (M,) and class weights (C,)."""
        return torch.nn.functional.cross_entropy(logits, labels, weights, ignore_index=UNLABELLED)

    def logits_and_loss(self, batch: Batch, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """For a batch on the network's device. A network that learns more than classes adds that to the loss here."""
        logits = self(batch.inputs).float()
        with torch.autocast(logits.device.type, enabled=False):
            return logits, self.loss(logits, batch.labels, weights)

    def advance(self, progress: float) -> None:
        """Called before each training step, with the share of the run that is done."""

    def optimiser(self, weight_decay: float) -> torch.optim.Optimizer:
        """With one group of parameters, whose rate the trainer sets."""
        return torch.optim.AdamW(self.parameters(), weight_decay=weight_decay, fused=True)

    def predict(self, cloud: Cloud) -> np.ndarray:
        """(N, C) probabilities for every point of an unprepared cloud, whatever the order of its points."""
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def to_device(self, tensors: Any) -> Any:
        """A nest of tensors, moved to where the network is."""
        device = self.device
        return map_nest(torch.Tensor, lambda tensor: tensor.to(device), tensors)

    def weights(self) -> dict[str, np.ndarray]:
        """A copy of the network's state."""
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        try:
            self.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        except RuntimeError as error:
            raise InputError(
                f"the model's weights do not fit its options: {str(error).splitlines()[1].strip()}"
            ) from error


def architecture_class(name: str) -> type[Architecture]:
    if name not in ARCHITECTURES:
        raise InputError(f"{name!r} is not an architecture. Choose from {', '.join(ARCHITECTURES)}")
    return resolve_name(ARCHITECTURES[name])


def build_network(name: str, classes: int, options: Mapping[str, Any]) -> Architecture:
    """A network with fresh weights."""
    kind = architecture_class(name)
    return kind(classes, validate(kind.Options, options, f"{name} options"))


def network_predictor(model: Model) -> Predictor:
    """The model's network, ready to label clouds, on CUDA when there is one."""
    network = build_network(model.architecture, len(model.classes), model.options)
    network.load_weights(model.weights)
    predict = torch.inference_mode()(network.to(choose_device()).eval().predict)
    return lambda cloud: Prediction(predict(cloud))
