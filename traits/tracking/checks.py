"""What a scan's neighbours in time show to be wrong with it."""

from collections.abc import Collection, Sequence
from itertools import pairwise

# Leaves that droop or lift change a real plant's height by less than this factor from one scan to the next.
MAX_DROOP = 0.85


def height_doubts(heights: Sequence[float | None]) -> list[str]:
    """For each scan in order of time: `jumped` if it is far taller than both neighbours, `shrank` if it is far
    shorter than the sound one before it, and otherwise an empty text."""
    known = [(scan, height) for scan, height in enumerate(heights) if height]
    doubts = [""] * len(heights)
    for (_, before), (scan, height), (_, after) in zip(known, known[1:], known[2:], strict=False):
        # If the scan after is low even against the one before, it is the likelier culprit.
        if MAX_DROOP * height > max(before, after) and after >= MAX_DROOP * before:
            doubts[scan] = "jumped"
    sound = [(scan, height) for scan, height in known if not doubts[scan]]
    for (_, before), (scan, height) in pairwise(sound):
        if height < MAX_DROOP * before:
            doubts[scan] = "shrank"
    return doubts


def missing_leaves(ranks: Sequence[Collection[int]]) -> list[list[int]]:
    """For each scan in order of time, the leaves that it lacks although an earlier and a later scan have them."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for scan, own in enumerate(ranks):
        for rank in own:
            first.setdefault(rank, scan)
            last[rank] = scan
    return [
        sorted(rank for rank in first if first[rank] < scan < last[rank] and rank not in own)
        for scan, own in enumerate(ranks)
    ]
