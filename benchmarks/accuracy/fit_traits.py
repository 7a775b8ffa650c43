"""Fit the judges of `phytoscan.traits` to simulated plants: `python -m benchmarks.accuracy.traits --refit`.

Two sets of plants are kept apart. The first teaches the organs, and the second the errors that those organs have on
plants that they never saw.
"""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from benchmarks.scenes.trait_plants import MIX, Subject, is_gross, true_values
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import STEMWORK
from phytoscan.core.errors import InputError
from phytoscan.core.geometry import rotation_about, transform_points
from phytoscan.core.spatial.sampling import search_tree
from phytoscan.traits.geometry.curves import Centreline, arc_lengths, points_at
from phytoscan.traits.judges import JUDGES, Clues, Judge, chances
from phytoscan.traits.plausibility import axis_clues
from phytoscan.traits.shoots.analysis import Analysis
from phytoscan.traits.shoots.courses import CHORD
from phytoscan.traits.shoots.doubts import error, on_scale, value_clues
from phytoscan.traits.shoots.habits import HABITS, form_clues
from phytoscan.traits.shoots.leaves import LEAF, PIECE, UNRANKED, Branch
from phytoscan.traits.shoots.measure import fit_sheets, shoot_values
from phytoscan.traits.shoots.organs import MIN_POINTS, find_organs

ORGAN_SEED, DOUBT_SEED = 7100, 7200
ORGAN_PLANTS, DOUBT_PLANTS = (600, 76), (228, 190)  # Scanned, and carved in the booth.
FLAG_CHANCE = 0.25  # A value is flagged if its chance of being grossly wrong is higher.
COVERAGE = 0.9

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


def choice_loss(answers: np.ndarray, weights: np.ndarray | None = None) -> Loss:
    """Cross-entropy. The outputs are shared out among the `answers`, and each names the right one of its own."""
    share = np.full(len(answers), 1 / len(answers)) if weights is None else weights / weights.sum()

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        odds, right = chances(outputs.reshape(len(answers), -1)), (np.arange(len(answers)), answers)
        value = -share @ np.log(odds[right] + 1e-12)
        odds[right] -= 1
        return value, (odds * share[:, None]).reshape(outputs.shape)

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
            subject = Subject(MIX[index % len(MIX)], seed, index, bool(in_booth), index % 7 == 6, cache)
            true, luck = subject.true_cloud(), np.random.default_rng([seed, index, 1]).random(3)
            given = subject.labelled(true, model) if model and luck[0] < (0.85 if in_booth else 0.45) else true
            if luck[1] < 0.1:
                given = replace(given, scalars={}, blade=None if luck[2] < 0.7 else given.blade)
            if np.count_nonzero(given.label == STEMWORK) >= MIN_POINTS:
                yield true, replace(given, instance=None)


class _Lesson(NamedTuple):
    """An analysis, and the truth in its frame: each cell's `rank`, the `stem`, and each leaf's line."""

    found: Analysis
    rank: np.ndarray
    stem: Centreline
    leaves: list[np.ndarray]

    def is_stem(self) -> np.ndarray:
        """(K,) for each ring."""
        tissue = self.found.tissue
        along, distance = self.stem.locate(tissue.stemwork)
        is_near = distance < 1.5 * self.stem.radius_at(along) + 2 * tissue.cell
        return self.found.parts.ring_means(is_near & (self.rank[: tissue.stem_count] == 0)) > 0.35

    def true_ranks(self, branches: list[Branch]) -> np.ndarray:
        part_of = self.found.parts.part_of
        return np.array([np.bincount(self.rank[np.isin(part_of, one.members)]).argmax() for one in branches], int)

    def fates(self) -> np.ndarray:
        """Of the branches that are mostly of one true leaf, the one whose course is most like it is that leaf."""
        branches = self.found.branches
        ranks = self.true_ranks(branches)
        fates = np.where(ranks > 0, PIECE, UNRANKED)
        for rank in np.unique(ranks[ranks > 0]):
            line, rivals = self.leaves[rank - 1], np.flatnonzero(ranks == rank)
            places = np.minimum([0, CHORD, np.inf], arc_lengths(line)[-1])
            misses = [points_at(branches[i].course.line, places) - points_at(line, places) for i in rivals]
            fates[rivals[np.argmin(np.linalg.norm(misses, axis=2) @ [1, 1, 0.2])]] = LEAF
        return fates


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


def _lesson(true: Cloud, given: Cloud) -> _Lesson:
    truth = true.meta["truth"]
    found = Analysis(given, truth["form"], given.meta.get("soil"))
    stem, frame = np.array(truth["stem"]), found.tissue.own_from_world
    line = Centreline(transform_points(frame, stem[:, :3]), stem[:, 3], np.zeros(len(stem), bool))
    leaves = [transform_points(frame, leaf) for leaf in truth["leaves"]]
    lesson = _Lesson(found, found.tissue.commonest(np.maximum(true.instance, 0)), line, leaves)
    # What is held of each plant is small once these are known and its points are let go.
    _ = found.ring_clues, found.groups
    vars(found)["cloud"] = Cloud(np.zeros((0, 3)))
    vars(found.tissue).update(cell_of=None, stem_edges=None, foliage_edges=None)
    return lesson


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


