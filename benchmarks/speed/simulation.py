"""The booth renderer beside Embree's ray caster, and the time that one training plant takes."""

import argparse
import tempfile

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from benchmarks.timing import best_of, measure_command, print_table
from phytoscan.app.synthetic.scans import scan_plant
from phytoscan.core.threads import limit_threads
from phytoscan.simulation.booth import booth_calibration, render_booth, render_silhouettes
from phytoscan.simulation.tomato import grow_tomato


def cast_silhouettes(mesh, cameras):
    """Seconds for Embree to build its scene and trace every pixel, not counting making the rays, and the masks."""
    scene, masks = EmbreeScene(), []
    seconds = best_of(lambda: TriangleMesh(scene, mesh.vertices, mesh.faces), 1, warm_up=False)
    for camera in cameras:
        pixels = np.indices(camera.shape)[::-1].reshape(2, -1).T
        rays = camera.rays(pixels).astype(np.float32)
        eyes = np.tile(camera.centre.astype(np.float32), (len(rays), 1))
        seconds += best_of(lambda e=eyes, r=rays: masks.append(scene.run(e, r, query="OCCLUDED") >= 0), 1, False)
    return seconds, masks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="Also time the simulate command on ten plants.")
    full = parser.parse_args().full
    limit_threads(1)
    rng, cameras = np.random.default_rng(0), booth_calibration().cameras
    mesh = grow_tomato(rng, height=650).mesh
    embree, masks = cast_silhouettes(mesh, cameras)
    same = np.mean([np.mean(a.ravel() == b) for a, b in zip(render_silhouettes(mesh, cameras), masks, strict=True)])
    times = {
        "Embree, silhouettes": embree,
        "phytoscan, silhouettes": best_of(lambda: render_silhouettes(mesh, cameras), 3),
        "phytoscan, photographs with blur and noise": best_of(lambda: render_booth(mesh, cameras, rng), 3),
    }
    print_table(
        f"15 views of a simulated tomato, {len(mesh.faces):,} triangles, one core; {same:.4%} of mask pixels agree",
        ["Renderer", "Seconds", "Times faster"],
        [(name, seconds, embree / seconds) for name, seconds in times.items()],
    )
    rows = [
        ("Grow a 650 mm tomato", best_of(lambda: grow_tomato(np.random.default_rng(0), height=650), 3)),
        ("Grow, render, carve and label one", best_of(lambda: scan_plant("tomato", height=650), 1)),
    ]
    if full:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(
                ("`simulate tomato --count 10`", measure_command("simulate", "tomato", "--count", 10, "-o", folder)[0])
            )
    print_table("Simulated training data, one core", ["Job", "Seconds"], rows)


if __name__ == "__main__":
    main()
