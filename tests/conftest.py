import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from phytoscan.app.cli import main

# Tests run side by side, and a PyTorch thread that spins while it waits takes the core from the one it waits for.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """`real_data("bunny-scans")` is that folder of real data. The test skips where it is absent."""

    def find(name):
        root = os.environ.get("PHYTOSCAN_DATA")
        if not root or not (Path(root) / name).exists():
            pytest.skip(f"needs the real data set {name}: set PHYTOSCAN_DATA to the folder that holds it")
        return Path(root).absolute() / name

    return find


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capfd):
    """`cli("convert", a, b)` runs a command in this process. A traceback fails the test."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capfd.readouterr())

    yield run
    # The command line's handler writes to this test's captured stream.
    logger = logging.getLogger("phytoscan")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)