def fit_organs(clouds: Iterable[tuple[Cloud, Cloud]]) -> None:
    rng = np.random.default_rng(0)
    lessons = [_lesson(*_posed(true, given, rng)) for true, given in clouds]
    forms = np.array([list(HABITS).index(lesson.found.form) for lesson in lessons])
    clues = stacked([form_clues(lesson.found.tree) for lesson in lessons])
    JUDGES["form"] = fit_judge(clues, len(HABITS), choice_loss(forms), 10, 1e-3)

    answers, picks = [lesson.is_stem() for lesson in lessons], []
    for lesson, is_stem in zip(lessons, answers, strict=True):
        tree = lesson.found.tree
        # The rings that matter are those of the stem, and the first few of each branch.
        weight = np.where(tree.from_root(tree.of_rings(~is_stem)) < 12, 1, 0.15) * np.isfinite(tree.cost)
        picks.append(rng.random(len(is_stem)) < weight[: len(is_stem)] * min(1, 130 / weight.sum()))
    answers = np.concatenate([is_stem[pick] for is_stem, pick in zip(answers, picks, strict=True)]).astype(int)
    clues = stacked([lesson.found.ring_clues for lesson in lessons], picks)
    JUDGES["stem"] = fit_judge(clues, 2, choice_loss(answers), 32, 1e-4)

    lessons = [lesson for lesson in lessons if lesson.found.branches]
    answers = [lesson.fates() for lesson in lessons]
    weights = np.concatenate([np.full(len(fates), len(fates) ** -0.5) for fates in answers])
    clues = stacked([lesson.found.clues_of(lesson.found.branches) for lesson in lessons])
    JUDGES["leaves"] = fit_judge(clues, 3, choice_loss(np.concatenate(answers), weights), 32, 6e-4)
    _fit_order([lesson for lesson in lessons if lesson.found.leaves])


def _fit_order(lessons: list[_Lesson]) -> None:
    """From pairs of leaves whose true ranks are near each other."""
    places, pairs = [], []
    for lesson in lessons:
        ranks = lesson.true_ranks(lesson.found.leaves)
        lower, upper = np.nonzero((ranks[:, None] > 0) & (ranks[:, None] < ranks) & (ranks[:, None] >= ranks - 3))
        pairs.append(np.column_stack([lower, upper]) + len(places))
        places += [leaf.course.place / lesson.found.branching.radius for leaf in lesson.found.leaves]
    (lower, upper), count = np.vstack(pairs).T, len(places)
    apart = np.array(places)[upper] - np.array(places)[lower]

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        shift, variance = outputs[:, 0], np.exp(2 * outputs[:, 1].astype(float))
        spread = np.sqrt(variance[lower] + variance[upper])
        odds = (apart + shift[upper] - shift[lower]) / spread
        # One pair in some hundreds is of a leaf that was mistaken altogether, and must not pull at the rest.
        right = 0.003 + 0.994 * expit(odds)
        slope = -0.994 * expit(odds) * expit(-odds) / right / len(odds)
        by_shift = np.bincount(upper, slope / spread, count) - np.bincount(lower, slope / spread, count)
        by_spread = sum(np.bincount(end, -slope * odds / spread**2, count) for end in (lower, upper)) * variance
        return -np.log(right).mean(), np.column_stack([by_shift, by_spread])

    JUDGES["order"] = fit_judge(stacked([lesson.found.leaf_clues for lesson in lessons]), 2, loss, 12, 4e-4)


class _Errors(NamedTuple):
    """A plant's values: their clues, whether each is grossly wrong, and its error on the judge's scale or NaN."""

    clues: Clues
    gross: np.ndarray
    errors: np.ndarray
    counted: np.ndarray
    is_booth: bool


def _errors(true: Cloud, given: Cloud) -> _Errors:
    truth, soil = true_values(true), given.meta.get("soil")
    organs, found, order = find_organs(given, true.meta["truth"]["form"], soil)
    sheets = fit_sheets(given, organs)
    values = shoot_values(given, organs, sheets, soil)
    pairs = [(one, truth.get((one.trait, None if one.leaf is None else one.leaf + 1))) for one in values]
    count = truth["leaf_count", None]
    # An internode that the plant does not have is between two leaves at one node, and so has no length.
    pairs = [(one, 0.0 if other is None and one.leaf < count else other) for one, other in pairs]
    return _Errors(
        value_clues(values, organs, found, order, sheets),
        np.array([is_gross(one.trait, one.value, other) for one, other in pairs]),
        np.array([np.nan if other is None else on_scale(error(one.trait, one.value, other)) for one, other in pairs]),
        np.array([np.isfinite(one.value) and "clipped" not in one.flags for one in values]),
        "voxel" in true.meta,
    )


