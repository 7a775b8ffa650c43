"""A rice panicle's traits."""

from collections.abc import Iterable

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import spacing, span
from phytoscan.traits.flags import explain_flag
from phytoscan.traits.geometry.extents import enclosed_cells, widest
from phytoscan.traits.panicles.culm import GRAIN_LENGTH
from phytoscan.traits.panicles.intervals import MOST_GLIMPSED, with_interval
from phytoscan.traits.panicles.organs import PanicleOrgans
from phytoscan.traits.rows import Rows, TraitRow, flag_if

SECTIONS = 10
_SHORT_STEM = 5.0  # mm. With less showing, the neck may lie inside the holder.
_SHORTEST_PANICLE = 3 * GRAIN_LENGTH
_GRAIN_TRAITS = ("grain_count", "grain_length", "grain_width")


def widest_grains(grains: np.ndarray, found: PanicleOrgans) -> np.ndarray:
    """(2, 3) the ends of the panicle's width: its largest extent square to the chord from the neck to the tip."""
    chord = found.axis.chord(found.neck, found.axis.length)
    first = unit(np.cross(chord, np.eye(3)[np.abs(chord).argmin()]))
    a, b = grains[list(widest(grains @ np.column_stack([first, np.cross(chord, first)])))]
    shift = chord * ((b - a) @ chord) / 2
    return np.array([a + shift, b - shift])


def rice_traits(
    xyz: np.ndarray, found: PanicleOrgans | None, plant: str = "", flags: Iterable[str] = ()
) -> list[TraitRow]:
    """The table's rows for points `xyz` (N, 3) mm and the panicle found in them, if any. `flags` go on every row."""
    no_stem = found is not None and not np.isfinite(found.stem_diameter)
    no_panicle = found is None or found.axis.length - found.neck < _SHORTEST_PANICLE
    rows = Rows(plant, [*flags, flag_if(no_stem, "no_stem"), flag_if(no_panicle, "no_panicle")])
    if found is None:
        for organ, traits in (("stem", ("length", "diameter")), ("panicle", ("length", "height", "width", "volume"))):
            for trait in traits:
                rows.add(organ, f"{organ}_{trait}", None)
        return rows.rows
    points = xyz[found.attached]
    short = flag_if(found.neck < _SHORT_STEM and not no_stem, "short_stem")
    bridged = flag_if(found.axis.is_bridged(0, found.neck), "bridged")
    rows.add("stem", "stem_length", None if no_stem else found.neck, short, bridged)
    rows.add("stem", "stem_diameter", found.stem_diameter, short)
    rows.add("panicle", "panicle_length", found.axis.length - found.neck, short)
    rows.add("panicle", "panicle_height", float(np.ptp(points[:, 2])))
    rows.add("panicle", "panicle_width", float(np.linalg.norm(np.subtract(*widest_grains(points, found)))))
    rows.add("panicle", "primary_branches", len(found.branches), flag_if(not found.feet_seen, "hidden_branches"))
    _add_grains(rows, points, found)
    # The intervals hold for sound scans that are sharp enough to show grains.
    if not found.grains or any(explain_flag(flag).severity == "fault" for flag in rows.flags if flag):
        return rows.rows
    return [with_interval(row, found.grains.glimpsed) for row in rows.rows]


def _add_grains(rows: Rows, points: np.ndarray, found: PanicleOrgans) -> None:
    """The grains' number and size, and how their volume lies along the axis."""
    if grains := found.grains:
        # Four slices of each grain, so that one astride two sections counts in both.
        slices, shares = np.array([-0.7, -0.24, 0.24, 0.7]), np.array([5, 11, 11, 5]) / 32
        places = grains.centres + np.multiply.outer(slices, grains.axes[:, 0] * grains.radii[:, :1])
        places, volumes = places.reshape(-1, 3), np.outer(shares, grains.volumes).ravel()
        values: tuple[float | None, ...] = (len(grains.centres), *grains.size[:2])
    else:
        places, volumes = enclosed_cells(points, max(1.2 * spacing(points), span(points) / 350))
        values = (None,) * len(_GRAIN_TRAITS)
    blurred = flag_if(not grains, "blurred_grains")
    hidden = flag_if(grains and grains.glimpsed > MOST_GLIMPSED, "hidden_grains")
    rows.add("panicle", "panicle_volume", volumes.sum(), blurred, hidden)
    for trait, value in zip(_GRAIN_TRAITS, values, strict=True):
        rows.add("panicle", trait, value, blurred, flag_if(trait == "grain_count", hidden))
    along = np.clip((found.axis.locate(places)[0] - found.neck) / max(found.axis.length - found.neck, 1e-6), 0, 1)
    rows.add("panicle", "grain_centre", np.average(along, weights=volumes))
    for rank, volume in enumerate(np.histogram(along, SECTIONS, (0, 1), weights=volumes)[0], 1):
        rows.add("section", "grain_share", volume / volumes.sum(), rank=rank)
