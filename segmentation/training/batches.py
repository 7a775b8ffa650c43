"""The stream of training batches. Batch n depends only on the seed and on n, so a resumed run sees the same ones."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count

import numpy as np

from phytoscan.core.threads import thread_count
from phytoscan.segmentation.augment.augmenter import Augmenter
from phytoscan.segmentation.datasets.dataset import Dataset
from phytoscan.segmentation.networks.base import Architecture, Batch
from phytoscan.segmentation.training.recipes import Augmentation, Recipe


def _augmenter(network: Architecture, dataset: Dataset, settings: Augmentation, seed: int) -> Augmenter:
    sampling = getattr(network.options, "sampling", "random")
    return Augmenter(dataset, settings, network.sample_size(), sampling, network.prepare, seed)


def fixed_batches(network: Architecture, dataset: Dataset, size: int) -> list[Batch]:
    """Every cloud once, with no augmentation: the same whatever the recipe's seed."""
    augmenter, rng = _augmenter(network, dataset, Augmentation(), 0), np.random.default_rng(0)
    clouds = [augmenter.draw(index, rng) for index in range(len(dataset))]
    return [network.make_batch(clouds[start : start + size], rng, False) for start in range(0, len(clouds), size)]


class BatchStream:
    """An epoch shows each cloud `recipe.repeats` times in random order. Its last batch is filled from its first."""

    def __init__(self, network: Architecture, dataset: Dataset, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._augmenter = _augmenter(network, dataset, recipe.augment, recipe.seed)
        self._samples = len(dataset) * recipe.repeats
        self.steps_per_epoch = -(-self._samples // recipe.batch_size)

    def batch(self, step: int) -> Batch:
        epoch, place = divmod(step, self.steps_per_epoch)
        seed, size = self._recipe.seed, self._recipe.batch_size
        order = np.random.default_rng([seed, 1, epoch]).permutation(self._samples) % len(self._augmenter)
        rng = np.random.default_rng([seed, 2, step])
        indices = order.take(range(place * size, (place + 1) * size), mode="wrap")
        return self._network.make_batch([self._augmenter.draw(index, rng) for index in indices], rng, True)

    def ahead(self, first: int) -> Generator[Batch | None, None, None]:
        """Batches from step `first` on, made on other threads while the network works. Close it when done.

        They are on the network's device. One with no labelled point is None.
        """
        # A network on the CPU takes far longer over a batch than making one does; a GPU needs many makers.
        threads = thread_count()
        workers = min(threads, 12) if self._network.device.type == "cuda" else 1 + threads // 8
        pool = ThreadPoolExecutor(workers, thread_name_prefix="phytoscan-pool-batches")
        waiting: deque[Future[Batch | None]] = deque()
        try:
            for step in count(first):
                waiting.append(pool.submit(self._labelled_batch, step))
                if len(waiting) > workers:
                    yield self._network.to_device(waiting.popleft().result())
        finally:
            pool.shutdown(cancel_futures=True)

    def _labelled_batch(self, step: int) -> Batch | None:
        batch = self.batch(step)
        return batch if batch.labels.numpy().max() >= 0 else None
