"""The tables and plots of a study."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from phytoscan.core.formats.outputs import check_outputs, is_our_figure, table_with
from phytoscan.core.formats.tables import write_table
from phytoscan.segmentation.model import Model
from phytoscan.segmentation.scoring.evaluation import LEAST_PLANTS_FOR_INTERVALS, Evaluation, pooled
from phytoscan.segmentation.scoring.scores import interval, resamplings
from phytoscan.segmentation.training.recipes import Recipe

_LONGEST_TITLE = 40  # Letters that fit above a panel.


@dataclass(frozen=True, eq=False)
class Condition:
    """One method at one setting."""

    method: str
    setting: str
    changes: dict[str, Any]
    recipe: Recipe
    start: Model | None

    @property
    def title(self) -> str:
        return f"{self.method} {self.setting}".strip()


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


@dataclass(frozen=True, eq=False)
class Outcome:
    """A condition's runs. A score pools the points of a seed's folds, and is then averaged over the seeds."""

    condition: Condition
    runs: list[dict[str, Any]]

    def evaluations(self, part: str = "test") -> list[Evaluation]:
        """One for each seed."""
        seeds = dict.fromkeys(run["seed"] for run in self.runs if run[part])
        return [pooled([Evaluation.from_dict(run[part]) for run in self.runs if run["seed"] == seed]) for seed in seeds]

    def test(self, score: str) -> float | None:
        return _mean([evaluation.scores()[score] for evaluation in self.evaluations()])

    def validation(self, score: str) -> float | None:
        return _mean([evaluation.scores()[score] for evaluation in self.evaluations("validation")])

    def final(self, key: str) -> float | None:
        """The mean over runs of a value of the last epoch, such as `loss`."""
        return _mean([run["record"]["history"][-1].get(key) for run in self.runs])

    def least(self, key: str) -> float | None:
        """The mean over runs of a value's lowest. A test loss that ends well above its lowest shows overfitting."""
        histories = (run["record"]["history"] for run in self.runs)
        return _mean([min((row[key] for row in history if key in row), default=None) for history in histories])

    def gain(self, baseline: "Outcome", score: str) -> list[float | None]:
        """The test score less the baseline's, and the ends of its 95% interval.

        Both are scored on the same resamplings of the plants, and each on its own resamplings of its seeds.
        """
        ours, theirs = self.test(score), baseline.test(score)
        if self is baseline or ours is None or theirs is None:
            return [None] * 3
        plants = len(self.evaluations()[0].by_plant)
        if plants < LEAST_PLANTS_FOR_INTERVALS:
            return [ours - theirs, None, None]

        def drawn(outcome: Outcome, seed: int) -> np.ndarray:
            by_seed = np.column_stack([one.resampled(resamplings(plants))[score] for one in outcome.evaluations()])
            return np.average(by_seed, axis=1, weights=resamplings(by_seed.shape[1], seed))

        return [ours - theirs, *interval(drawn(self, 1) - drawn(baseline, 2)).tolist()]


def best_settings(outcomes: Sequence[Outcome], score: str) -> list[Outcome]:
    """For each method, the setting that scores best on the validation plants."""
    methods = dict.fromkeys(outcome.condition.method for outcome in outcomes)
    return [
        max((one for one in outcomes if one.condition.method == name), key=lambda one: one.validation(score) or 0)
        for name in methods
    ]


@dataclass(frozen=True, eq=False)
class Study:
    outcomes: list[Outcome]
    score: str
    held_out: bool

    def table(self) -> list[list[Any]]:
        """A header, a row for each condition, and one for the majority class.

        Scores are on the test plants, and gains are over the first condition.
        """
        overall, score = [key for key in ("mean_f1", "mean_iou", "accuracy") if key != self.score], self.score
        rows: list[list[Any]] = [
            ["method", "setting", "chosen", "validation", score, "seed_sd", "low", "high", *overall]
        ]
        rows[0] += ["training_loss", "test_loss", "steps", "least_test_loss", "gain", "gain_low", "gain_high"]
        chosen = best_settings(self.outcomes, score)
        for outcome in self.outcomes:
            condition, seeds = outcome.condition, outcome.evaluations()
            spread = float(np.std([one.scores()[score] or 0 for one in seeds], ddof=1)) if seeds[1:] else None
            row = [condition.method, condition.setting, "*" if outcome in chosen else "", outcome.validation(score)]
            row += [outcome.test(score), spread, *(pooled(seeds).intervals().get(score) or [None, None])]
            row += [*map(outcome.test, overall), outcome.final("loss"), outcome.final("test_loss")]
            row += [min(run["record"]["steps"] for run in outcome.runs), outcome.least("test_loss")]
            rows.append([*row, *outcome.gain(self.outcomes[0], score)])
        majority = self.outcomes[0].evaluations()[0].majority()
        return [*rows, ["majority class", "", "", *map(majority.get, rows[0][3:])]]


def check_study_folder(folder: Path) -> None:
    """Refuse a folder in which `write_study` would replace somebody's files."""
    side = {folder / f"{name}.png": is_our_figure for name in ("losses", "classes", "ranks")}
    tables = {
        "table.csv": table_with("method", "setting", "chosen"),
        "runs.csv": table_with("method", "setting", "seed"),
    }
    check_outputs(side=side | {folder / name: test for name, test in tables.items()}, folders=[folder, folder / "runs"])


def write_study(folder: Path, study: Study) -> None:
    """table.csv, runs.csv, and for each method's chosen setting losses.png, classes.png and ranks.png."""
    from phytoscan.app.learning.plots import plot_bars, plot_losses

    check_study_folder(folder)
    header, *rows = study.table()
    write_table(folder / "table.csv", header, rows)
    runs = [
        {"method": outcome.condition.method, "setting": outcome.condition.setting, "seed": run["seed"]}
        | {"fold": run["fold"] + 1, "held_out": study.held_out}
        | {key: run["record"][key] for key in ("steps", "seconds", "waited_seconds", "device")}
        | Evaluation.from_dict(run["test"]).scores()
        for outcome in study.outcomes
        for run in outcome.runs
    ]
    write_table(folder / "runs.csv", list(runs[0]), [list(map(run.get, runs[0])) for run in runs])
    chosen = {
        outcome.condition.title if len(outcome.condition.title) < _LONGEST_TITLE else outcome.condition.method: outcome
        for outcome in best_settings(study.outcomes, study.score)
    }
    plot_losses(
        folder / "losses.png", {name: [run["record"]["history"] for run in one.runs] for name, one in chosen.items()}
    )
    totals = {name: pooled(outcome.evaluations()) for name, outcome in chosen.items()}
    by_class = {name: {key: total.scores()[f"{key}_f1"] for key in total.classes} for name, total in totals.items()}
    plot_bars(folder / "classes.png", by_class, "F1")
    by_rank = {
        name: {
            str(rank or "stem"): total.scores(matrix)["stemwork_f1"] for rank, matrix in sorted(total.by_rank.items())
        }
        for name, total in totals.items()
        if "stemwork" in total.classes
    }
    if any(by_rank.values()):
        plot_bars(folder / "ranks.png", by_rank, "stemwork F1 by leaf rank")
    else:
        (folder / "ranks.png").unlink(missing_ok=True)  # An earlier study's.
