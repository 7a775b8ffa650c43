"""The one thread pool. Kernels release the GIL and run on it.

Numba's own threading layers are not used: workqueue aborts when two threads call it, OpenMP does not survive a fork,
and TBB clashes with the copy inside Open3D.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from types import ModuleType
from typing import Any, TypeVar

from phytoscan.core.errors import InputError, import_extra

Item = TypeVar("Item")
Result = TypeVar("Result")

_VARIABLE = "PHYTOSCAN_THREADS"
_PREFIX = "phytoscan-pool"


def thread_count() -> int:
    """Threads to use: `PHYTOSCAN_THREADS` if set, else the cores that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        return max(1, int(os.environ.get(_VARIABLE) or cores))
    except ValueError:
        raise InputError(f"{_VARIABLE} must be a whole number, not {os.environ[_VARIABLE]!r}") from None


def import_torch() -> ModuleType:
    """PyTorch, held to `PHYTOSCAN_THREADS` if that is set. Where it is missing, the error says how to install it."""
    torch = import_extra("torch", "train")
    if os.environ.get(_VARIABLE):
        torch.set_num_threads(thread_count())
    return torch


def limit_threads(count: int) -> None:
    """Hold phytoscan, OpenCV and PyTorch to `count` threads, here and in child processes."""
    for variable in (_VARIABLE, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ[variable] = str(count)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix=_PREFIX)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`[function(item) for item in items]` on all threads. A nested call runs in its caller's thread."""
    todo = list(items)
    threads = thread_count()
    if threads == 1 or len(todo) < 2 or threading.current_thread().name.startswith(_PREFIX):
        return [function(item) for item in todo]
    futures = [_pool(threads, os.getpid()).submit(function, item) for item in todo]
    try:
        return [future.result() for future in futures]
    except BaseException:
        # The caller may be about to delete what the remaining tasks write to.
        wait([future for future in futures if not future.cancel()])
        raise


def parallel_ranges(function: Callable[..., Result], count: int, *arguments: Any, grain: int = 1) -> list[Result]:
    """Call `function(start, stop, *arguments)` on pieces of `range(count)` of at least `grain` items, in parallel."""
    pieces = max(1, min(4 * thread_count(), count // grain))
    edges = [count * piece // pieces for piece in range(pieces + 1)]
    return parallel_map(lambda span: function(*span, *arguments), pairwise(edges))
