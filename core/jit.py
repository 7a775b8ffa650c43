"""How phytoscan compiles kernels: cached on disk, and without the GIL."""

from collections.abc import Callable
from typing import Any

from phytoscan.core.kernel_cache import cached_njit
from phytoscan.core.numba_internals import quick_to_load


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorator, bare or with `numba.njit` options. Thread the result with `threads.parallel_ranges`."""
    if function is None:
        return lambda function: kernel(function, **options)
    return quick_to_load(cached_njit(function, **options))
