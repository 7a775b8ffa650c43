"""From a labelled cloud to rows of the traits table."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from phytoscan.app.measuring.compare import check_picture_name, compare, describe_scores
from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import write_table
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.measurement import measure_cloud
from phytoscan.traits.rows import TraitRow

log = logging.getLogger(__name__)


def measure(
    cloud: Cloud | PathLike,
    kind: str,
    output: PathLike | None = None,
    *,
    plant: str | None = None,
    skeleton: PathLike | None = None,
    picture: PathLike | None = None,
    manual: PathLike | None = None,
    soil: float | None = None,
    units: str = "mm",
    up: str = "z",
) -> list[TraitRow]:
    """Measure one labelled plant of a `kind` in `CROPS`, and write the table to `output` if given.

        rows = measure("labelled.ply", "tomato", "traits.csv", picture="traits.png")

    `plant` defaults to the id in the cloud, then to the file's name. `skeleton` is a CSV in TomatoWUR's layout.
    `manual` is a table to compare with: the scores are logged, and go beside `output` as NAME.comparison.csv and .png.
    `soil` is the z in mm of the soil, where the pot hides it. `units` and `up` describe a file.
    What cannot be measured gets a row with no value and a flag that says why.
    """
    check_picture_name(picture)
    _check_outputs([cloud, manual], [output, skeleton, picture])
    if isinstance(cloud, Cloud):
        result = measure_cloud(cloud, kind, plant, soil)
    else:
        points = read_cloud(cloud, units, up)
        with naming(cloud):
            result = measure_cloud(points, kind, plant or points.meta.get("plant") or Path(cloud).stem, soil)
    if manual is not None:
        beside = [output and Path(output).with_suffix(f".comparison.{suffix}") for suffix in ("csv", "png")]
        log.info("%s", describe_scores(compare(result.rows, manual, *beside)))
    if picture is not None:
        from phytoscan.app.measuring.plots import draw_measurement

        draw_measurement(result, picture)
    if skeleton is not None:
        write_skeleton(skeleton, result.organs.skeleton if result.organs else None)
    if output is not None:
        write_traits(output, result.rows)
    return result.rows


def _check_outputs(inputs: list[Cloud | PathLike | None], outputs: list[PathLike | None]) -> None:
    taken = {Path(path).resolve() for path in inputs if path is not None and not isinstance(path, Cloud)}
    for path in filter(None, outputs):
        if Path(path).resolve() in taken:
            raise InputError(f"{path}: this command already reads or writes that file; choose another name")
        if Path(path).is_dir():
            raise InputError(f"{path}: this is a folder; give the name of a file")
        taken.add(Path(path).resolve())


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
    write_table(path, ("x", "y", "z", "parentid", "vid", "edgetype", "radius", "order", "leaf"), rows)
