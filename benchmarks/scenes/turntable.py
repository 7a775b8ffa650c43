"""Simulated turntable scans, and how to score their clouds. Tests use these too."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial import cKDTree

from phytoscan.core.calibration import Calibration
from phytoscan.core.capture import CaptureWriter
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.core.patterns.sequence import PatternSequence
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.structured_light.reconstruct import Stop, TurntableSettings, reconstruct_turntable
from phytoscan.simulation.rendering.projector_light import Optics
from phytoscan.simulation.structured_light import Stage
from phytoscan.simulation.turntable_rig import turntable_calibration

HARSH = Optics(gamma=2.2, noise=1.5)


@dataclass
class Scan:
    calibration: Calibration
    sequence: PatternSequence
    stops: list
    angles: np.ndarray
    true_angles: np.ndarray

    def reconstruct(self, **settings):
        return reconstruct_turntable(
            self.calibration, self.sequence, self.stops, self.angles, TurntableSettings(**settings)
        )


def tilted_rig(window=None):
    """The simulated rig with lens distortion, and a table tilted 2 degrees and 5 mm off centre.

    `window` (left, top, width, height) crops the camera's picture, which keeps its detail and saves time.
    """
    rig = turntable_calibration(tilt=2, offset=5, distortion=True)
    if window is None:
        return rig
    camera = rig.cameras[0]
    matrix = camera.matrix - np.outer([*window[:2], 0], [0, 0, 1])
    return replace(rig, cameras=(replace(camera, size=window[2:], matrix=matrix),))


def simulate_scan(subject, rig, layout="phase", stops=15, angle_error=0.2, optics=HARSH, seed=0):
    """Scan a mesh, or one `Stage` for each stop. The table misses each angle by `angle_error` degrees RMS."""
    rng = np.random.default_rng(seed)
    sequence = layout
    if not isinstance(layout, PatternSequence):
        sequence = pattern_sequence(layout, rig.projector.size, rig.row_shift)
    stages = subject if isinstance(subject, list) else [Stage(subject)] * stops
    angles, errors = np.arange(len(stages)) * 360 / len(stages), rng.normal(size=len(stages))
    # An error that all stops share only turns the whole cloud, and no scan can tell.
    true_angles = angles + (errors - errors.mean()) * angle_error / (errors.std() or 1)
    bitmaps, taken = sequence.bitmaps(), []
    for stage, angle in zip(stages, true_angles, strict=True):
        view = stage.trace(rig, angle, optics)
        frames = np.stack([view.shade(bitmap, rng) for bitmap in bitmaps])
        taken.append(Stop(frames, view.shade(255, rng, colour=True)))
    return Scan(rig, sequence, taken, angles, true_angles)


def save_scan(scan, folder):
    """Write a scan as a capture."""
    camera = scan.calibration.cameras[0].name
    with CaptureWriter(folder, "turntable", "simulated", scan.calibration) as writer:
        jobs = [(stop.colour, "colour", camera, number) for number, stop in enumerate(scan.stops)]
        for number, stop in enumerate(scan.stops):
            jobs += [(frame, "pattern", camera, number, index) for index, frame in enumerate(stop.frames)]
        parallel_map(lambda job: writer.add(*job), jobs)
        return writer.finish(tuple(scan.angles), scan.sequence.to_dict())


def fit_sphere(xyz):
    """Centre (3,), diameter and RMS distance of the least-squares sphere."""
    fit = least_squares(lambda p: np.linalg.norm(xyz - p[:3], axis=1) - p[3], [*xyz.mean(axis=0), 1.0])
    return fit.x[:3], 2 * fit.x[3], float(np.sqrt(np.mean(fit.fun**2)))


def plane_distances(xyz):
    """Signed distances from the least-squares plane."""
    centred = xyz - xyz.mean(axis=0, dtype=float)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, 0]


def mesh_distances(xyz, mesh):
    """Exact distance from each point to the nearest triangle."""
    import open3d as o3d

    scene = o3d.t.geometry.RaycastingScene()
    scene.add_triangles(
        o3d.core.Tensor(mesh.vertices.astype(np.float32)), o3d.core.Tensor(mesh.faces.astype(np.uint32))
    )
    return scene.compute_distance(o3d.core.Tensor(np.ascontiguousarray(xyz, np.float32))).numpy()


def covered(truth, xyz, within=0.3):
    """For each true point, whether a point of the cloud lies within `within` mm."""
    return cKDTree(xyz).query(truth, distance_upper_bound=within)[0] <= within
