"""The public seedlings and panicles as labelled clouds, in millimetres with z up."""

from dataclasses import replace

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.tables import read_table


def real_seedlings(folder):
    """Each cloud with tomato classes, and the number of blades that its authors labelled."""
    index = read_table(folder / "index.csv")
    for name, up, blades in zip(index.text("file"), index.text("up_axis"), index.numbers("leaves"), strict=True):
        cloud = read_cloud(folder / name, up=up)
        yield replace(cloud, label=np.where(cloud.label == 0, 2, 3)), int(blades)


def real_panicles(folder):
    for path in sorted(folder.glob("*_000000.txt")):
        parts = [read_cloud(str(path).replace("_000000", f"_00000{label}"), up="y").xyz for label in (0, 1)]
        yield Cloud(np.vstack(parts), label=np.repeat([0, 1], [len(part) for part in parts]))
