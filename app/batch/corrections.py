"""Correcting a result. The corrections stay with it, and its traits, its page and the batch's tables follow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from phytoscan.app.batch.plan import Planner
from phytoscan.app.batch.results import Result, read_result
from phytoscan.app.batch.runner import Runner, open_runner
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike


def correct(
    folder: PathLike,
    label: np.ndarray | None = None,
    instance: np.ndarray | None = None,
    blade: np.ndarray | None = None,
    soil: float | Literal["keep"] | None = "keep",
    not_edited: Sequence[str] = (),
) -> Result:
    """Save corrections to the result in `plants/KEY`, measure it again, and rewrite its page and the batch's tables.

        correct("results/plants/pot_7-1a2b3c4d", instance=ranks, soil=62.0)

    `label`, `instance` and `blade` are (N,) in the order of the result's `cloud.ply`; None leaves one as it is. `soil`
    is this plant's soil as a z in mm, or None to go back to the run's. To undo an edit, give the arrays as they were
    and name them in `not_edited`.
    """
    with _runner_of(folder) as (runner, key):
        return runner.correct(key, label, instance, blade, soil, not_edited)


def drop_corrections(folder: PathLike) -> Result:
    """Undo every correction of the result in `plants/KEY`, by labelling its cloud as it first was."""
    with _runner_of(folder) as (runner, key):
        return runner.drop_corrections(key)


@contextmanager
def _runner_of(folder: PathLike) -> Iterator[tuple[Runner, str]]:
    place = Path(folder).resolve()
    if read_result(place) is None or place.parent.name != "plants":
        raise InputError(f"{folder}: not the folder of a result, such as results/plants/KEY")
    with open_runner(Planner(place.parent.parent), jobs=1) as runner:
        yield runner, place.name
