"""The booth renderer beside Embree's ray caster on one core. `--full` adds photographs and a training plant."""

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from benchmarks.speed.rows import Job, Race
from benchmarks.timing import best_of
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


def measure(folder, full):
    limit_threads(1)
    rng, cameras = np.random.default_rng(0), booth_calibration().cameras
    mesh = grow_tomato(rng, height=650).mesh
    embree, masks = cast_silhouettes(mesh, cameras)
    same = np.mean([np.mean(a.ravel() == b) for a, b in zip(render_silhouettes(mesh, cameras), masks, strict=True)])
    assert same > 0.999
    yield Race(
        "Render 15 silhouettes, one core", best_of(lambda: render_silhouettes(mesh, cameras), 3), "Embree", embree
    )
    if full:
        yield Job("Render 15 photographs, one core", best_of(lambda: render_booth(mesh, cameras, rng), 3))
        yield Job(
            "Grow, render, carve and label a tomato, one core", best_of(lambda: scan_plant("tomato", height=650), 1)
        )
