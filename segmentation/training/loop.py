"""The training loop, for any architecture."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from phytoscan.core.errors import InputError, naming
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.model import Model, plant_size
from phytoscan.segmentation.networks.base import Architecture, Batch
from phytoscan.segmentation.scoring.scores import confusion_matrix, scores
from phytoscan.segmentation.training.batches import BatchStream, fixed_batches
from phytoscan.segmentation.training.devices import choose_device, has_fast_bfloat16
from phytoscan.segmentation.training.recipes import Recipe
from phytoscan.segmentation.training.starting import starting_network, with_predicted_organs

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
REPORT_SECONDS = 10.0


class CheckpointError(InputError):
    """A checkpoint belongs to another run."""


def train_model(
    dataset: Dataset,
    recipe: Recipe,
    *,
    start: Model | None = None,
    device: str = "auto",
    watch: Dataset | None = None,
    resume: Model | None = None,
    save: Callable[[Model], None] | None = None,
) -> Model:
    """Train on the plants of `dataset` that it does not mark as test plants.

    - `start`: a model to fine-tune. With other classes, it gets a new output layer.
    - `watch`: held-out plants whose loss is recorded as `test_loss`. They have no effect on the result.
    - `save` is handed a checkpoint every half minute. Pass the last one as `resume` to go on from there.

    On a CPU, the same data, recipe and thread count give the same model, unless `recipe.minutes` ends the run.
    """
    training, validation = split_for_training(dataset, recipe)
    where = choose_device(device)
    if start is not None:
        training = with_predicted_organs(training, start)
    with torch.random.fork_rng([where] if where.type == "cuda" else []):
        torch.manual_seed(recipe.seed)
        network = starting_network(training, recipe, start).to(where)
        run = _Run(network, recipe, training, {"validation": validation, "test": watch}, start)
        if resume is not None:
            run.restore(resume)
        run.train(save)
        return run.model()


def split_for_training(dataset: Dataset, recipe: Recipe) -> tuple[Dataset, Dataset]:
    """Training and validation plants. Test plants are in neither."""
    training, validation = dataset.take_split("test")[0].take_split("validation")
    plants = len(training.groups)
    if plants == 0:
        raise InputError("the dataset has no training plants")
    if validation:
        return training, validation
    return training.hold_out(min(int(recipe.validation * plants + 0.5), plants - 1), recipe.seed)


def class_weights(counts: np.ndarray, how: str | Sequence[float]) -> np.ndarray:
    """(C,) weights for classes with these point counts."""
    if not isinstance(how, str):
        if len(how) != len(counts):
            raise InputError(f"class_weights has {len(how)} values for {len(counts)} classes")
        return np.array(how)
    # The floor keeps a class with a few stray points from outweighing the others.
    return np.maximum(counts / counts.max(), 1e-3) ** -{"none": 0, "sqrt": 0.5, "inverse": 1}[how]


class _Run:
    """One training run. All that it needs in order to resume is in `record`, the weights and the optimiser."""

    def __init__(
        self,
        network: Architecture,
        recipe: Recipe,
        training: Dataset,
        held_out: Mapping[str, Dataset | None],
        start: Model | None,
    ) -> None:
        self.network, self.recipe, self.classes = network, recipe, training.classes
        counts = training.class_counts()
        if np.count_nonzero(counts) < 2:
            raise InputError("the training plants have labelled points of fewer than two classes")
        self.weights = torch.tensor(class_weights(counts, recipe.class_weights), dtype=torch.float32).to(network.device)
        self.rate = recipe.learning_rate if start is None else recipe.fine_tuning_rate or recipe.learning_rate / 3
        self.optimiser = network.optimiser(recipe.weight_decay)
        fast = recipe.precision == "auto" and has_fast_bfloat16(network.device)
        self.half = fast or recipe.precision == "bfloat16"
        self.record = _new_record(recipe, training, held_out["validation"], start)
        self.record |= {"device": network.device.type, "precision": "bfloat16" if self.half else "float32"}
        self.stream = BatchStream(network, training, recipe)
        self.checks = {name: fixed_batches(network, part, recipe.batch_size) for name, part in held_out.items() if part}
        self.last_step = min(recipe.steps or math.inf, (recipe.epochs or math.inf) * self.stream.steps_per_epoch)
        self.best: dict[str, np.ndarray] = {}
        norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm1d)]
        self.fresh_norms = [(norm, norm.momentum) for norm in norms if norm.momentum and start is None]

    @property
    def progress(self) -> float:
        """The share of the run that is done, by steps or by time."""
        return max(
            self.record["steps"] / self.last_step, self.record["seconds"] / 60 / (self.recipe.minutes or math.inf)
        )

    def train(self, save: Callable[[Model], None] | None) -> None:
        record = self.record
        losses: list[torch.Tensor] = []
        began = time.perf_counter() - record["seconds"]
        saved = reported = record["seconds"]
        with closing(self.stream.ahead(record["steps"])) as batches:
            while self.progress < 1:
                asked = time.perf_counter()
                batch = next(batches)
                if losses or record["history"]:
                    record["waited_seconds"] += time.perf_counter() - asked
                losses.append(self._step(batch))
                record["steps"] += 1
                record["seconds"] = time.perf_counter() - began
                if record["steps"] % self.stream.steps_per_epoch == 0 or self.progress >= 1:
                    self._end_epoch(torch.stack(losses).nanmean().item())
                    losses = []
                if record["seconds"] - reported > REPORT_SECONDS or self.progress >= 1:
                    reported = record["seconds"]
                    self._report(losses)
                if save and record["seconds"] - saved >= CHECKPOINT_SECONDS and self.progress < 1:
                    saved = record["seconds"]
                    save(self._checkpoint())

    def _learning_rate(self) -> float:
        match self.recipe.schedule:
            case "cosine":
                warm_up = min(1, 0.1 + self.progress / 0.05)
                return self.rate * warm_up * (1 + math.cos(math.pi * min(self.progress, 1))) / 2
            case "decay":
                return self.rate * 0.7 ** (self.record["steps"] * self.recipe.batch_size // 200_000)
            case "plateau":
                return self.rate * 0.5 ** _plateaus(self.record["history"])
        return self.rate

    def _logits_and_loss(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(self.network.device.type, torch.bfloat16, enabled=self.half):
            return self.network.logits_and_loss(batch, self.weights)

    def _step(self, batch: Batch | None) -> torch.Tensor:
        if batch is None:
            return self.weights.new_tensor(math.nan)
        network = self.network if self.network.training else self.network.train()
        network.advance(self.progress)
        _seed_dropout(network.device, self.recipe.seed << 32 | self.record["steps"])
        self.optimiser.param_groups[0]["lr"] = self._learning_rate()
        self.optimiser.zero_grad()
        for norm, momentum in self.fresh_norms:
            # Running statistics start as a plain mean. Their initial values would otherwise spoil a short run.
            norm.momentum = max(momentum, 1 / (self.record["steps"] + 1))
        _, loss = self._logits_and_loss(batch)
        loss.backward()
        if self.recipe.clip_gradient:
            torch.nn.utils.clip_grad_norm_(network.parameters(), self.recipe.clip_gradient)
        self.optimiser.step()
        return loss.detach()

    @torch.no_grad()
    def _end_epoch(self, loss: float) -> None:
        record = self.record
        if not next(self.network.parameters()).isfinite().all():
            raise InputError(f"training diverged by step {record['steps']}. Lower learning_rate")
        epoch = record["steps"] / self.stream.steps_per_epoch
        row = {"epoch": epoch, "seconds": record["seconds"], "rate": self._learning_rate(), "loss": loss}
        for name, batches in self.checks.items():
            self.network.eval()
            losses, confusion = [], np.zeros((len(self.classes),) * 2, np.int64)
            for batch in batches:
                logits, batch_loss = self._logits_and_loss(self.network.to_device(batch))
                losses.append(batch_loss)
                confusion += confusion_matrix(batch.labels.numpy(), logits.argmax(1).cpu().numpy(), len(self.classes))
            row |= {f"{name}_loss": torch.stack(losses).nanmean().item(), f"{name}_iou": scores(confusion)["mean_iou"]}
        row = {name: float(f"{value:.5g}") for name, value in row.items() if math.isfinite(value)}
        earlier = max((old.get("validation_iou", -1) for old in record["history"]), default=-1)
        if self.recipe.keep == "best" and row.get("validation_iou", -1) > earlier:
            self.best, record["kept_epoch"] = self.network.weights(), row["epoch"]
        record["history"].append(row)

    def _report(self, losses: list[torch.Tensor]) -> None:
        row = dict(self.record["history"][-1]) if self.record["history"] else {}
        if losses:
            row["loss"] = torch.stack(losses).nanmean().item()
        names = {"loss": "loss", "validation_loss": "validation loss", "validation_iou": "validation mean IoU"}
        figures = ", ".join(f"{text} {row[name]:.3f}" for name, text in names.items() if name in row)
        done, epoch = min(self.progress, 1), self.record["steps"] / self.stream.steps_per_epoch
        left = self.record["seconds"] * (1 / done - 1) / 60
        log.info("%3.0f%%  epoch %.1f: %s; %.1f min left", 100 * done, epoch, figures, left)

    def model(self) -> Model:
        options = self.network.options.model_dump(mode="json")
        record = self.record | {"history": list(self.record["history"])}
        return Model(self.recipe.architecture, options, self.classes, self.best or self.network.weights(), record)

    def _checkpoint(self) -> Model:
        weights = {f"network/{name}": array for name, array in self.network.weights().items()}
        weights |= {f"best/{name}": array for name, array in self.best.items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            weights |= {f"optimiser/{index}/{name}": tensor.cpu().numpy().copy() for name, tensor in state.items()}
        return replace(self.model(), weights=weights)

    def restore(self, checkpoint: Model) -> None:
        """Go on from a checkpoint of the same run. Its length may have been changed."""
        length = dict.fromkeys(("epochs", "steps", "minutes"))
        for key in ("recipe", "started_from", "data"):
            old, new = checkpoint.record.get(key), self.record[key]
            if (old and old | length) != new | length if key == "recipe" else old != new:
                raise CheckpointError(f"the checkpoint is from a run with another {_WORDS[key]}")

        def part(prefix: str) -> dict[str, np.ndarray]:
            found = checkpoint.weights.items()
            return {name.removeprefix(prefix): array for name, array in found if name.startswith(prefix)}

        self.network.load_weights(part("network/"))
        state: dict[int, dict[str, torch.Tensor]] = {}
        for name, array in part("optimiser/").items():
            index, key = name.split("/")
            state.setdefault(int(index), {})[key] = torch.tensor(array)
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        self.best = part("best/")
        self.record = checkpoint.record | {"recipe": self.record["recipe"], "history": [*checkpoint.record["history"]]}
        log.info("Resuming from step %d.", self.record["steps"])


_WORDS = {"data": "dataset", "started_from": "starting model", "recipe": "recipe"}


def _seed_dropout(device: torch.device, seed: int) -> None:
    seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    (torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator).manual_seed(
        seed
    )


def _plateaus(history: Sequence[Mapping[str, float]], patience: int = 5) -> int:
    """How often the loss, on validation plants if there are any, failed to improve for more than `patience` epochs."""
    best, waited, count = math.inf, 0, 0
    for row in history:
        loss = row.get("validation_loss", row.get("loss", math.inf))
        best, waited = min(best, loss), 0 if loss < best else waited + 1
        if waited > patience:
            waited, count = 0, count + 1
    return count


def _new_record(recipe: Recipe, training: Dataset, validation: Dataset | None, start: Model | None) -> dict[str, Any]:
    """`seen` has a fingerprint of each cloud that shaped the model, so that `evaluate` can keep them out."""
    used, earlier = [*training, *(validation or ())], start.record if start else {}
    sizes = list(earlier.get("sizes", ()))
    for example in training:
        with naming(example.name):
            sizes.append(plant_size(example.cloud.xyz))
    return {
        "recipe": recipe.model_dump(mode="json"),
        "started_from": start and {key: earlier.get(key) for key in ("recipe", "steps", "seconds")},
        "data": {
            "training_plants": training.plants,
            "validation_plants": validation.plants if validation else [],
            "points": dict(zip(training.classes, training.class_counts().tolist(), strict=True)),
            "seen": sorted({example.fingerprint for example in used} | set(earlier.get("data", {}).get("seen", ()))),
        },
        "sizes": [min(sizes), max(sizes)],
        "steps": 0,
        "seconds": 0.0,
        "waited_seconds": 0.0,
        "history": [],
    }
