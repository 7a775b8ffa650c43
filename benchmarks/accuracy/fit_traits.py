"""Fit the judges of `phytoscan.traits` to simulated plants: `python -m benchmarks.accuracy.fit_traits [PART...]`.

`doubts` is due whenever the `plant` model or a way of measuring changes. The others learn from other plants, so
that the doubts are those of plants that no judge saw.
"""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.scenes.trait_plants import KINDS, MIX, Subject, is_gross, true_values
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import STEMWORK
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rotation_about, transform_points
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.geometry.curves import Centreline
from phytoscan.traits.judges import JUDGES, Clues, Judge, chances
from phytoscan.traits.plausibility import axis_clues
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.doubts import FLAG_CHANCE, error, gross_chances, on_scale, value_clues
from phytoscan.traits.shoots.habits import HABITS, form_clues
from phytoscan.traits.shoots.measure import fit_sheets, shoot_values
from phytoscan.traits.shoots.organs import MIN_POINTS, find_organs
from phytoscan.traits.shoots.tissue import commonest

STEM_SEED, DOUBT_SEED = 7100, 7200
FORM_PLANTS, STEM_PLANTS, DOUBT_PLANTS = (304, 18), (600, 76), (152, 144)  # Scanned, and carved in the booth.
COVERAGE = 0.9
FOLDS = 4
# A wrong rank is a fault of a whole plant, of which there are few, so its judge gets few clues.
RANK_CLUES = (
    "miscount", "left_out", "odd_turns", "odd_internodes", "swap", "lower_swap", "rank", "pair", "buried", "foot_clear",
    "stem_in_radii", "fineness", "is_predicted", "is_carved", "has_leaflets", "has_petioles",
)  # fmt: skip

# From a judge's outputs (K, O) to the loss, and its gradient (K, O).
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def fit_judge(
    clues: Clues,
    outputs: int,
    loss: Loss,
    hidden: int,
    decay: float,
    steps: int = 300,
    cases: np.ndarray | slice = slice(None),
) -> Judge:
    """`loss` is that of the `cases` alone. `decay` holds the weights back."""
    least, most = np.quantile(np.nan_to_num(np.column_stack(list(clues.values()))), [0.001, 0.999], axis=0)
    judge = Judge(tuple(clues), least, most, np.empty(0), np.empty(0))
    inputs = judge.inputs(clues)[cases]
    middle = inputs.mean(axis=0)
    inputs = np.column_stack([inputs - middle, np.ones(len(inputs))]).astype(np.float32)
    split = inputs.shape[1] * hidden

    def layers(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return weights[:split].reshape(-1, hidden), weights[split:].reshape(-1, outputs)

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        first, second = layers(weights.astype(np.float32))
        units = np.tanh(inputs @ first)
        value, slope = loss(units @ second[:-1] + second[-1])
        slope = slope.astype(np.float32)
        gradients = inputs.T @ (slope @ second[:-1].T * (1 - units**2)), units.T @ slope, slope.sum(axis=0)
        return value + decay * weights @ weights / 2, np.concatenate(gradients, axis=None) + decay * weights

    start = np.random.default_rng(0).normal(0, 0.15, split + (hidden + 1) * outputs)
    first, second = layers(minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": steps}).x)
    first[-1] -= middle @ first[:-1]
    return judge._replace(hidden=first, output=second)


def choice_loss(answers: np.ndarray) -> Loss:
    """Cross-entropy. The outputs are shared out among the `answers`, and each names the right one of its own."""

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        odds, right = chances(outputs.reshape(len(answers), -1)), (np.arange(len(answers)), answers)
        value = -np.log(odds[right] + 1e-12).mean()
        odds[right] -= 1
        return value, odds.reshape(outputs.shape) / len(answers)

    return loss


def stacked(cases: Sequence[Clues], picks: Sequence[np.ndarray] | None = None) -> dict[str, np.ndarray]:
    """The clues of many plants as one table, or only the cases in each plant's mask in `picks`."""
    tables = [np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, clues.values()))) for clues in cases]
    tables = tables if picks is None else [table[pick] for table, pick in zip(tables, picks, strict=True)]
    return dict(zip(cases[0], np.vstack(tables).astype(float).T, strict=True))


