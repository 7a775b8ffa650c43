"""From a labelled cloud to rows of the traits table."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phytoscan.app.measuring.compare import check_picture_name, compare, describe_scores
from phytoscan.core.cloud import CLASSES, UNLABELLED, Cloud
from phytoscan.core.errors import InputError, naming
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.tables import write_table
from phytoscan.traits.geometry.sampling import span
from phytoscan.traits.geometry.skeleton import Skeleton
from phytoscan.traits.panicles.measure import rice_traits
from phytoscan.traits.panicles.organs import Panicle, find_panicle
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.measure import tomato_traits
from phytoscan.traits.shoots.organs import Architecture, find_architecture

log = logging.getLogger(__name__)

SIZES = (5.0, 20_000.0)  # mm across. Outside these, the units are wrong.
MAX_POINTS = 50_000_000


@dataclass(frozen=True, eq=False)
class Measurement:
    """A cloud, the organs found in it (None if there were none) and its rows."""

    cloud: Cloud
    organs: Architecture | Panicle | None
    rows: list[TraitRow]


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
    """Measure one labelled plant of a `kind`, tomato or rice, and write the table to `output` if given.

        rows = measure("labelled.ply", "tomato", "traits.csv", picture="traits.png")

    `plant` defaults to the id in the cloud, then to the file's name. `skeleton` is a CSV in TomatoWUR's layout.
    `manual` is a table to compare with: the scores are logged, and go beside `output` as NAME.comparison.csv and .png.
    `soil` is the z in mm of a tomato's soil, where the pot hides it. `units` and `up` describe a file.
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


def measure_cloud(cloud: Cloud, kind: str, plant: str | None = None, soil: float | None = None) -> Measurement:
    """`measure` with no files, keeping the organs."""
    label = _checked_labels(cloud, kind)
    if soil is not None and (
        kind != "tomato" or not np.isfinite(soil) or (len(cloud) and soil >= cloud.xyz[:, 2].max())
    ):
        raise InputError(f"--soil is the z of a tomato's soil, below the top of the plant, and cannot be {soil:g} here")
    name = str(plant or cloud.meta.get("plant", ""))
    flags = [str(flag).partition(":")[0] for flag in cloud.meta.get("flags", ())] + ["empty"] * (not len(cloud))
    organs: Architecture | Panicle | None
    try:
        organs = find_architecture(cloud.xyz, label) if kind == "tomato" else find_panicle(cloud.xyz, label)
    except InputError as error:
        log.info("%s: %s", name or "The cloud", error)
        organs = None
    if kind == "tomato":
        assert not isinstance(organs, Panicle)
        rows = tomato_traits(cloud.xyz, label, organs, name, cloud.meta.get("voxel"), flags, soil)
    else:
        assert not isinstance(organs, Architecture)
        rows = rice_traits(cloud.xyz, organs, name, flags)
    return Measurement(cloud, organs, rows)


def _check_outputs(inputs: list[Cloud | PathLike | None], outputs: list[PathLike | None]) -> None:
    taken = {Path(path).resolve() for path in inputs if path is not None and not isinstance(path, Cloud)}
    for path in filter(None, outputs):
        if Path(path).resolve() in taken:
            raise InputError(f"{path}: this command already reads or writes that file; choose another name")
        if Path(path).is_dir():
            raise InputError(f"{path}: this is a folder; give the name of a file")
        taken.add(Path(path).resolve())


def _checked_labels(cloud: Cloud, kind: str) -> np.ndarray:
    if kind not in CLASSES:
        raise InputError(f"kind must be one of {', '.join(CLASSES)}, not {kind!r}")
    if not len(cloud):
        return np.empty(0, np.int32)
    if len(cloud) > MAX_POINTS:
        raise InputError(f"the cloud has {len(cloud):,} points; at most {MAX_POINTS:,} can be measured")
    if cloud.label is None:
        raise InputError(f"the cloud has no labels. Give it some with: phytoscan segment CLOUD --model {kind}")
    if not np.isfinite(cloud.xyz).all():
        raise InputError("a point has a coordinate that is NaN or infinite")
    if cloud.label.max() >= len(CLASSES[kind]) or cloud.label.min() < UNLABELLED:
        stranger = cloud.label.max() if cloud.label.max() >= len(CLASSES[kind]) else cloud.label.min()
        known = ", ".join(f"{number} {name}" for number, name in enumerate(CLASSES[kind]))
        raise InputError(f"label {stranger} is not a {kind} class ({known}, -1 unlabelled). Is --kind right?")
    if kind == "tomato" and cloud.label.max() == 1 and not cloud.meta.keys() & {"rig", "voxel"}:
        raise InputError("the cloud has only labels 0 and 1, which for tomato are soil and stick. Is --kind right?")
    size = span(cloud.xyz)
    if len(cloud) >= 100 and not SIZES[0] <= size <= SIZES[1]:
        raise InputError(f"the cloud is {size:.3g} mm across, which no plant is. If it is not in mm, give --units")
    return cloud.label


def write_traits(path: PathLike, rows: Iterable[TraitRow]) -> None:
    """Write the traits table: plant, organ, rank, trait, value, unit, flag."""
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
