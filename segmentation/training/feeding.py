"""Making batches ahead of the network: on threads beside a CPU, and in processes beside a GPU."""

import mmap
import multiprocessing
import sys
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

from phytoscan.core.threads import limit_threads, thread_count
from phytoscan.segmentation.networks.base import Batch
from phytoscan.segmentation.networks.nests import map_nest

SLOT_BYTES = 2**30  # Room for one batch. Only the part that is written to takes memory.
ALIGNMENT = 256  # Bytes, as CUDA aligns its own allocations.
MOST_MAKERS = 14  # Processes. That many keep an H100 busy.

Maker = Callable[[int], Batch | None]


def batches_ahead(make: Maker, first: int, device: torch.device) -> Generator[Batch | None, None, None]:
    """`make(step)` for each step from `first` on, on the `device`. Close it when done."""
    if device.type == "cuda" and sys.platform == "linux" and thread_count() > 3:
        return from_processes(make, first, device, min(thread_count() - 2, MOST_MAKERS))
    return _from_threads(make, first, device, 1 + thread_count() // 8)


def _in_order(pool: Executor, work: Callable[[int], Any], first: int, depth: int) -> Generator[Any, None, None]:
    waiting: deque[Future[Any]] = deque()
    try:
        for step in count(first):
            waiting.append(pool.submit(work, step))
            if len(waiting) > depth:
                yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _from_threads(make: Maker, first: int, device: torch.device, threads: int) -> Generator[Batch | None, None, None]:
    pool = ThreadPoolExecutor(threads, thread_name_prefix="phytoscan-pool-batches")
    for batch in _in_order(pool, make, first, threads):
        yield map_nest(torch.Tensor, lambda tensor: tensor.to(device), batch)


@dataclass(frozen=True)
class _Stored:
    """Where in its slot a tensor's bytes lie."""

    start: int
    stop: int
    dtype: torch.dtype
    shape: tuple[int, ...]


# What a forked maker inherits: the function, and the slots that it shares with the trainer.
_inherited: list[tuple[Maker, list[np.ndarray]]] = []


def from_processes(make: Maker, first: int, device: torch.device, makers: int) -> Generator[Batch | None, None, None]:
    """Threads would keep the interpreter from feeding the GPU. Forked processes share the dataset, with no copy."""
    depth = 2 * makers
    slots = [np.frombuffer(mmap.mmap(-1, SLOT_BYTES), np.uint8) for _ in range(depth + 1)]
    pool = ProcessPoolExecutor(makers, multiprocessing.get_context("fork"), _start_maker, (make, slots))
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None
    for slot, used, layout in _in_order(pool, _make_in_slot, first, depth):
        # On a stream of its own, the copy does not wait for the last step to end.
        with torch.cuda.stream(stream):
            block = torch.from_numpy(slots[slot][:used]).to(device, copy=True)
        if stream:
            block.record_stream(torch.cuda.current_stream(device))
        yield _unpack(block, layout)


def _unpack(block: torch.Tensor, layout: Any) -> Any:
    return map_nest(_Stored, lambda at: block[at.start : at.stop].view(at.dtype).view(at.shape), layout)


def _start_maker(make: Maker, slots: list[np.ndarray]) -> None:
    limit_threads(1)
    _inherited.append((make, slots))


def _make_in_slot(step: int) -> tuple[int, int, Any]:
    """The slot, how many of its bytes are used, and the batch with a `_Stored` in place of each tensor."""
    make, slots = _inherited[0]
    slot, used = step % len(slots), 0

    def store(tensor: torch.Tensor) -> _Stored:
        nonlocal used
        data = np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)
        if used + len(data) > SLOT_BYTES:
            raise MemoryError
        at = _Stored(used, used + len(data), tensor.dtype, tuple(tensor.shape))
        slots[slot][at.start : at.stop] = data
        used = -(-at.stop // ALIGNMENT) * ALIGNMENT
        return at

    layout = map_nest(torch.Tensor, store, make(step))
    return slot, used, layout
