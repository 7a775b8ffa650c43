"""Keeping compiled kernels on disk until something in them changes, with a word to the user when they are compiled."""

import hashlib
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import event

log = logging.getLogger(__name__)


def cached_njit(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit`, cached and without the GIL."""
    options = {"cache": True, "nogil": True, "error_model": "numpy", **options}
    if options["cache"]:
        # Numba names a cache file after its function, and drops it only when the function's own file changes.
        function.__qualname__ += "_" + _digest(f"{options} {_dependencies(function.__globals__)}".encode())
    try:
        return numba.njit(**options)(function)
    except RuntimeError:  # No folder that Numba tries can be written to.
        _CompileNotice.text = (
            "Compiling kernels. To keep them for later runs, set NUMBA_CACHE_DIR to a writable folder."
        )
        return numba.njit(**{**options, "cache": False})(function)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _dependencies(names: dict[str, Any]) -> list[str]:
    """A mark for each thing in a module's namespace that Numba would compile into its kernels.

    Those are constants, and the kernels and modules of other files, which bring their own dependencies with them.
    """
    marks = []
    for name, value in names.items():
        if name.startswith("__"):
            continue
        if _is_constant(value):
            marks.append(f"{name}={value!r}")
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            marks.append(f"{name}={value.shape}{_digest(value.tobytes())}")
        elif (home := _home(value)).startswith("phytoscan.") and home != names["__name__"]:
            marks.append(_module_mark(home))
    return marks


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, int | float | np.number)


def _home(value: object) -> str:
    """The module that defines a kernel or an intrinsic, or a module's own name. Empty for anything else."""
    if isinstance(value, ModuleType):
        return value.__name__
    return str(getattr(value, "__module__", "")) if type(value).__module__.startswith("numba.") else ""


@cache
def _module_mark(name: str) -> str:
    module = sys.modules[name]
    source = Path(module.__file__).read_bytes() if module.__file__ else b""
    # A package holds whichever of its modules happen to be imported, so only its own file counts.
    return _digest(source + str([] if hasattr(module, "__path__") else _dependencies(vars(module))).encode())


class _CompileNotice(event.Listener):
    """Numba raises this event only when its cache misses."""

    told = False
    text = "Compiling kernels. This happens once; later runs load them from a cache."

    def on_start(self, event: Any) -> None:
        if not self.told and event.data["dispatcher"].py_func.__module__.startswith("phytoscan"):
            self.told = True
            log.info(self.text)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
