"""How true the calibrations are: on real data where `PHYTOSCAN_DATA` has it, and on rendered pictures.

Name parts to run only those: real, check, booth, scans, photo_turntable, mat.
"""

import csv
import sys
import tempfile
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import pdist

from benchmarks.scenes.calibration import (
    BOOTH_BOARD,
    POT,
    axis_errors,
    board_poses,
    knocked,
    photograph,
    triangulate,
    volume_errors,
    walk_round_mat,
)
from benchmarks.scenes.turntable import HARSH, covered, fit_sphere, mesh_distances, tilted_rig
from benchmarks.timing import print_table, real_data
from phytoscan.acquisition.opening import open_rig
from phytoscan.app import run
from phytoscan.app.calibrating.corner_tables import read_booth_corners
from phytoscan.app.calibrating.live import calibrate_booth_live, calibrate_projector_live, calibrate_turntable_live
from phytoscan.app.calibrating.recorded import calibrate_booth, calibrate_projector, calibrate_turntable
from phytoscan.app.capturing.import_views import import_views
from phytoscan.app.capturing.scan import scan
from phytoscan.app.clouds.carve import load_booth
from phytoscan.app.clouds.reconstruct import reconstruct
from phytoscan.calibration.booth import solve_booth
from phytoscan.calibration.checking import check_board
from phytoscan.calibration.mat import pose_from_mat
from phytoscan.calibration.plant_check import check_silhouettes
from phytoscan.calibration.targets.boards import MATS, parse_board
from phytoscan.calibration.targets.detection import detect_board
from phytoscan.core.camera import Camera
from phytoscan.core.geometry import invert, rigid, transform_points
from phytoscan.simulation.booth import booth_calibration
from phytoscan.simulation.rendering.look import Look
from phytoscan.simulation.structured_light import Stage
from phytoscan.simulation.turntable_rig import sphere

PROJECTORS = {
    "sl-slstudio": ("calseq*", "chessboard:13x9:10", "slstudio-2x3", "1824x1140"),
    "sl-procam-graycode-calib": ("capture_*", "chessboard:9x7:75", "opencv-gray", "1024x768"),
}
AXES = {"tilt": (1, 0, 0), "pan": (0, 1, 0), "roll": (0, 0, 1)}


def real_projector(folder: Path):
    poses, board, patterns, size = PROJECTORS[folder.name]
    return calibrate_projector(sorted(folder.glob(poses)), board, patterns=patterns, projector=size)


def real_webcams(folder: Path):
    """Our result; the RMS of triangulating every corner with ours and with the author's; the worst distance's share."""
    board = parse_board("charuco:4x5:54")
    result = calibrate_booth(folder / "xy.csv", board, size="1280x720")
    stored = tomllib.loads((folder / "camera_array.toml").read_text())["cameras"].values()
    theirs = [
        Camera("", c["size"], c["matrix"], c["distortions"], rigid(c["rotation"], 1000 * np.array(c["translation"])))
        for c in stored
    ]
    ours, sightings = result.calibration.cameras, read_booth_corners(folder / "xy.csv", board, (1280, 720))
    pixels = np.full((len(ours), len(sightings), len(board.points), 2), np.nan)
    for pose, views in enumerate(sightings.values()):
        for index, camera in enumerate(ours):
            if camera.name in views:
                pixels[index, pose, views[camera.name].ids] = views[camera.name].pixels
    pixels = pixels[:, np.isfinite(pixels[..., 0]).sum(axis=0) > 1]

    def rms(cameras):
        points = triangulate(cameras, pixels)
        return float(np.sqrt(np.nanmean(((np.array([c.project(points) for c in cameras]) - pixels) ** 2).sum(axis=2))))

    distances = pdist([c.centre for c in ours]) / pdist([c.centre for c in theirs])
    return result, rms(ours), rms(theirs), float(np.abs(distances - 1).max())


def real_turntable(folder: Path):
    return calibrate_turntable(folder / "corners.csv", "chessboard:8x6:47", size="2056x2454")


def real() -> None:
    keys = ("rms_px", "rms_with_rejected_px", "held_out_rms_px", "rejected_share", "uncertainty_mm")
    results = {name: real_projector(folder) for name in PROJECTORS if (folder := real_data(name))}
    if folder := real_data("board-corners"):
        results["four webcams"], *scores = real_webcams(folder / "four-webcams")
        print_table("Real webcams", ["triangulated, px", "with the author's, px", "worst distance, share"], [scores])
        results["turntable"] = table = real_turntable(folder / "turntable")
        row = table.calibration.cameras[0].matrix[0, 0], table.figures["camera_to_axis_mm"], table.figures["scale"]
        print_table("Real turntable", ["focal length, px", "to the axis, mm", "scale"], [[f"{v:.6g}" for v in row]])
    rows = [(name, *(result.figures[key] for key in keys), result.verdict) for name, result in results.items()]
    print_table("Real data", ["data", *keys, "verdict"], rows)


