"""How near the traits come to the truth: `python -m benchmarks.accuracy.traits [PART...]`.

Values are joined with the truth by rank, as a user must join them. Nothing was chosen on plants of the default seed.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.accuracy.organs import labelled_plants, tuning_plants
from benchmarks.scenes.trait_plants import KINDS, Subject, is_gross, true_values
from benchmarks.timing import print_table, real_data
from phytoscan.app import import_views, reconstruct, scan_plant
from phytoscan.app.learning.segment import load_model, segment
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.cameras.dispatch import read_cameras
from phytoscan.core.formats.images import read_image
from phytoscan.core.geometry import rigid, rotation_about
from phytoscan.reconstruction.carving.reconstruct import reconstruct_booth
from phytoscan.reconstruction.carving.settings import BoothSettings
from phytoscan.traits.comparison import compare_traits
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.measurement import measure_cloud, number_leaves
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.doubts import SHOOT_TRAITS, error

TEST_SEED = 9042


class Outcome(NamedTuple):
    """One value against the truth. `error` is in per cent or degrees; it and `covered` are NaN where there is none."""

    kind: str
    trait: str
    fits: bool
    flagged: bool
    gross: bool
    error: float
    covered: float


def outcomes(kind: str, true: Cloud, rows: Sequence[TraitRow]) -> list[Outcome]:
    truth, fits, found = true_values(true), true.meta["truth"]["fits"], []
    for row in rows:
        other = truth.get((row.trait, row.rank))
        if row.value is None or other is None:
            found.append(Outcome(kind, row.trait, fits, bool(row.flag), row.value is not None, np.nan, np.nan))
            continue
        off = float(error(row.trait, other, row.value))
        if row.unit == "deg":
            other = row.value - 100 * off
        off = 100 * (off if row.unit == "deg" else np.expm1(off))
        covered = np.nan if row.low is None else row.low <= other <= row.high
        found.append(
            Outcome(kind, row.trait, fits, bool(row.flag), is_gross(row.trait, row.value, other), off, covered)
        )
    return found


def _summary(name: str, found: Sequence[Outcome]) -> tuple[object, ...]:
    _, _, fits, flagged, gross, errors, covered = map(np.array, zip(*found, strict=True))
    shares = [gross, ~flagged[fits], gross[~flagged], covered[np.isfinite(covered)]]
    typical = np.abs(errors[~flagged & np.isfinite(errors)])
    cells = [f"{share.mean():.1%}" if len(share) else "" for share in shares]
    return name, len(found), *cells, f"{np.median(typical):.1f}" if len(typical) else ""


def shoots(options: argparse.Namespace) -> None:
    found, statuses, wanted = [], [], 0
    for index in range(options.count):
        kind = KINDS[index % len(KINDS)]
        subject = Subject(kind, options.seed, index, in_booth=not options.scanned, cache=options.cache)
        true = subject.true_cloud()
        given = true if options.true_labels else subject.labelled(true, options.model)
        result = measure_cloud(replace(given, instance=None), kind)
        found += outcomes(kind, true, result.rows)
        wanted += len(true_values(true))
        statuses += [bool(result.flags)] if true.meta["truth"]["fits"] else []
    header = ("values", "grossly wrong", "unflagged", "of those, grossly wrong", "in interval", "median error % or deg")
    labels = "true labels" if options.true_labels else f"the labels of {options.model}"
    title = f"{options.count} simulated shoots, {'scanned' if options.scanned else 'from pictures'}, with {labels}"
    rows = [_summary(kind, own) for kind in KINDS if (own := [one for one in found if one.kind == kind])]
    print_table(title, ("kind", *header), [*rows, _summary("all", found)])
    rows = [_summary(trait, own) for trait in SHOOT_TRAITS if (own := [one for one in found if one.trait == trait])]
    print_table("The same by trait", ("trait", *header), rows)
    right = sum(not one.gross and np.isfinite(one.error) for one in found)
    print(f"\nOf the {wanted} true values, {right} were reported and are not grossly wrong.")
    print(f"Of the {len(statuses)} plants that fit the rig, {sum(statuses)} are flagged as a whole.")


def panicles(options: argparse.Namespace) -> None:
    measured, truth = [], []
    for index in range(options.count // 2):
        scanned = scan_plant("rice", options.seed, index)
        measured += measure_cloud(scanned.cloud, "rice", scanned.name).rows
        truth += [TraitRow(scanned.name, *row, "") for row in scanned.plant.traits]
    rows = [(one.trait, len(one.manual), one.mae, one.unit, one.mape) for one in compare_traits(measured, truth)]
    print_table("Simulated panicles, with true labels", ("trait", "values", "mean absolute error", "unit", "%"), rows)


def stability(options: argparse.Namespace) -> None:
    if not real_data("labelled-plants"):
        return
    data, rng, found = labelled_plants(), np.random.default_rng(0), defaultdict(list)
    tuning, model = tuning_plants(data), None if options.true_labels else load_model(options.model)

    def leaves(cloud: Cloud, kind: str) -> int:
        return int(
            number_leaves(segment(Cloud(cloud.xyz), model, leaves=False) if model else cloud, kind).instance.max()
        )

    for example in data:
        cloud, kind = example.cloud, example.cultivar
        turned = cloud.transformed(rigid(rotation_about([0, 0, 1], rng.uniform(0, 360)), rng.normal(0, 50, 3)))
        count, *others = (leaves(one, kind) for one in (cloud, turned, turned.select(rng.random(len(cloud)) < 0.7)))
        # Only on a grass is each labelled blade a leaf.
        is_right = count == np.count_nonzero(np.unique(cloud.blade)) if kind in ("maize", "sorghum") else np.nan
        found[kind, "tuning" if example.plant in tuning else "held out"].append((*np.equal(others, count), is_right))
    rows = [
        (*key, len(own), *(f"{share:.0%}" if share >= 0 else "" for share in np.mean(own, axis=0)))
        for key, own in sorted(found.items())
    ]
    header = ("species", "plants", "clouds", "same when turned", "same from 70 % of the points", "right")
    print_table(f"Leaf counts of real plants, with {'model' if model else 'true'} labels", header, rows)


def tomato(options: argparse.Namespace) -> None:
    if not (folder := real_data("maxi-marvin-tomato")):
        return
    cameras, rows = read_cameras(folder / "camera_poses").cameras, []
    masks = [read_image(path) > 0 for path in sorted(folder.glob("annotations/*.png"))]
    photographs = {int(path.stem[-2:]): read_image(path) for path in folder.glob("images/*.png")}
    images = [photographs.get(view) for view in range(len(cameras))]
    only_missing = [mask if image is None else None for mask, image in zip(masks, images, strict=True)]
    for source, given in (("masks", masks), ("photographs", only_missing)):
        for voxel in (1.0, 1.5, 2.0):
            cloud = reconstruct_booth(cameras, images, given, BoothSettings(voxel)).cloud
            result = measure_cloud(segment(cloud, options.model, leaves=False), "tomato")
            whole = {row.trait: row.value for row in result.rows if row.rank is None}
            nodes = " ".join(f"{leaf.node[2]:.0f}" for leaf in result.organs.leaves)
            rows.append(
                (source, voxel, whole["leaf_count"], round(whole["height"]), round(whole["total_leaf_area"]), nodes)
            )
    print_table("The real tomato", ("from", "voxel mm", "leaves", "height mm", "leaf area mm2", "z of nodes"), rows)


def ruler_errors(cloud: Cloud, folder: Path) -> list[tuple[object, ...]]:
    """A labelled cloud of the real Arabidopsis against the measurements in its `folder`, by rank."""
    values = {(row.trait, row.rank): row for row in measure_cloud(cloud, "arabidopsis").rows}
    order, internodes, turns = np.loadtxt(folder / "measured.csv", delimiter=",", skiprows=1).T
    rows = []
    # Its authors' first row runs from their first organ to their second, and their angles run clockwise.
    for trait, manual in (("internode_length", internodes), ("phyllotactic_angle", 360 - turns)):
        own = [values.get((trait, int(row) + 1)) for row in order]
        ours = np.array([row and row.value for row in own], float)
        errors = np.nan_to_num(np.abs((ours - manual + 180) % 360 - 180), nan=np.inf)
        listed = (" ".join(f"{value:.0f}" for value in column) for column in (manual, ours))
        flagged = sum(not row or "unsure_count" in row.flag or "imprecise" in row.flag for row in own)
        rows.append((trait, *listed, float(np.median(errors)), TRAITS[trait].unit, flagged))
    return rows


def arabidopsis(options: argparse.Namespace) -> None:
    if not (folder := real_data("arabidopsis-photos")):
        return
    routes = {"its COLMAP folder": {"cameras": folder / "colmap", "units": "mm"}}
    if find_spec("pycolmap"):
        routes["its photographs alone"] = {"cameras": None, "radius": 300}
    for name, route in routes.items():
        with tempfile.TemporaryDirectory() as scratch:
            import_views(output=Path(scratch, "capture"), images=folder / "images", **route)
            cloud = segment(reconstruct(Path(scratch, "capture")).cloud, options.model, leaves=False)
        header = ("trait", "by hand", "measured", "median error", "unit", "in doubt")
        print_table(f"The real Arabidopsis, from {name}", header, ruler_errors(cloud, folder))


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    part.__name__: part for part in (shoots, panicles, stability, tomato, arabidopsis)
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--count", type=int, default=60, help="Simulated shoots; half as many panicles.")
    parser.add_argument("--seed", type=int, default=TEST_SEED)
    parser.add_argument("--model", default="plant", help="The model that labels the shoots.")
    parser.add_argument("--true-labels", action="store_true", help="Use the true classes and blades, and no model.")
    parser.add_argument("--scanned", action="store_true", help="Scan the simulated shoots as a laser or a phone does.")
    parser.add_argument("--cache", type=Path, help="A folder in which simulated clouds are kept between runs.")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {', '.join(unknown)}")
    for part in options.parts or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
