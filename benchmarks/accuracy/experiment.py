"""Growth in docs/accuracy.md: `python -m benchmarks.accuracy.experiment [true|turned|bare]...`.

Each takes the 227 real clouds through `run`: with their true blades, with those and a random turn, or as bare points.
"""

import sys
import tempfile
from collections import Counter, defaultdict
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np

from benchmarks.scenes.growth import growth_scans, lay_out, read_rows
from benchmarks.timing import print_table
from phytoscan.app.batch.run_scans import run
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import STEMWORK
from phytoscan.core.formats.clouds.dispatch import read_cloud

Scans = list[tuple[dict[str, str], Cloud]]


def matched_number(is_true: np.ndarray, found: np.ndarray) -> int:
    """The found blade that overlaps a true one with an IoU above a half, or 0."""
    number = int(np.bincount(np.maximum(found[is_true], 0)).argmax())
    return number if np.sum(is_true & (found == number)) > 0.5 * np.sum(is_true | (found == number)) else 0


def tracking_rows(scans: Scans, output: Path) -> list[list[object]]:
    folders = {(row["plant"], row["day"]): output / row["folder"] for row in read_rows(output / "status.csv")}
    tracks: dict[tuple[str, str], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, truth in scans:
        found = read_cloud(folders[row["plant"], row["day"]] / "cloud.ply").blade
        for true in np.unique(truth.blade[truth.blade > 0]):
            number = 0 if found is None else matched_number(truth.blade == true, found)
            tracks[row["species"], row["plant"]][true].append(number)
    links, whole = defaultdict(list), defaultdict(list)
    for index, ((species, _), blades) in enumerate(tracks.items()):
        users = Counter(number for track in blades.values() for number in set(track))
        for half in ("held out" if index % 2 else "tuning", "all"):
            for track in blades.values():
                links[species, half] += [a == b > 0 for a, b in pairwise(track)]
                whole[species, half].append(len(set(track)) == 1 and track[0] > 0 and users[track[0]] == 1)
    return [[*key, len(whole[key]), float(np.mean(links[key])), float(np.mean(whole[key]))] for key in sorted(whole)]


def rate_rows(scans: Scans, output: Path) -> list[list[object]]:
    heights, groups = defaultdict(list), defaultdict(set)
    for row, truth in scans:
        z = truth.xyz[:, 2]
        heights[row["plant"]].append((float(row["day"]), z.max() - z[truth.label == STEMWORK].min()))
        groups[row["species"], row["treatment"]].add(row["plant"])
    true = {plant: np.polyfit(*zip(*points, strict=True), 1)[0] for plant, points in heights.items()}
    found = {row["plant"]: float(row["rate"]) for row in read_rows(output / "growth.csv") if row["trait"] == "height"}
    errors = [100 * abs(found[plant] / true[plant] - 1) for plant in true]
    means = {
        key: [np.mean([rates[plant] for plant in plants]) for rates in (true, found)] for key, plants in groups.items()
    }
    in_order = [
        (means[a][0] > means[b][0]) == (means[a][1] > means[b][1])
        for a, b in combinations(means, 2)
        if a[0] == b[0] and abs(means[a][0] - means[b][0]) >= 0.1 * min(means[a][0], means[b][0])
    ]
    return [[float(np.median(errors)), float(max(errors)), f"{sum(in_order)} of {len(in_order)}"]]


def main() -> None:
    scans = growth_scans()
    for name in sys.argv[1:] or ("true", "turned", "bare"):
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch) / "results"
            run(None, output, design=lay_out(scans, Path(scratch), name == "bare", name == "turned"))
            print_table(
                f"Tracking, {name}", ("Species", "Plants", "Blades", "Links", "Whole"), tracking_rows(scans, output)
            )
            header = ("Median error, %", "Worst, %", "Pairs of treatments 10% apart in their true order")
            print_table(f"Height growth rates, {name}", header, rate_rows(scans, output))


if __name__ == "__main__":
    main()