def _clouds(seed: int, counts: tuple[int, int], model: str | None, cache: Path | None) -> Iterator[tuple[Cloud, Cloud]]:
    """True clouds, and the same as they are given: labelled by the model, or truly, and now and then with no blades."""
    for in_booth, count in enumerate(counts):
        for index in range(count):
            habits = KINDS if in_booth else MIX
            subject = Subject(habits[index % len(habits)], seed, index, bool(in_booth), index % 7 == 6, cache)
            true, luck = subject.true_cloud(), np.random.default_rng([seed, index, 1]).random(3)
            given = subject.labelled(true, model) if model and luck[0] < (0.9 if in_booth else 0.45) else true
            if luck[1] < 0.1:
                given = replace(given, scalars={}, blade=None if luck[2] < 0.7 else given.blade)
            if np.count_nonzero(given.label == STEMWORK) >= MIN_POINTS:
                yield true, replace(given, instance=None)


def _is_stem(found: Analysis, true: Cloud) -> np.ndarray:
    """(K,) for each ring."""
    tissue, path = found.tissue, np.array(true.meta["truth"]["stem"])
    stem = Centreline(transform_points(tissue.own_from_world, path[:, :3]), path[:, 3], np.zeros(len(path), bool))
    along, distance = stem.locate(tissue.stemwork)
    is_near = distance < 1.5 * stem.radius_at(along) + 2 * tissue.cell
    return found.parts.ring_means(is_near & (tissue.commonest(true.instance)[: tissue.stem_count] <= 0)) > 0.35


def _posed(true: Cloud, given: Cloud, rng: np.random.Generator) -> tuple[Cloud, Cloud]:
    """Poses that the simulator does not grow: the whole plant tilted, its tip bent over, or its top leaves gone."""
    truth, luck = true.meta["truth"], rng.random()
    if luck > 0.4 or "voxel" in true.meta:
        return true, given
    stem, leaves = np.array(truth["stem"]), [np.array(leaf) for leaf in truth["leaves"]]
    line = Centreline(stem[:, :3], stem[:, 3], np.zeros(len(stem), bool))
    if luck < 0.07:
        kept = true.instance <= max(2, len(leaves) - rng.integers(1, 4))
        return true.select(kept), given.select(kept)
    start, angle = (rng.uniform(0.4, 0.8), rng.uniform(30, 150)) if luck < 0.17 else (-1e-6, rng.uniform(10, 48))
    share = np.clip((line.along / line.length - start) / (1 - start if start > 0 else 1e-6), 0, 1)
    axis = [*rng.normal(size=2), 0]
    turns = np.array([rotation_about(axis, angle * one) for one in share])
    path = stem[0, :3] + np.cumsum(
        np.einsum("nij,nj->ni", turns, np.diff(line.points, axis=0, prepend=line.points[:1])), 0
    )

    def moved(points: np.ndarray, at: np.ndarray) -> np.ndarray:
        return path[at] + np.einsum("...ij,...j->...i", turns[at], points - line.points[at])

    search = search_tree(line.points)
    nodes = search.query([leaf[0] for leaf in leaves])[1]
    xyz = moved(true.xyz, np.where(true.instance > 0, nodes[true.instance - 1], search.query(true.xyz)[1]))
    truth = truth | {"stem": np.column_stack([path, stem[:, 3]]), "leaves": list(map(moved, leaves, nodes))}
    return replace(true, xyz=xyz, meta={"truth": truth}), replace(given, xyz=xyz)


def fit_up(clouds: Iterable[tuple[Cloud, Cloud]]) -> None:
    """From plants that lean by up to 45 degrees, with and without their pots and their labels."""
    rng, cases = np.random.default_rng(0), []
    for true, given in clouds:
        for has_labels in (True, rng.random() < 0.4):
            tilt = rotation_about([*rng.normal(size=2), 0], rng.exponential(14) % 45).astype(np.float32)
            own = true.label >= (STEMWORK if rng.random() < 0.4 else 0)
            if clues := axis_clues(true.xyz[own] @ tilt.T, given.label[own] if has_labels else None):
                cases.append(clues)
    JUDGES["up"] = fit_judge(stacked(cases), 1, choice_loss(np.zeros(len(cases), int)), 12, 2e-3)


