"""A shoot's architecture as a multiscale tree graph, in the text form that OpenAlea reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from phytoscan.core.formats.files import write_text
from phytoscan.traits.dictionary import TRAITS
from phytoscan.traits.rows import TraitRow
from phytoscan.traits.shoots.organs import ShootOrgans

_HEADER = """\
# Written by phytoscan. P is the plant, I an internode and L a leaf. Lengths are in mm, and angles in degrees.
# XX, YY and ZZ are the plant's base, an internode's top and a leaf's tip.
CODE:\tFORM-A
CLASSES:
SYMBOL\tSCALE\tDECOMPOSITION\tINDEXATION\tDEFINITION
$\t0\tFREE\tFREE\tIMPLICIT
P\t1\tCONNECTED\tFREE\tEXPLICIT
I\t2\tNONE\tFREE\tEXPLICIT
L\t2\tNONE\tFREE\tEXPLICIT
DESCRIPTION:
LEFT\tRIGHT\tRELTYPE\tMAX
I\tI\t<\t1
I\tL\t+\t?
FEATURES:
NAME\tTYPE
"""
_OF_INTERNODE = ("node_height", "internode_length", "internode_diameter")


def write_mtg(path: Path, organs: ShootOrgans, rows: Sequence[TraitRow]) -> None:
    """The plant, its chain of internodes up to the stem's tip, and each one's leaf, with the traits of `rows`."""
    values: dict[int | None, dict[str, float]] = {}
    for row in rows:
        if row.value is not None:
            values.setdefault(row.rank, {})[row.trait] = row.value
    features = ["XX", "YY", "ZZ", *(name for name in TRAITS if any(name in own for own in values.values()))]

    def entity(code: str, place: np.ndarray, traits: Mapping[str, float]) -> str:
        known = dict(zip(features, place.astype(float).round(3).tolist(), strict=False)) | dict(traits)
        return "\t".join([code, *(str(known.get(name, "")) for name in features)])

    # The code has two columns: the stem stands in the first, and what branches from it in the second.
    lines = [entity("/P1\t", organs.stem.points[0], values.get(None, {}))]
    edge = "^/"
    for leaf in sorted(organs.leaves, key=lambda leaf: leaf.along):
        own = values.get(leaf.rank, {})
        lines.append(entity(f"{edge}I{leaf.rank}\t", leaf.node, {n: own[n] for n in own if n in _OF_INTERNODE}))
        lines.append(entity(f"\t+L{leaf.rank}", leaf.midrib[-1], {n: own[n] for n in own if n not in _OF_INTERNODE}))
        edge = "^<"
    tip = 1 + max((leaf.rank for leaf in organs.leaves), default=0)
    lines.append(entity(f"{edge}I{tip}\t", organs.stem.points[-1], {}))
    declared = [f"{name}\tREAL" for name in features]
    write_text(path, _HEADER + "\n".join([*declared, "MTG:", "\t".join(["ENTITY-CODE", "", *features]), *lines, ""]))
