"""What keeps the source easy to find one's way in, and the wheel complete."""

import ast
import importlib
import tomllib
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
LAYERS = PROJECT["tool"]["importlinter"]["root_packages"]
FILES = [path for layer in LAYERS for path in (ROOT / layer.removeprefix("phytoscan.")).rglob("*.py")]
MODULES = {
    ".".join(["phytoscan", *path.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__"): path
    for path in FILES
}


@cache
def imports_of(module):
    """Every dotted name that a module imports, inside functions and for types too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def test_the_wheel_lists_every_folder_of_source():
    folders = {".".join(["phytoscan", *path.parent.relative_to(ROOT).parts]) for path in FILES}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == folders
    assert folders <= MODULES.keys(), "a folder lacks its __init__.py"


def test_no_folder_has_more_than_twenty_modules():
    folders = [path.parent for path in FILES if path.name != "__init__.py"]
    assert not {folder for folder in folders if folders.count(folder) > 20}


@pytest.mark.parametrize("layer", LAYERS)
def test_every_exported_name_exists_and_no_module_hides_it(layer):
    package = importlib.import_module(layer)
    # Importing a module sets its name on the package, where it would stand in place of the function.
    assert not [name for name in package.__all__ if f"{layer}.{name}" in MODULES]
    assert all(getattr(package, name) is not None for name in package.__all__)


def test_no_imports_run_in_a_circle():
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imports_of(module)} & MODULES.keys()
        for module in MODULES
    }
    TopologicalSorter(graph).prepare()  # Its error names a circle.


def test_the_private_parts_of_numba_and_pytorch_are_used_in_one_file():
    # Numba's manual describes these, although they lie under numba.core.
    documented = ("numba.core.cgutils", "numba.core.event")
    private = ("numba.core", "numba.cpython", "numba.np", "numba._", "torch._")
    users = {
        module
        for module in MODULES
        for name in imports_of(module)
        if name.startswith(private) and not name.startswith(documented)
    }
    assert users == {"phytoscan.core.numba_internals"}
