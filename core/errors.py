"""Errors whose message is fit to show to a user as it stands."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class PhytoscanError(Exception):
    """Base of every error that phytoscan raises on purpose."""


class InputError(PhytoscanError, ValueError):
    """A file, an array or a setting cannot be used."""


class NotACloudError(InputError):
    """A file holds something other than points, such as notes or a table of traits. A damaged cloud is not this."""


class DeviceError(PhytoscanError):
    """A camera, projector or motor controller failed."""


class MissingDependencyError(PhytoscanError):
    """An optional package or a system library is not installed."""


def describe(error: BaseException) -> str:
    """One line for a user, from one of our errors or one of the system's."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return "out of memory" if isinstance(error, MemoryError) else str(error)


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put `source`, usually a path, in front of an `InputError` that does not name it yet."""
    try:
        yield
    except InputError as error:
        if str(source) in str(error):
            raise
        kind = NotACloudError if isinstance(error, NotACloudError) else InputError
        raise kind(f"{source}: {error}") from error


def install_advice(extra: str) -> str:
    """How to install one of the package's extras."""
    install = f'In the phytoscan folder, run: pip install ".[{extra}]"'
    if extra != "train" or sys.platform != "linux":
        return install
    # Only on Linux does PyPI's PyTorch bring CUDA with it.
    return (
        "Training and the papers' networks need PyTorch. For its CPU build, run: "
        "pip install torch --index-url https://download.pytorch.org/whl/cpu  "
        'Or, for an NVIDIA GPU (several GB), run in the phytoscan folder: pip install ".[train]"'
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that one of the package's extras provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingDependencyError(f"{module} cannot be imported ({error}). {install_advice(extra)}") from error


def import_open3d() -> ModuleType:
    """Import Open3D, which links to libraries that a bare Linux server lacks."""
    try:
        return importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        raise MissingDependencyError(
            f"Open3D cannot be imported ({error}). On Debian or Ubuntu, run: "
            "sudo apt install libusb-1.0-0 libegl1 libgl1 libgomp1"
        ) from error
