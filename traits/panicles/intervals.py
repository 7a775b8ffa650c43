"""The 90 % intervals of a panicle's traits, from the errors on 16 simulated panicles."""

from phytoscan.traits.rows import TraitRow

MOST_GLIMPSED = 0.29  # With more of its grains barely showing, a panicle's count was up to a fifth short.

# How far the truth may lie below and above a value, as shares of it: for any panicle, and per share of glimpsed grains.
_ERRORS = {
    "stem_length": (0.04, 0.08, 0.0, 0.0),
    "stem_diameter": (0.0, 0.05, 0.0, 0.0),
    "panicle_length": (0.015, 0.006, 0.0, 0.0),
    "panicle_height": (0.036, 0.002, 0.0, 0.0),
    "panicle_width": (0.035, 0.002, 0.0, 0.0),
    "primary_branches": (0.2, 0.6, 0.0, 0.0),
    "panicle_volume": (0.05, 0.03, 0.3, 0.35),
    "grain_count": (0.05, 0.02, 0.0, 0.6),
    "grain_length": (0.018, 0.018, 0.0, 0.0),
    "grain_width": (0.03, 0.03, 0.0, 0.0),
}


def with_interval(row: TraitRow, glimpsed: float) -> TraitRow:
    """The row with its interval, where this share of the grains was only `glimpsed`."""
    if row.value is None or row.trait not in _ERRORS or "hidden_branches" in row.flag:
        return row
    below, above, more_below, more_above = _ERRORS[row.trait]
    digits = None if row.unit == "count" else 3
    low, high = row.value * (1 - below - more_below * glimpsed), row.value * (1 + above + more_above * glimpsed)
    return row._replace(low=round(low, digits), high=round(high, digits))
