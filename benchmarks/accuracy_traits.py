"""How near the traits come to the truth: `python -m benchmarks.accuracy_traits [PART...]`.

The truth of a simulated plant comes from its generator. The default seed was not used in development or in any fit.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from benchmarks.timing import print_table, real_data
from phytoscan.app.measuring.measure import measure_cloud
from phytoscan.app.synthetic.scans import ScannedPlant, scan_plant
from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import unit
from phytoscan.simulation.booth import BOUNDS
from phytoscan.simulation.mesh import sample_surface
from phytoscan.simulation.plant import Plant
from phytoscan.simulation.plants.curves import point_at
from phytoscan.traits.comparison import MATCH, compare_traits, match_ranks
from phytoscan.traits.geometry.leaf_area import hull_factor, hull_features
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.organs import ShootOrgans, find_architecture
from phytoscan.traits.shoots.tissue import FOLIAGE
from tests.traits.real_plants import real_panicles, real_seedlings

TEST_SEED, FIT_SEED = 9041, 600


def match_leaves(plant: Plant, found: ShootOrgans) -> dict[int, int]:
    """True rank to found rank, for nodes within 20 mm. Direction settles two leaves at one node."""
    if not found.leaves:
        return {}
    nodes = np.array([axis.path[0] for axis in plant.axes[1:]])
    directions = unit([point_at(axis.path, 30.0) for axis in plant.axes[1:]] - nodes)
    apart = np.linalg.norm(nodes[:, None] - [leaf.node for leaf in found.leaves], axis=2)
    turned = 1 - directions @ np.transpose([leaf.direction for leaf in found.leaves])
    return match_ranks(np.where(apart <= MATCH, apart + 8 * turned, np.inf))


def _in_volume(points: np.ndarray) -> np.ndarray:
    return ((points >= BOUNDS[0]) & (points <= BOUNDS[1])).all(axis=-1)


def _whole_leaves(plant: Plant) -> np.ndarray:
    """By rank: whether all but 2 % of the leaf lies in the booth's volume."""
    mesh = plant.mesh
    outside = ~_in_volume(mesh.vertices[mesh.faces[:, 0]])
    return np.bincount(mesh.instance, outside * mesh.face_areas()) <= 0.02 * np.bincount(
        mesh.instance, mesh.face_areas()
    )


@dataclass
class Tally:
    """Measured and true rows of many plants. What lies outside the booth's volume is not in the truth."""

    measured: list[TraitRow] = field(default_factory=list)
    truth: list[TraitRow] = field(default_factory=list)
    ranks: dict[str, dict[int, int]] = field(default_factory=dict)
    nodes: int = 0
    outside: int = 0
    matched: int = 0
    found: int = 0

    def add(self, scanned: ScannedPlant, cloud: Cloud) -> None:
        plant, name = scanned.plant, scanned.name
        result = measure_cloud(cloud, plant.kind, name)
        self.measured += result.rows
        truth = [TraitRow(name, *row, "") for row in plant.traits]
        if plant.kind == "tomato":
            inside, whole = _in_volume(np.array([axis.path[0] for axis in plant.axes])), _whole_leaves(plant)
            pairs = match_leaves(plant, result.organs) if isinstance(result.organs, ShootOrgans) else {}
            self.ranks[name] = pairs = {rank: other for rank, other in pairs.items() if inside[rank]}
            self.nodes, self.outside = self.nodes + inside[1:].sum(), self.outside + (~inside[1:]).sum()
            self.matched += len(pairs)
            self.found += len(result.organs.leaves) if isinstance(result.organs, ShootOrgans) else 0
            shown = {"leaf_length": whole, "leaf_area": whole}
            fits = {"stem_diameter": True, "height": plant.trait("height") + plant.axes[0].path[0, 2] < BOUNDS[1][2]}
            fits |= dict.fromkeys(("stem_length", "leaf_count"), bool(inside[1:].all()))
            truth = [
                row
                for row in truth
                if (shown.get(row.trait, inside)[row.rank] if row.rank else fits.get(row.trait, whole[1:].all()))
            ]
        self.truth += truth

    def show(self, title: str) -> None:
        rows = [
            (s.trait, f"{len(s.manual)} of {s.total}", s.mae, s.unit, s.mape, 100 * s.bias / s.manual.mean())
            for s in compare_traits(self.measured, self.truth, self.ranks)
        ]
        print_table(title, ("trait", "matched", "mean absolute error", "unit", "%", "bias %"), rows)
        if self.nodes:
            print(
                f"\nNodes found: {self.matched} of {self.nodes} ({self.matched / self.nodes:.1%}). "
                f"False: {self.found - self.matched} of {self.found} ({1 - self.matched / self.found:.1%}). "
                f"Outside the volume, and not counted: {self.outside}."
            )