def gather_errors(clouds: Iterable[tuple[Cloud, Cloud]]) -> list[_Errors]:
    plants = []
    for true, given in clouds:
        try:
            plants.append(_errors(true, given))
        except InputError:
            continue
    return plants


def _doubt_loss(gross: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> Loss:
    """Cross-entropy for the flag, and a smoothed pinball loss for the two ends of the interval."""
    levels, weights = np.array([1 - COVERAGE, 1 + COVERAGE]) / 2, weights / weights.sum()
    known, errors = (weights * np.isfinite(errors))[:, None], np.nan_to_num(errors)[:, None]

    def loss(outputs: np.ndarray) -> tuple[float, np.ndarray]:
        odds, over = outputs[:, 0], errors - outputs[:, 1:]
        value = weights @ (np.logaddexp(0, odds) - gross * odds)
        value += (known * (levels * over + 0.1 * np.logaddexp(0, -over / 0.1))).sum()
        return value, np.column_stack([weights * (expit(odds) - gross), known * (expit(-over / 0.1) - levels)])

    return loss


def fit_doubts(plants: Sequence[_Errors], folds: int = 4, decay: float = 2e-3, jitter: float = 0.6) -> None:
    """The mean of several judges. Its chances and widths are set by what each says of plants that it never saw."""
    clues = stacked([one.clues for one in plants], [one.counted for one in plants])
    gross, errors = (
        np.concatenate([getattr(one, name)[one.counted] for one in plants]) for name in ("gross", "errors")
    )
    plant = np.repeat(np.arange(len(plants)), [one.counted.sum() for one in plants])
    weights, rng = (1 + clues["is_carved"]) / np.bincount(plant)[plant] ** 0.5, np.random.default_rng(0)
    # A clue that is the same for all of a plant's values would let a judge know the plant again, unless it is blurred.
    blurred = {
        name: column + jitter * column.std() * rng.normal(size=len(column))
        if np.ndim(plants[0].clues[name]) == 0 and len(np.unique(column)) > 2
        else column
        for name, column in clues.items()
    }
    judges, unseen = [], np.zeros((len(plant), 3))
    for fold in range(folds):
        own = plant % folds != fold
        judges.append(fit_judge(blurred, 3, _doubt_loss(gross[own], errors[own], weights[own]), 16, decay, 200, own))
        unseen[~own] = judges[-1](clues)[~own]
    odds, below, above = unseen.T

    def surprise(line: np.ndarray) -> float:
        return float(np.mean(np.logaddexp(0, line[0] * odds + line[1]) - gross * (line[0] * odds + line[1])))

    slope, offset = minimize(surprise, [1.0, 0.0]).x
    level = (logit(FLAG_CHANCE) - offset) / slope
    is_measure = np.isfinite(errors) & (clues["is_leaf_count"] + clues["is_blade_count"] == 0)
    widening = np.quantile(np.maximum(below - errors, errors - above)[is_measure], COVERAGE)
    for name, own in (("carved", clues["is_carved"] > 0), ("scanned", clues["is_carved"] == 0)):
        kept = own & (odds <= level)
        shares = gross[own].mean(), kept.sum() / own.sum(), gross[kept].mean()
        print("Held out, {}: {:.1%} grossly wrong; {:.1%} unflagged, and {:.1%} of those wrong.".format(name, *shares))
    biases = np.mean([judge.output[-1] for judge in judges], axis=0) + np.array([-level, -widening, widening])
    JUDGES["doubts"] = judges[0]._replace(
        hidden=np.hstack([judge.hidden for judge in judges]),
        output=np.vstack([*(judge.output[:-1] / folds for judge in judges), biases]),
    )


def save_judges() -> None:
    for name, judge in JUDGES.items():
        arrays = {field: getattr(judge, field).round(4).tolist() for field in Judge._fields[1:]}
        text = json.dumps({"clues": judge.clues, **arrays}, separators=(",", ":"))
        Path(str(files("phytoscan.traits") / "data" / f"{name}.json")).write_text(text + "\n")


def refit(model: str | None, cache: Path | None, share: float = 1.0) -> None:
    """Fit every judge to a `share` of the plants, with the labels of `model` and true ones, and write them out."""
    organs, doubts = (
        (round(share * scanned), round(share * carved)) for scanned, carved in (ORGAN_PLANTS, DOUBT_PLANTS)
    )
    with tempfile.TemporaryDirectory() as scratch:
        cache = cache or Path(scratch)
        fit_up(_clouds(ORGAN_SEED, organs, model, cache))
        fit_organs(_clouds(ORGAN_SEED, organs, model, cache))
        fit_doubts(gather_errors(_clouds(DOUBT_SEED, doubts, model, cache)))
    save_judges()