def real_tomato(folder: Path, scratch: Path, source: str = "annotations"):
    """The calibration and the silhouettes by camera, from the annotations or from the photographs alone."""
    kind = {"masks" if source == "annotations" else "images": folder / source}
    capture = import_views(folder / "camera_poses", scratch / source, **kind)
    frames = load_booth(capture)
    return capture.calibration, dict(zip((c.name for c in frames.cameras), frames.silhouettes(), strict=True))


def _knock_rows(label, check, calibration, names):
    rows = [(label, "untouched", "no alarm" if check(calibration).passed else "ALARM", "", "")]
    for turn, axis in AXES.items():
        signed = {name: 0.2 * (-1) ** index for index, name in enumerate(names)}
        found = {name: check(knocked(calibration, name, axis, degrees)).moved for name, degrees in signed.items()}
        right = [moved[0].degrees for name, moved in found.items() if [one.camera for one in moved] == [name]]
        wrong = sum(one.camera != name for name, moved in found.items() for one in moved)
        sizes = f"{min(right):.2f} to {max(right):.2f}" if right else ""
        rows.append((label, f"{turn} by 0.2 degrees", f"{len(right)} of {len(names)}", wrong, sizes))
    return rows


def check() -> None:
    truth, rng = booth_calibration(distortion=True), np.random.default_rng(0)
    pose = board_poses(truth, BOOTH_BOARD, 2, rng)["pose_000"]
    views = {c.name: detect_board(photograph(c, BOOTH_BOARD, pose, rng), BOOTH_BOARD) for c in truth.cameras}
    names = [name for name, found in views.items() if found.usable(BOOTH_BOARD)]
    rows = _knock_rows("rendered board", lambda rig: check_board(rig, BOOTH_BOARD, views), truth, names)
    for source in ("annotations", "images") if (folder := real_data("maxi-marvin-tomato")) else ():
        with tempfile.TemporaryDirectory() as scratch:
            calibration, masks = real_tomato(folder, Path(scratch), source)
        rows += _knock_rows(
            f"real tomato, {source}", lambda rig, m=masks: check_silhouettes(rig, m), calibration, masks
        )
    print_table("Which camera moved", ["from", "case", "named", "others blamed", "degrees reported"], rows)


def rendered_booth(seed: int, scale: float = 1.0, poses: int = 36):
    """A random booth with distortion, calibrated from rendered pictures. Returns the truth and the result."""
    rng = np.random.default_rng(seed)
    truth, look = booth_calibration(scale, True, rng), Look.draw(rng)
    sightings = {
        name: {
            camera.name: detect_board(photograph(camera, BOOTH_BOARD, pose, rng, look=look, grey=True), BOOTH_BOARD)
            for camera in truth.cameras
            if (pose[:3, 3] - camera.centre) @ pose[:3, 2] > 0  # The others see its blank back.
        }
        for name, pose in board_poses(truth, BOOTH_BOARD, poses, rng).items()
    }
    return truth, solve_booth(BOOTH_BOARD, sightings, "origin", POT, truth.bounds)


def booth() -> None:
    rows = []
    for seed in range(20, 40):
        truth, result = rendered_booth(seed)
        absolute, aligned = volume_errors(truth.cameras, result.calibration.cameras, truth.bounds)
        stated = result.figures["uncertainty_mm"], result.figures["uncertainty_from_origin_mm"]
        rows.append((seed, result.verdict, result.figures["held_out_rms_px"], aligned, stated[0], absolute, stated[1]))
    header = ["seed", "verdict", "held out, px", "worst point, mm", "stated", "from the origin, mm", "stated"]
    print_table("Rendered booths", header, rows)
    print(f"\nCovered: {sum(r[3] <= r[4] for r in rows)} of 20, and from the origin {sum(r[5] <= r[6] for r in rows)}")


def booth_scan(scratch: Path, scale: float = 1.0):
    """Calibrate live, scan and reconstruct: voxels against those under the truth, and the share of identical points."""
    with open_rig("booth-sim", simulation={"scale": scale}) as rig:
        rig.scene.truth = truth = booth_calibration(scale, distortion=True)
        rig.calibration = calibrate_booth_live(rig, BOOTH_BOARD).calibration
        rig.scene.place(rig.scene.plant.mesh)
        capture = scan(rig, "plant", scratch / "booth")
    ours, best = reconstruct(capture), reconstruct(capture, calibration=truth)
    apart = cKDTree(best.cloud.xyz).query(ours.cloud.xyz)[0]
    return ours.summary["voxels"] / best.summary["voxels"], float(np.mean(apart < 1e-3)), ours.summary["flags"]


