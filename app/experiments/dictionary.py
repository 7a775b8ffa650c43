"""The data dictionary: each trait as one of MIAPPE's observed variables."""

from collections.abc import Collection, Iterator
from importlib.metadata import version
from pathlib import Path

from phytoscan.core.formats.tables import write_table
from phytoscan.traits.dictionary import TRAITS

DICTIONARY = "dictionary.csv"
# The fields of MIAPPE 1.1's "Observed Variable", less the accession numbers, which it leaves optional.
HEADER = ("Variable ID", "Variable name", "Trait", "Method", "Method description", "Scale", "Time scale")


def write_dictionary(path: Path, traits: Collection[str], rates: Collection[str]) -> None:
    """Describe the `traits` that a batch measured, and those of them that it has `rates` of."""
    method = f"3D point cloud analysis with phytoscan {version('phytoscan')}"

    def rows() -> Iterator[tuple[str, ...]]:
        for name, trait in TRAITS.items():
            words = name.replace("_", " ")
            words = words if trait.organ in words else f"{trait.organ} {words}"
            if name in traits:
                yield name, f"{words} in {trait.unit}", words, method, trait.method, trait.unit, "day"
            if name in rates:
                unit, slope = f"{trait.unit}/day", f"The least-squares slope of {name} against the day, for one plant"
                yield f"{name}_rate", f"{words} rate in {unit}", f"{words} rate", method, slope, unit, "day"

    write_table(path, HEADER, rows())
