"""From a labelled cloud to rows of the traits table."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from phytoscan.app.measuring.compare import compare, describe_scores
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import find_crop
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.clouds.ply import write_ply
from phytoscan.core.formats.figures import check_picture_name
from phytoscan.core.formats.files import PathLike, atomic_path
from phytoscan.core.formats.outputs import beside, check_outputs, is_our_figure, table_with
from phytoscan.core.formats.tables import write_table
from phytoscan.segmentation.datasets.roles import with_standard_classes
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.measurement import Measurement, measure_cloud
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.measure import blade_shares
from phytoscan.traits.shoots.organs import ShootOrgans
from phytoscan.traits.surfaces.mesh import organ_mesh

log = logging.getLogger(__name__)


def measure(
    cloud: Cloud | PathLike,
    kind: str = "plant",
    output: PathLike | None = None,
    *,
    plant: str | None = None,
    skeleton: PathLike | None = None,
    mesh: PathLike | None = None,
    picture: PathLike | None = None,
    manual: PathLike | None = None,
    soil: float | None = None,
    units: str = "mm",
    up: str = "z",
) -> list[TraitRow]:
    """Measure one plant of a `kind` in `phytoscan.core.crops.CROPS`, and write the table to `output` if given.

        rows = measure("labelled.ply", "tomato", "traits.csv", picture="traits.png")

    `plant` defaults to the id in the cloud, then to the file's name. `skeleton` is a CSV in TomatoWUR's layout, and
    `mesh` a PLY of a shoot's blades and stalks. `manual` is a table to compare with: the scores are logged, and go
    beside `output` as NAME.comparison.csv and .png. `soil` is the soil's z in mm. `units` and `up` describe a file.
    What cannot be measured gets a row with no value and a flag that says why.
    """
    check_picture_name(picture)
    if mesh is not None and (Path(mesh).suffix.lower() != ".ply" or not find_crop(kind).anatomy.has_leaves):
        raise InputError(f"{mesh}: a mesh is written as .ply, and only for a plant with leaves")
    scores, plot = (None if manual is None else beside(output, f".comparison.{end}") for end in ("csv", "png"))
    side = {scores: table_with("trait", "unit", "manual"), plot: is_our_figure}
    check_outputs(output, skeleton, mesh, picture, inputs=[cloud, manual], side=side)
    if isinstance(cloud, Cloud):
        result = measure_cloud(_in_our_classes(cloud), kind, plant, soil)
    else:
        points = read_cloud(cloud, units, up)
        with naming(cloud):
            name = plant or points.meta.get("plant") or Path(cloud).stem
            result = measure_cloud(_in_our_classes(points), kind, name, soil)
    if manual is not None:
        log.info("%s", describe_scores(compare(result.rows, manual, scores, plot)))
    if picture is not None:
        from phytoscan.app.measuring.plots import draw_measurement

        draw_measurement(result, picture)
    if skeleton is not None:
        write_skeleton(skeleton, result.organs.skeleton if result.organs else None)
    if mesh is not None:
        write_organ_mesh(mesh, result)
    if output is not None:
        write_traits(output, result.rows)
    return result.rows


def _in_our_classes(cloud: Cloud) -> Cloud:
    """A model that was trained on unnamed classes records their numbers, which say nothing of what they are."""
    if all(str(name).isdigit() for name in cloud.meta.get("classes", ())) and "roles" not in cloud.meta:
        return replace(cloud, meta={key: value for key, value in cloud.meta.items() if key != "classes"})
    return with_standard_classes(cloud)


def write_organ_mesh(path: PathLike, result: Measurement) -> None:
    """Write a shoot's blades and stalks as a PLY mesh, with `label`, `instance` and `blade` on every vertex."""
    organs = result.organs if isinstance(result.organs, ShootOrgans) else None
    shares = blade_shares(organs, result.sheets) if organs else {}
    ranks = {blade: rank for rank, own in shares.items() for blade, share in own.items() if share >= 0.5}
    mesh = organ_mesh(result.sheets, ranks, organs.skeleton if organs else None)
    with atomic_path(path) as partial:
        write_ply(partial, mesh.vertices, mesh.faces)


def write_traits(path: PathLike, rows: Iterable[TraitRow]) -> None:
    """Write the traits table: plant, organ, rank, trait, value, unit, flag, low, high."""
    write_table(path, TraitRow._fields, rows)


def write_skeleton(path: PathLike, skeleton: Skeleton | None) -> None:
    """Write a skeleton in TomatoWUR's layout, with radius, branch order and leaf rank in three more columns."""
    rows = []
    if skeleton:
        metres = np.round(np.column_stack([skeleton.points, skeleton.radii]) / 1000, 6).tolist()
        for i, (x, y, z, radius) in enumerate(metres):
            # The layout sets two lists side by side: row i has point i, and the edge that ends at point i + 1.
            edge: tuple[object, ...] = (None, None, None)
            if i + 1 < len(metres):
                parent = skeleton.parents[i + 1]
                edge = (parent, i + 1, "<" if skeleton.orders[parent] == skeleton.orders[i + 1] else "+")
            rows.append((x, y, z, *edge, radius, skeleton.orders[i], skeleton.leaves[i]))
    write_table(
        path, ("x", "y", "z", "parentid", "vid", "edgetype", "radius", "order", "leaf"), rows, verbatim=["edgetype"]
    )
