"""How true the turntable's clouds are: on real scans where `PHYTOSCAN_DATA` has them, and on simulated ones."""

from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from benchmarks.scenes.turntable import covered, fit_sphere, mesh_distances, plane_distances, simulate_scan, tilted_rig
from benchmarks.timing import print_table, real_data
from phytoscan.app.calibrating.recorded import calibrate_projector
from phytoscan.app.clouds.stitch import stitch
from phytoscan.core.formats.cameras.opencv import read_opencv_pair
from phytoscan.core.formats.clouds.dispatch import read_cloud
from phytoscan.core.formats.files import list_files
from phytoscan.core.formats.images import IMAGE_SUFFIXES, read_image
from phytoscan.core.geometry import invert, rigid, rotation_angle, transform_points
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.core.units import upright
from phytoscan.reconstruction.structured_light.decoding.stack import texture
from phytoscan.reconstruction.structured_light.reconstruct import Stop, reconstruct_turntable
from phytoscan.simulation.rice import CULTIVARS, grow_rice
from phytoscan.simulation.structured_light import Stage
from phytoscan.simulation.turntable_rig import sphere


def slstudio_stop(folder: Path, layout: str, rig=None):
    """One of SLStudio's folders: its cloud (by default under its author's calibration), camera and plain picture."""
    frames = [read_image(path) for path in list_files(folder, IMAGE_SUFFIXES)]
    pair = read_opencv_pair(folder.parent / "calibration.xml")
    rig = rig or pair.calibration(pair.size("camera"), pair.size("projector"))
    sequence = pattern_sequence(layout, frames=len(frames))
    cloud = reconstruct_turntable(rig, sequence, [Stop(frames)], [0]).cloud
    return cloud.xyz, rig.cameras[0], texture(frames, sequence)


def flying_share(xyz):
    """The share of points in clumps of under 100 that lie over 1 mm from everything else."""
    distances, others = cKDTree(xyz).query(xyz, 9, distance_upper_bound=1.0)
    near = np.isfinite(distances)
    graph = coo_matrix((near[near], (near.nonzero()[0], others[near])), (len(xyz), len(xyz)))
    clumps = connected_components(graph, directed=False)[1]
    return float(np.mean(np.bincount(clumps)[clumps] < 100))


def score_skull(folder: Path, layout: str):
    """Points, the median distance from the author's points to ours and from ours to theirs, and the flying share."""
    xyz = slstudio_stop(folder / f"skull_{layout}", f"slstudio-{layout}")[0]
    theirs = loadmat(folder / "skull_gray" / "pointCloud.mat")["xyz"].reshape(-1, 3)
    theirs = theirs[np.isfinite(theirs).all(axis=1)]
    there, back = cKDTree(xyz).query(theirs)[0], cKDTree(theirs).query(xyz[::10])[0]
    return len(xyz), float(np.median(there)), float(np.median(back)), flying_share(xyz)


def skull_disagreement(folder: Path):
    """Of the pixels that both scans of the skull keep, the share whose depths differ by over 2 mm.

    The reconstruction drops small clumps itself, so this is the more independent count of flying points.
    """
    (gray, camera, _), (phase, _, _) = (slstudio_stop(folder / f"skull_{k}", f"slstudio-{k}") for k in ("gray", "2x3"))
    apart, twins = cKDTree(camera.project(gray)).query(camera.project(phase))
    return float(np.mean(np.abs(gray[twins, 2] - phase[:, 2])[apart < 1] > 2))


def score_board(folder: Path, rig=None):
    """In mm: RMS flatness of a chessboard's corners and of every point between them, and its squares' mean side."""
    xyz, camera, picture = slstudio_stop(folder, "slstudio-2x3", rig)
    flags = cv2.CALIB_CB_EXHAUSTIVE | cv2.CALIB_CB_ACCURACY | cv2.CALIB_CB_NORMALIZE_IMAGE
    corners = cv2.findChessboardCornersSB(picture, (13, 9), flags=flags)[1].reshape(-1, 2)
    within = cv2.fillConvexPoly(np.zeros(camera.shape, np.uint8), cv2.convexHull(np.int32(corners)), 1)
    pixels = np.rint(camera.project(xyz)).astype(int).clip(0, np.subtract(camera.size, 1))
    board = xyz[within[pixels[:, 1], pixels[:, 0]] > 0].astype(float)
    # Each corner's ray meets the plane that fits the cloud around it.
    rays, places = camera.rays(corners), cKDTree(camera.project(board))
    patches = (board[near] for near in places.query_ball_point(corners, 8))
    planes = [np.linalg.lstsq(patch / patch[:, 2:], 1 / patch[:, 2])[0] for patch in patches]
    grid = (rays / np.sum(rays * planes, axis=1, keepdims=True)).reshape(9, 13, 3)
    sides = np.concatenate([np.linalg.norm(np.diff(grid, axis=axis), axis=2).ravel() for axis in (0, 1)])
    return float(plane_distances(grid.reshape(-1, 3)).std()), float(plane_distances(board).std()), float(sides.mean())


