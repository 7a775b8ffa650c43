"""Reading and writing clouds, beside Open3D and plyfile. `--full` adds more peers, and ten times the points."""

from functools import partial
from pathlib import Path

import numpy as np
import open3d
from plyfile import PlyData

from benchmarks.speed.rows import Job, Race
from benchmarks.timing import best_of
from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud


def compare(folder: Path, count: int, every_peer: bool):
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
        ("Read PLY", partial(read_cloud, ply), "plyfile", with_plyfile),
        ("Read text", partial(read_cloud, text), "Open3D", partial(open3d.io.read_point_cloud, str(text))),
    ]
    if every_peer:
        jobs += [
            ("Read PLY", partial(read_cloud, ply), "Open3D, no views", partial(open3d.io.read_point_cloud, str(ply))),
            (
                "Write text",
                partial(write_cloud, other, bare),
                "Open3D",
                partial(open3d.io.write_point_cloud, str(other), theirs),
            ),
        ]
        yield Job(f"Write PLY, {count:,} points", best_of(partial(write_cloud, folder / "b.ply", full), 2))
    for job, ours, peer, rival in jobs:
        yield Race(f"{job}, {count:,} points", best_of(ours, 2, False), peer, best_of(rival, 2, False))


def measure(folder, full):
    for count in (600_000, 6_000_000) if full else (600_000,):
        yield from compare(folder, count, every_peer=full)
