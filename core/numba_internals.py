"""Fast kernels that allocate nothing, and processor instructions. Every use of Numba's private interface is here.

The private parts are used only with the releases of Numba that they were tested with. Any other gives the same results
through the public interface, more slowly: `python -m benchmarks kernels` measures by how much.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from phytoscan.core.kernel_cache import cached_njit

TESTED_RELEASES = ("0.68",)
_IS_TESTED = ".".join(numba.__version__.split(".")[:2]) in TESTED_RELEASES and not numba.config.DISABLE_JIT

# Counting references to arrays would cost these kernels more than their arithmetic does.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract"}} | ({"_nrt": False} if _IS_TESTED else {})
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True} if _IS_TESTED else {}


def allocation_free(function: Callable[..., Any]) -> Any:
    """A kernel that makes no arrays, and calls only others of its kind and `inlined` steps."""
    return quick_to_load(cached_njit(function, **_OPTIONS))


def quick_to_load(compiled: Any) -> Any:
    """The kernel, set to come from its cache without Numba's compiler, which takes longer to load than most jobs."""
    if _IS_TESTED and compiled.stats.cache_path:
        _load_without_compiler(compiled._cache)
    return compiled


def _load_without_compiler(cache: Any) -> None:
    from numba.core.runtime import rtsys

    def load_overload(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    cache.load_overload = load_overload


def inlined(function: Callable[..., Any]) -> Any:
    """A step of an `allocation_free` kernel. Do not call it from Python."""
    return cached_njit(function, cache=False, forceinline=True, **_NO_WRAPPERS, **_OPTIONS)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading an element of a flat array. Any index is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        options = [ir.IntType(32)(value) for value in (0, 3, 1)]  # For reading, into every cache, as data.
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(option.type for option in options)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", fnty=kind), [address, *options])

    return numba.void(array, index), build


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    """The zero bits below an integer's lowest one. Zero gives the integer's width."""
    return word(word), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


@intrinsic
def leading_zeros(typing: Any, word: Any) -> Any:
    """The zero bits above an integer's highest one. Zero gives the integer's width."""
    return word(word), lambda context, builder, signature, arguments: builder.ctlz(arguments[0], ir.IntType(1)(0))
