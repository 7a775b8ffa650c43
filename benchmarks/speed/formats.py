"""Reading and writing clouds, beside Open3D and plyfile. `--full` adds a cloud of ten times the usual size."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import open3d
from plyfile import PlyData

from benchmarks.timing import best_of, print_table
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud


def compare(folder: Path, count: int) -> list[tuple[object, ...]]:
    rng = np.random.default_rng(0)
    xyz, colours = rng.random((count, 3), np.float32) * 400, rng.integers(0, 256, (count, 15, 3), np.uint8)
    full, bare = Cloud(xyz, xyz / 400, colours[:, 0], colours, colours[..., 0] > 99), Cloud(xyz)
    ply, text, other = folder / "a.ply", folder / "a.xyz", folder / "b.xyz"
    write_cloud(ply, full)
    write_cloud(text, bare)
    vertices, theirs = PlyData.read(ply, mmap="c")["vertex"].data, open3d.io.read_point_cloud(str(text))

    def with_plyfile() -> None:
        data = PlyData.read(ply)["vertex"].data
        for group in (slice(3), slice(3, 6), slice(6, 9), slice(9, 54), slice(54, None)):
            np.column_stack([data[name] for name in vertices.dtype.names[group]])

    jobs = [
        ("Read PLY, all channels", lambda: read_cloud(ply), "plyfile", with_plyfile),
        ("Read PLY", lambda: read_cloud(ply), "Open3D, no views", lambda: open3d.io.read_point_cloud(str(ply))),
        ("Read xyz text", lambda: read_cloud(text), "Open3D", lambda: open3d.io.read_point_cloud(str(text))),
        (
            "Write xyz text",
            lambda: write_cloud(other, bare),
            "Open3D",
            lambda: open3d.io.write_point_cloud(str(other), theirs),
        ),
    ]
    times = [(job, best_of(ours, 2, False), peer, best_of(rival, 2, False)) for job, ours, peer, rival in jobs]
    rows: list[tuple[object, ...]] = [
        (job, f"{count:,}", ours, peer, rival, rival / ours) for job, ours, peer, rival in times
    ]
    return [
        *rows,
        ("Write PLY, all channels", f"{count:,}", best_of(lambda: write_cloud(folder / "b.ply", full), 2), "", "", ""),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        counts = [600_000, 6_000_000] if "--full" in sys.argv else [600_000]
        rows = [row for count in counts for row in compare(Path(folder), count)]
    print_table("Cloud files: random points", ("Job", "Points", "Seconds", "Peer", "Its seconds", "Speed-up"), rows)


if __name__ == "__main__":
    main()
