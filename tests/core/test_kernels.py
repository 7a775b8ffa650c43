"""Kernels' caches, tried on a small package of kernels in processes of their own."""

import os
import subprocess
import sys

import pytest

FILES = {
    "sizes.py": "STEP = 1",
    "inner.py": "from phytoscan.core.numba_internals import inlined\n@inlined\ndef twice(x):\n    return 2 * x",
    "middle.py": "from phytoscan.core.numba_internals import inlined\nfrom phytoscan.trial.inner import twice\n"
    "@inlined\ndef step(x):\n    return twice(x)",
    "outer.py": "from phytoscan.core.numba_internals import allocation_free, leading_zeros, trailing_zeros\n"
    "from phytoscan.trial.middle import step\nfrom phytoscan.trial.sizes import STEP\n"
    "@allocation_free\ndef total(x):\n    return step(x) + STEP + 100 * trailing_zeros(x) + 1000 * leading_zeros(x)",
}
SCRIPT = """
import sys, types, numba
numba.__version__ = sys.argv[2] or numba.__version__
import phytoscan.core
sys.modules["phytoscan.trial"] = package = types.ModuleType("phytoscan.trial")
package.__path__ = [sys.argv[1]]
from phytoscan.trial.outer import total
print(total(8), len(total.stats.cache_hits))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the kernel's value, and whether it came from the cache."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def run(release="", **variables):
        environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
        command = [sys.executable, "-B", "-c", SCRIPT, tmp_path, release]
        return tuple(map(int, subprocess.check_output(command, env=environment).split()))

    return run


def test_a_kernel_is_compiled_again_only_when_something_in_it_changes(tmp_path, run):
    assert [run(), run()] == [(60_317, 0), (60_317, 1)]
    (tmp_path / "inner.py").write_text(FILES["inner.py"].replace("2 *", "3 *"))
    assert run() == (60_325, 0)
    (tmp_path / "sizes.py").write_text("STEP = 2")
    assert run() == (60_326, 0)


def test_a_kernel_that_allocates_runs_from_its_cache_without_the_compiler(tmp_path, run):
    (tmp_path / "outer.py").write_text(
        "import numpy as np\nfrom phytoscan.core.jit import kernel\n@kernel\ndef total(x):\n"
        "    seen = {x, 2 * x}\n    return int(np.dot(np.ones(x), np.full(x, 2.0))) + len(seen)"
    )
    assert [run(), run()] == [(18, 0), (18, 1)]


def test_an_untested_numba_gives_the_same_result(run):
    assert run("0.999.0") == (60_317, 0)


def test_kernels_run_uncached_where_nothing_can_be_written(tmp_path, run):
    # A file where a folder is needed stops even the administrator, whom permissions do not.
    (tmp_path / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "__pycache__"))
    assert run(**nowhere) == (60_317, 0)
