"""A rice panicle's traits."""

from collections.abc import Iterable

import numpy as np

from phytoscan.core.geometry import unit
from phytoscan.core.spatial.sampling import spacing, span
from phytoscan.traits.geometry.extents import enclosed_cells, widest
from phytoscan.traits.panicles.culm import GRAIN_LENGTH
from phytoscan.traits.panicles.organs import Panicle
from phytoscan.traits.rows import Rows, TraitRow

SECTIONS = 10


def widest_grains(grains: np.ndarray, found: Panicle) -> np.ndarray:
    """(2, 3) the ends of the panicle's width: its largest extent square to the chord from the neck to the tip."""
    chord = found.axis.chord(found.neck, found.axis.length)
    first = unit(np.cross(chord, np.eye(3)[np.abs(chord).argmin()]))
    a, b = grains[list(widest(grains @ np.column_stack([first, np.cross(chord, first)])))]
    shift = chord * ((b - a) @ chord) / 2
    return np.array([a + shift, b - shift])


def rice_traits(xyz: np.ndarray, found: Panicle | None, plant: str = "", flags: Iterable[str] = ()) -> list[TraitRow]:
    """The table's rows for points `xyz` (N, 3) mm and the panicle found in them, if any. `flags` go on every row."""
    no_stem = found is not None and not np.isfinite(found.stem_diameter)
    is_stub = found is not None and found.axis.length - found.neck < 3 * GRAIN_LENGTH
    rows = Rows(plant, [*flags, "no_stem" * no_stem, "no_panicle" * (found is None or is_stub)])
    if found is None:
        for organ, traits in (("stem", ("length", "diameter")), ("panicle", ("length", "height", "width", "volume"))):
            for trait in traits:
                rows.add(organ, f"{organ}_{trait}", None)
        return rows.rows
    grains, length = xyz[found.attached], found.axis.length - found.neck
    doubt = "short_stem" * (found.neck < 5 and not no_stem)
    rows.add(
        "stem", "stem_length", None if no_stem else found.neck, doubt, "bridged" * found.axis.is_bridged(0, found.neck)
    )
    rows.add("stem", "stem_diameter", found.stem_diameter, doubt)
    rows.add("panicle", "panicle_length", length, doubt)
    rows.add("panicle", "panicle_height", float(np.ptp(grains[:, 2])))
    rows.add("panicle", "panicle_width", float(np.linalg.norm(np.subtract(*widest_grains(grains, found)))))
    cells, volumes = enclosed_cells(grains, max(1.2 * spacing(grains), span(grains) / 350))
    rows.add("panicle", "panicle_volume", volumes.sum())
    rows.add("panicle", "primary_branches", len(found.branches), "hidden_branches" * (not found.feet_seen))
    place = np.clip((found.axis.locate(cells)[0] - found.neck) / max(length, 1e-6), 0, 1)
    rows.add("panicle", "grain_centre", np.average(place, weights=volumes))
    for rank, volume in enumerate(np.histogram(place, SECTIONS, (0, 1), weights=volumes)[0], 1):
        rows.add("section", "grain_share", volume / volumes.sum(), rank=rank)
    return rows.rows
