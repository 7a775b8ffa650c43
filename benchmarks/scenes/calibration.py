"""Simulated calibration sessions, and how to score a calibration against the truth. Tests use these too."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from phytoscan.app.calibrating.operators import follow
from phytoscan.calibration.guidance import DEPTHS, LEANS, PLACES, Advice
from phytoscan.calibration.targets.boards import parse_board
from phytoscan.calibration.targets.detection import Detection
from phytoscan.calibration.targets.printing import board_picture
from phytoscan.core.camera import Camera
from phytoscan.core.geometry import invert, look_at, rigid, rotation_about, transform_points
from phytoscan.simulation.booth import render_silhouettes
from phytoscan.simulation.rendering.boards import render_board
from phytoscan.simulation.turntable_rig import cylinder

BOOTH_BOARD = parse_board("charuco:8x11:33")
POT = (200.0, 200.0, 0.0)


def board_poses(truth, board, count, rng, origin=True):
    """`world_from_board` by pose name: the origin, then poses shown to each camera in turn."""
    poses = {"origin": follow("origin", truth, board, rng)} if origin else {}
    for index in range(count - origin):
        camera = truth.cameras[index % len(truth.cameras)].name
        advice = Advice(camera, rng.choice(PLACES), list(LEANS)[index % 4], rng.choice(DEPTHS))
        poses[f"pose_{index:03d}"] = follow(advice, truth, board, rng)
    return poses


def exact_corners(camera, board, world_from_board, rng, noise=0.1, points=None):
    """What a detector would find, by OpenCV's projection. `points` replaces the board's, for one that is flawed."""
    pose = camera.camera_from_world @ world_from_board
    local = transform_points(pose, board.points if points is None else points)
    pixels = cv2.projectPoints(local, np.zeros(3), np.zeros(3), camera.matrix, camera.distortion)[0].reshape(-1, 2)
    facing = local @ pose[:3, 2] > 0.35 * np.linalg.norm(local, axis=1)
    ids = np.flatnonzero(
        facing & (local[:, 2] > 0) & ((pixels > 0) & (pixels < np.subtract(camera.size, 1))).all(axis=1)
    )
    return Detection(ids, pixels[ids] + rng.normal(0, noise, (len(ids), 2)), camera.size)


def exact_sightings(cameras, board, poses, rng, **options):
    return {
        name: {c.name: exact_corners(c, board, pose, rng, **options) for c in cameras} for name, pose in poses.items()
    }


def photograph(camera, board, world_from_board, rng=None, texture=None, **options):
    """A rendered picture of the board on paper with a margin of half a square."""
    texture = np.pad(board_picture(board), 60, constant_values=255) if texture is None else texture
    paper = world_from_board @ rigid(np.eye(3), [-board.square / 2, -board.square / 2, 0])
    return render_board(camera, texture, tuple(np.add(board.size, board.square)), paper, rng, **options)


def walk_round_mat(spec, count, rng, scale=1.0, elevation=35.0, distance=650.0):
    """True cameras, and their pictures by name, of a phone carried round a mat with a pot on it, at one height."""
    mat, cameras, pictures = parse_board(spec), [], {}
    matrix, lens = np.array([[1500.0, 0, 724], [0, 1500, 955], [0, 0, 1]]), np.array([0.06, -0.1, 0, 0, 0])
    for number in range(count):
        bearing, rise = np.radians([360 * number / count, rng.normal(elevation, 2)])
        eye = rng.normal(distance, 20) * np.array(
            [np.cos(bearing) * np.cos(rise), np.sin(bearing) * np.cos(rise), np.sin(rise)]
        )
        pose = look_at(eye, rng.normal([0, 0, 120], 15), np.append(rng.normal(0, 0.03, 2), 1))
        cameras.append(camera := Camera(f"view_{number:02d}", (1440, 1920), matrix, lens, pose).scaled(scale))
        picture = photograph(camera, mat, rigid(np.diag([1.0, -1, -1])) @ rigid(np.eye(3), -mat.centre), rng)
        picture[render_silhouettes(cylinder(90, 100), [camera])[0]] = (70, 45, 35)
        pictures[camera.name] = picture
    return cameras, pictures


def triangulate(cameras, pixels):
    """(n, 3) points nearest to the rays of `pixels` (cameras, n, 2), which are NaN where unseen."""
    normal, pull = 0.0, 0.0
    for camera, own in zip(cameras, pixels, strict=True):
        rays = camera.rays(np.nan_to_num(own))
        across = (np.eye(3) - rays[:, :, None] * rays[:, None, :]) * np.isfinite(own[:, :1, None])
        normal, pull = normal + across, pull + across @ camera.centre
    return np.linalg.solve(normal, pull[..., None])[..., 0]


def volume_errors(true_cameras, cameras, bounds, least=3):
    """The worst error in mm of points throughout `bounds` that `least` cameras see: as it is, and after a rigid fit."""
    points = bounds[0] + np.indices((11, 11, 11)).reshape(3, -1).T / 10 * np.ptp(bounds, axis=0)
    pixels = np.array([camera.project(points) for camera in true_cameras])
    pixels[~((pixels > 0) & (pixels < np.array([c.size for c in true_cameras])[:, None] - 1)).all(axis=2)] = np.nan
    seen = np.isfinite(pixels[..., 0]).sum(axis=0) >= least
    points, found = points[seen], triangulate(cameras, pixels[:, seen])
    true, centred = points - points.mean(axis=0), found - found.mean(axis=0)
    aligned = Rotation.align_vectors(true, centred)[0].apply(centred)
    return float(np.linalg.norm(found - points, axis=1).max()), float(np.linalg.norm(aligned - true, axis=1).max())


def knocked(calibration, name, axis, degrees=0.2):
    """The rig with one camera turned about its centre. `axis` is in that camera's frame."""
    turn = rigid(rotation_about(axis, degrees))
    cameras = [
        replace(c, camera_from_world=turn @ c.camera_from_world) if c.name == name else c for c in calibration.cameras
    ]
    return replace(calibration, cameras=tuple(cameras))


def axis_errors(truth, found):
    """Degrees and mm by which a calibration's axis and table centre miss the truth, as its camera sees them."""
    true_from_found = invert(truth.cameras[0].camera_from_world) @ found.cameras[0].camera_from_world
    tilt = np.linalg.norm(true_from_found[:3, :3] @ found.turntable.axis - truth.turntable.axis)
    return float(np.degrees(tilt)), float(
        np.linalg.norm(transform_points(true_from_found, found.turntable.origin) - truth.turntable.origin)
    )