def _analyses(clouds: Iterable[tuple[Cloud, Cloud]], rng: np.random.Generator) -> Iterator[tuple[Cloud, Analysis]]:
    for true, given in (_posed(*pair, rng) for pair in clouds):
        yield true, Analysis(given, true.meta["truth"]["form"], given.meta.get("soil"))


def fit_forms(clouds: Iterable[tuple[Cloud, Cloud]]) -> None:
    cases = [(form_clues(found.tree), found.form) for _, found in _analyses(clouds, np.random.default_rng(0))]
    answers = np.array([list(HABITS).index(form) for _, form in cases])
    JUDGES["form"] = fit_judge(stacked([clues for clues, _ in cases]), len(HABITS), choice_loss(answers), 10, 1e-3)


def fit_stems(clouds: Iterable[tuple[Cloud, Cloud]]) -> None:
    rng, rings, answers, picks = np.random.default_rng(0), [], [], []
    for true, found in _analyses(clouds, rng):
        if found.form == "broadleaf":
            tree, is_stem = found.tree, _is_stem(found, true)
            # The rings that matter are those of the stem, and the first few of each branch.
            weight = np.where(tree.from_root(tree.of_rings(~is_stem)) < 12, 1, 0.15) * np.isfinite(tree.cost)
            picks.append(rng.random(len(is_stem)) < weight[: len(is_stem)] * min(1, 130 / weight.sum()))
            rings.append(found.ring_clues)
            answers.append(is_stem[picks[-1]])
    JUDGES["stem"] = fit_judge(stacked(rings, picks), 2, choice_loss(np.concatenate(answers).astype(int)), 32, 1e-4)


class _Errors(NamedTuple):
    """A plant's values: their `clues`, and `errors` on the judge's scale or NaN.

    The masks say which are `gross`, which belong to a leaf that `is_shifted` in rank, and which are `counted`.
    """

    clues: Clues
    errors: np.ndarray
    gross: np.ndarray
    is_shifted: np.ndarray
    counted: np.ndarray


def _errors(true: Cloud, given: Cloud) -> _Errors:
    truth, soil = true_values(true), given.meta.get("soil")
    organs, found, order = find_organs(given, true.meta["truth"]["form"], soil)
    sheets = fit_sheets(given, organs)
    values = shoot_values(given, organs, sheets, soil)
    pairs = [(one, truth.get((one.trait, None if one.leaf is None else one.leaf + 1))) for one in values]
    count = truth["leaf_count", None]
    is_shifted = commonest(organs.instance - 1, true.instance, len(organs.leaves)) != np.arange(len(organs.leaves)) + 1
    # An internode that the plant does not have is between two leaves at one node, and so has no length.
    pairs = [(one, 0.0 if other is None and one.leaf < count else other) for one, other in pairs]
    return _Errors(
        value_clues(values, organs, found, order, sheets),
        np.array([np.nan if other is None else on_scale(error(one.trait, one.value, other)) for one, other in pairs]),
        np.array([is_gross(one.trait, one.value, other) for one, other in pairs]),
        np.array([one.leaf is not None and is_shifted[one.leaf] for one in values]),
        np.array([np.isfinite(one.value) and "clipped" not in one.flags for one in values]),
    )


def gather_errors(clouds: Iterable[tuple[Cloud, Cloud]]) -> list[_Errors]:
    plants = []
    for true, given in clouds:
        try:
            plants.append(_errors(true, given))
        except InputError:
            continue
    return plants


def _odds_loss(answers: np.ndarray, weights: np.ndarray) -> Loss:
    """Cross-entropy, for one output of log-odds."""
    share = weights / weights.sum()

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        odds = outputs[:, 0]
        return share @ (np.logaddexp(0, odds) - answers * odds), (share * (expit(odds) - answers))[:, None]

    return loss