def turntable_scans(scratch: Path):
    truth = replace(tilted_rig(), turntable=replace(tilted_rig().turntable, scale=-1.003))
    with open_rig("turntable-sim") as rig:
        rig.scene.truth, rig.scene.optics, panicle = truth, HARSH, rig.scene.plant.mesh
        alone = calibrate_turntable_live(rig, "charuco:10x8:18", calibration=replace(truth, turntable=None)).calibration
        optics = calibrate_projector_live(rig, "charuco:10x8:18").calibration
        rig.calibration = found = calibrate_turntable_live(rig, "charuco:10x8:18", calibration=optics).calibration
        clouds = []
        for name, mesh in (("sphere", sphere(25, (12, 5, 108))), ("panicle", panicle)):
            rig.scene.place(mesh)
            clouds.append(reconstruct(scan(rig, name, scratch / name)).cloud.xyz.astype(float))
    rows = [
        (label, *axis_errors(truth, c), f"{c.turntable.scale:.5f}")
        for label, c in (("true", alone), ("its own", found))
    ]
    print_table("Rendered turntable, scale -1.003", ["camera", "axis, degrees", "table's centre, mm", "scale"], rows)

    # Where the table's x points is arbitrary, so only that turn is taken from the truth.
    turn = (
        truth.turntable.table_from_world()
        @ invert(truth.cameras[0].camera_from_world)
        @ found.turntable.world_from_table()
    )
    angle = np.arctan2(turn[1, 0], turn[0, 0])
    xyz = transform_points(
        rigid([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]), clouds[1]
    )
    visible = Stage(panicle).visible_surface(truth, np.arange(15) * 24.0)
    row = (
        f"{fit_sphere(clouds[0])[1]:.3f}",
        float(np.sqrt(np.mean(mesh_distances(xyz, panicle) ** 2))),
        covered(visible.xyz, xyz).mean(),
    )
    print_table("Turntable scans under its own calibration", ["25 mm sphere", "panicle, mm RMS", "covered"], [row])


def scans() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        turntable_scans(Path(scratch))
        header = ["voxels, as a share of those under the truth", "identical points", "flags"]
        voxels, *rest = booth_scan(Path(scratch))
        print_table("Booth scan under its own calibration", header, [(f"{voxels:.4f}", *rest)])


def photo_turntable() -> None:
    """Calibrate live, scan and run, all with the default settings. The truth is used only for the score."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, truths = Path(scratch), {}
        result = calibrate_turntable_live("photo-turntable-sim", BOOTH_BOARD, folder / "rig.json")
        with open_rig("photo-turntable-sim", calibration=folder / "rig.json") as rig:
            for plant in ("P1", "P2", "P3", "P4", "P5"):
                scan(rig, plant, folder / "captures" / plant)
                truths[plant] = rig.scene.plant.trait("height")
        run(sorted((folder / "captures").iterdir()), folder / "results", jobs=1)
        with (folder / "results" / "traits.csv").open(encoding="utf-8-sig") as table:
            heights = [row for row in csv.DictReader(table) if row["trait"] == "height"]
    degrees, millimetres = axis_errors(rig.scene.truth, result.calibration)
    print(f"Calibration {result.verdict}: axis off by {degrees:.3f} degrees and {millimetres:.2f} mm")
    rows = [
        (h["plant"], truths[h["plant"]], h["value"], f"{float(h['value']) / truths[h['plant']] - 1:+.1%}", h["flag"])
        for h in heights
    ]
    print_table("One camera and a turntable", ["plant", "height, mm", "measured", "error", "flag"], rows)


def mat() -> None:
    """Where a point 300 mm above the mat is triangulated, from 30 pictures taken at one height."""
    rows, point = [], np.array([[50.0, -40, 300]])
    for elevation in (20, 35, 50):
        truth, pictures = walk_round_mat(MATS["a3"], 30, np.random.default_rng(elevation), elevation=elevation)
        found = pose_from_mat({name: partial(np.asarray, picture) for name, picture in pictures.items()})
        posed = [camera for camera in truth if camera.name not in found.left_out]
        placed = triangulate(found.cameras, np.array([camera.project(point) for camera in posed]))
        rows.append((elevation, len(posed), found.quality.verdict, float(np.linalg.norm(placed - point))))
    print_table("A rendered walk round the A3 mat", ["degrees up", "posed of 30", "verdict", "error, mm"], rows)


def main() -> None:
    for part in (real, check, booth, scans, photo_turntable, mat):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()


if __name__ == "__main__":
    main()