def held_out(pose: Path, poses: list[Path]):
    others = [other for other in poses if other != pose]
    return calibrate_projector(others, "chessboard:13x9:10", patterns="slstudio-2x3", projector="1824x1140").calibration


def score_bunny(folder: Path):
    """For the second and third scan: degrees from the published pose, and the furthest that any point is, in mm."""
    names = ["bun000.ply", "bun045.ply", "bun090.ply"]
    stops = stitch([folder / name for name in names], angles=[0, 45, 90], units="m", up="y").summary["stops"]
    lines = [line.split() for line in (folder / "bun.conf").read_text().splitlines()]
    published = {line[1]: np.array(line[2:], float) for line in lines if line[:1] == ["bmesh"]}
    errors, ours_from_theirs = [], rigid(upright("y"))
    for name, stop in zip(names[1:], stops[1:], strict=True):
        pose = rigid(Rotation.from_quat(published[name][3:]).as_matrix().T, 1000 * published[name][:3])
        error = invert(ours_from_theirs @ pose @ ours_from_theirs.T) @ np.array(stop["pose"])
        xyz = read_cloud(folder / name, "m", "y").xyz
        errors.append((name, rotation_angle(error), np.linalg.norm(transform_points(error, xyz) - xyz, axis=1).max()))
    return errors


def score_panicle(seed: int, cultivar: str, layout: str, rig=None, stops: int = 15):
    """RMS distance to the truth, coverage of the visible surface and of thin branches, and the angles' RMS error."""
    plant, rig = grow_rice(np.random.default_rng(seed), cultivar), rig or tilted_rig()
    scan = simulate_scan(plant.mesh, rig, layout, stops, seed=seed)
    result = scan.reconstruct()
    truth = Stage(plant.mesh).visible_surface(rig, scan.true_angles)
    found = covered(truth.xyz, result.cloud.xyz)
    branches = (truth.label == 1) & (truth.instance > 0)
    angle_errors = scan.true_angles - scan.angles - [stop["angle_error"] for stop in result.summary["stops"]]
    rms = np.sqrt(np.mean(mesh_distances(result.cloud.xyz, plant.mesh) ** 2))
    return float(rms), found.mean(), found[branches].mean(), angle_errors.std(), result.summary["flags"]


def real() -> None:
    if folder := real_data("sl-slstudio"):
        rows = [(layout, *score_skull(folder, layout)) for layout in ("gray", "2x3")]
        header = ["layout", "points", "author's to ours, mm", "ours to author's, mm", "flying share"]
        print_table("Real skull", header, rows)
        print(f"\nThe two scans differ by over 2 mm at {skull_disagreement(folder):.2%} of the pixels that they share.")
        poses = [folder / f"calseq{pose}" for pose in range(1, 7)]
        for title, calibrate in (("its author's calibration", None), ("our calibration from the other five", held_out)):
            scores = [(pose.name, *score_board(pose, calibrate and calibrate(pose, poses))) for pose in poses]
            header = ["pose", "corners, mm RMS", "all points, mm RMS", "square, mm"]
            print_table(f"Real chessboard, {title}", header, [(*row, f"{side:.3f}") for *row, side in scores])
    if folder := real_data("bunny-scans"):
        print_table("Real bunny", ["scan", "degrees off", "furthest point off, mm"], score_bunny(folder))


def simulated() -> None:
    rows = []
    for layout in ("phase", "gray", "ti-three-phase"):
        result = simulate_scan(sphere(25, (12, 5, 108)), tilted_rig((480, 412, 320, 200)), layout).reconstruct()
        _, diameter, rms = fit_sphere(result.cloud.xyz.astype(float))
        rows.append((layout, f"{diameter:.3f}", rms, result.summary["refinement"]))
    print_table("Simulated 25 mm sphere", ["layout", "diameter, mm", "RMS, mm", "refinement"], rows)
    cases = [(seed, cultivar, "phase") for seed, cultivar in enumerate(CULTIVARS, 31)]
    cases += [(34, "open", "gray"), (35, "intermediate", "ti-three-phase")]
    header = ["cultivar", "layout", "RMS, mm", "covered", "branches covered", "angle error, degrees", "flags"]
    print_table("Simulated panicles", header, [(*case[1:], *score_panicle(*case)) for case in cases])


def main() -> None:
    real()
    simulated()


if __name__ == "__main__":
    main()
