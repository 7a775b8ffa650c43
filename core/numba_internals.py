"""Decorators for kernels that allocate nothing and call only each other."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from phytoscan.core import camera
from phytoscan.core.jit import kernel

# Counting references to arrays would cost these kernels more than their arithmetic does.
_OPTIONS = {"_nrt": False, "fastmath": {"contract"}}


@cache
def _helpers_checksum() -> int:
    """Of the files whose functions are compiled into other files' kernels. Numba watches only a kernel's own file."""
    root = Path(__file__).parents[1] / "reconstruction"
    files = [*root.rglob("lens_table.py"), *root.rglob("packed_masks.py"), *root.rglob("outlines.py"), Path(__file__)]
    return zlib.crc32(b"".join(path.read_bytes() for path in (*files, Path(camera.__file__))))


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _helpers_checksum()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load its whole compiler and SciPy, which takes longer than a reconstruction.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def allocation_free(function: Callable[..., Any]) -> Any:
    """A kernel that loads quickly from the cache."""
    compiled = kernel(function, cache=False, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        compiled._cache = _Cache(function)
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A step of an `allocation_free` kernel. It cannot be called from Python."""
    return kernel(function, cache=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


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