def _doubt_loss(gross: np.ndarray, is_shifted: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Loss:
    """For the odds of a gross error at the right rank, and by a smoothed pinball loss for the interval's two ends."""
    levels, of_odds = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2, _odds_loss(gross, weights * ~is_shifted)
    known, errors = (weights / weights.sum() * np.isfinite(errors))[:, None], np.nan_to_num(errors)[:, None]

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        (value, slope), over = of_odds(outputs), errors - outputs[:, 1:]
        value += (known * (levels * over + 0.1 * np.logaddexp(0, -over / 0.1))).sum()
        return value, np.column_stack([slope, known * (expit(-over / 0.1) - levels)])

    return loss


def _committee(clues: Clues, fold: np.ndarray, fit: Callable[[np.ndarray], Judge]) -> tuple[Judge, np.ndarray]:
    """The mean of judges that each `fit` the cases outside one `fold` (K,), and what they say (K, O) of their own."""
    judges = [fit(fold != one) for one in range(FOLDS)]
    unseen = np.array([judge(clues) for judge in judges])[fold, np.arange(len(fold))]
    output = [*(judge.output[:-1] for judge in judges), np.sum([judge.output[-1] for judge in judges], axis=0)]
    hidden = np.hstack([judge.hidden for judge in judges])
    return judges[0]._replace(hidden=hidden, output=np.vstack(output) / FOLDS), unseen


def fit_doubts(plants: Sequence[_Errors]) -> None:
    clues = stacked([one.clues for one in plants], [one.counted for one in plants])
    errors, gross, is_shifted = (np.concatenate([one[field][one.counted] for one in plants]) for field in (1, 2, 3))
    plant = np.repeat(np.arange(len(plants)), [one.counted.sum() for one in plants])
    fold = np.random.default_rng(0).permutation(len(plants))[plant] % FOLDS
    weights = (1 + clues["is_carved"]) / np.bincount(plant)[plant] ** 0.5

    def fit_ranks(own: np.ndarray) -> Judge:
        own = own & (clues["is_leaf_angle"] > 0)
        loss = _odds_loss(is_shifted[own], weights[own])
        return fit_judge({name: clues[name] for name in RANK_CLUES}, 1, loss, 6, 6e-3, 100, own)

    def fit_values(own: np.ndarray) -> Judge:
        loss = _doubt_loss(gross[own], is_shifted[own], errors[own], weights[own])
        return fit_judge(clues, 3, loss, 16, 1.5e-3, 150, own)

    JUDGES["ranks"], unseen = _committee(clues, fold, fit_ranks)
    clues["shift"] = expit(unseen[:, 0]) * clues["of_leaf"]
    JUDGES["doubts"], unseen = _committee(clues, fold, fit_values)
    odds, below, above = unseen.T
    is_measure = np.isfinite(errors) & (clues["is_leaf_count"] + clues["is_blade_count"] == 0)
    widening = np.quantile(np.maximum(below - errors, errors - above)[is_measure], COVERAGE)
    JUDGES["doubts"].output[-1] += [0, -widening, widening]
    for name, own in (("carved", clues["is_carved"] > 0), ("scanned", clues["is_carved"] == 0)):
        print(f"Held out, {name}: {gross[own].mean():.1%} grossly wrong.")
        for chance in (FLAG_CHANCE / 4, FLAG_CHANCE / 2, FLAG_CHANCE):
            kept = own & (gross_chances(clues["shift"], odds) <= chance)
            print(f"  Under a chance of {chance}: {kept.sum() / own.sum():.1%}, and {gross[kept].mean():.1%} of those.")


def save_judges() -> None:
    for name, judge in JUDGES.items():
        arrays = {field: getattr(judge, field).round(4).tolist() for field in Judge._fields[1:]}
        text = json.dumps({"clues": judge.clues, **arrays}, separators=(",", ":"))
        Path(str(files("phytoscan.traits") / "data" / f"{name}.json")).write_text(text + "\n")


PARTS = {
    "up": (fit_up, STEM_SEED, STEM_PLANTS),
    "forms": (fit_forms, STEM_SEED, FORM_PLANTS),
    "stems": (fit_stems, STEM_SEED, STEM_PLANTS),
    "doubts": (lambda clouds: fit_doubts(gather_errors(clouds)), DOUBT_SEED, DOUBT_PLANTS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: doubts.")
    parser.add_argument("--model", default="plant", help="The model that labels the shoots.")
    parser.add_argument("--cache", type=Path, help="A folder in which simulated clouds are kept between runs.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {', '.join(unknown)}")
    for name, (fit, seed, counts) in PARTS.items():
        if name in (options.parts or ["doubts"]):
            # A model names the form itself, so that judge sees only true labels.
            fit(_clouds(seed, counts, None if name == "forms" else options.model, options.cache))
    save_judges()


if __name__ == "__main__":
    main()