def simulated(kind: str, seed: int, count: int, predicted: bool) -> None:
    from phytoscan.app.learning.segment import load_model, segment

    true_labels, predictions = Tally(), Tally()
    model = load_model(kind) if predicted else None
    for index in range(count):
        scanned = scan_plant(kind, seed, index)
        bare = replace(scanned.cloud, instance=None)
        true_labels.add(scanned, bare)
        if model:
            predictions.add(scanned, segment(replace(bare, label=None), model))
    true_labels.show(f"{count} simulated plants ({kind}), rendered and reconstructed, with true classes")
    if model:
        predictions.show("The same plants with the shipped model's classes")


def real() -> None:
    if folder := real_data("tomato-seedlings"):
        errors = []
        for cloud, blades in real_seedlings(folder):
            values = {row.trait: row.value for row in measure_cloud(cloud, "tomato").rows}
            errors.append((values.get("blade_count") or 0) - blades)
        shares = [f"{np.mean(np.abs(errors) <= most):.0%}" for most in (0, 1)]
        print_table("Real seedlings: blades counted", ("clouds", "exactly", "within one"), [(len(errors), *shares)])
    if folder := real_data("rice-panicles"):
        rows = [row for cloud in real_panicles(folder) for row in measure_cloud(cloud, "rice").rows if not row.rank]
        table = []
        for trait in dict.fromkeys(row.trait for row in rows):
            own = [row for row in rows if row.trait == trait]
            values = [row.value for row in own if row.value is not None]
            table.append((trait, len(values), float(min(values)), float(max(values)), sum(bool(r.flag) for r in own)))
        print_table("Real panicles", ("trait", "measured", "least", "most", "flagged"), table)


def _hulls_to_fit() -> Iterator[tuple[Plant, Cloud, float]]:
    """Hulls from the standard rig, from faulty ones and at 2 mm, and surfaces voxelised with no excess at all."""
    for index in (*range(30), *range(100, 116), *range(200, 208)):
        scanned = scan_plant("tomato", FIT_SEED, index, varied=100 <= index < 200, scale=0.5 if index >= 200 else 1)
        yield scanned.plant, scanned.cloud, scanned.cloud.meta["voxel"]
        if index % 10 == 3:
            exact = sample_surface(
                scanned.plant.mesh.select(scanned.plant.mesh.label > 1), 0.5, np.random.default_rng(0)
            )
            first = np.unique(np.floor(exact.xyz) @ [1, 1e4, 1e8], return_index=True)[1]
            yield scanned.plant, replace(exact, xyz=np.floor(exact.xyz) + 0.5).select(first), 1.0


def fit_area() -> None:
    """Print `HULL_WEIGHTS`: those that best turn each whole leaf's seeming area into its true one."""
    from scipy.optimize import least_squares

    leaves: list[tuple[Any, Any]] = []
    for plant, cloud, voxel in _hulls_to_fit():
        assert cloud.label is not None
        found, blades, whole = find_architecture(cloud.xyz, cloud.label), cloud.label == FOLIAGE, _whole_leaves(plant)
        owner, area, features = hull_features(cloud.xyz[blades], found.instance[blades], voxel)
        for true, rank in match_leaves(plant, found).items():
            if whole[true] and (owner == rank).any():
                leaves.append((area[owner == rank] / plant.trait("leaf_area", true), features[owner == rank]))

    def errors(weights: np.ndarray | None) -> np.ndarray:
        if weights is None:
            return np.log([share.sum() for share, _ in leaves])
        return np.log([share @ hull_factor(features, weights) for share, features in leaves])

    start = np.zeros(leaves[0][1].shape[1])
    weights = least_squares(lambda w: np.append(errors(w), 0.05 * w), start, loss="soft_l1", f_scale=0.05).x
    print(f"HULL_WEIGHTS = np.array({weights.round(3).tolist()})")
    rows = [
        (name, 100 * np.abs(np.expm1(errors(w))).mean(), 100 * np.expm1(errors(w)).mean())
        for name, w in (("uncorrected", None), ("corrected", weights))
    ]
    print_table(f"Area of the {len(leaves)} leaves fitted to", ("", "mean absolute error %", "bias %"), rows)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="Any of tomato, rice and real. Default: all.")
    parser.add_argument("--count", type=int, default=30, help="Simulated plants of each kind.")
    parser.add_argument("--seed", type=int, default=TEST_SEED)
    parser.add_argument("--predicted", action="store_true", help="Also measure with the shipped model's classes.")
    parser.add_argument("--fit-area", action="store_true", help="Only fit the correction of a hull's leaf area.")
    options = parser.parse_args(arguments)
    if options.fit_area:
        fit_area()
        return
    for part in options.parts or ("tomato", "rice", "real"):
        if part == "real":
            real()
        else:
            simulated(part, options.seed, options.count, options.predicted)


if __name__ == "__main__":
    main()
