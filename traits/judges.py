"""Small networks that weigh named clues: which way is up, a plant's form and stem, and how far a value may be off.

They are fitted to simulated plants by `python -m benchmarks.accuracy.fit_traits`, which writes them to `data/`.
"""

from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from phytoscan.core.formats.files import read_json

# Each clue's value for each of K cases, or one value for them all.
Clues = dict[str, Any]


class Judge(NamedTuple):
    """One hidden layer over the C `clues`, which are held between `least` and `most` (C,), the range it was fitted on.

    `hidden` (C + 1, H) and `output` (H + 1, O) each end with a row of biases.
    """

    clues: tuple[str, ...]
    least: np.ndarray
    most: np.ndarray
    hidden: np.ndarray
    output: np.ndarray

    def inputs(self, clues: Clues) -> np.ndarray:
        """(K, C) the clues, each scaled to lie between -1 and 1."""
        table = np.column_stack(np.broadcast_arrays(*(clues[name] for name in self.clues))).astype(float)
        return np.clip(2 * (np.nan_to_num(table) - self.least) / np.maximum(self.most - self.least, 1e-9) - 1, -1, 1)

    def __call__(self, clues: Clues) -> np.ndarray:
        """(K, O) outputs."""
        return np.tanh(self.inputs(clues) @ self.hidden[:-1] + self.hidden[-1]) @ self.output[:-1] + self.output[-1]


# The judges that have been read, by name. While they are being fitted, new ones stand here.
JUDGES: dict[str, Judge] = {}


def judge_named(name: str) -> Judge:
    if name not in JUDGES:
        stored = read_json(str(files("phytoscan.traits") / "data" / f"{name}.json"))
        JUDGES[name] = Judge(tuple(stored["clues"]), *(np.array(stored[field]) for field in Judge._fields[1:]))
    return JUDGES[name]


def log_ratio(a: Any, b: Any) -> np.ndarray:
    """The logarithm of `a` over `b`, which is finite where either is 0."""
    return np.log(np.clip((np.asarray(a, float) + 1e-9) / (np.asarray(b, float) + 1e-9), 1e-3, 1e3))


def chances(outputs: np.ndarray) -> np.ndarray:
    """(K, O) shares that add up to 1, from a judge's outputs for O alternatives."""
    weights = np.exp(outputs - outputs.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
