"""Solving a booth of 15 cameras and 60 poses, and finding its corners beside OpenCV. `--full` adds 600 poses."""

import time
from functools import partial

import cv2
import numpy as np

from benchmarks.scenes.calibration import BOOTH_BOARD, POT, board_poses, exact_sightings, photograph
from benchmarks.speed.rows import Job, Race
from benchmarks.timing import best_of
from phytoscan.calibration.booth import solve_booth
from phytoscan.calibration.targets.detection import detect_board
from phytoscan.core.threads import parallel_map
from phytoscan.simulation.booth import booth_calibration


def measure(folder, full):
    rng, truth = np.random.default_rng(0), booth_calibration(distortion=True)
    poses = board_poses(truth, BOOTH_BOARD, 60, rng)
    # Rendering costs more than detecting, so by default a tenth of the pictures stand for all.
    shown = list(poses)[:: 1 if full else 10]
    sightings, ours, opencv = exact_sightings(truth.cameras, BOOTH_BOARD, poses, rng), 0.0, 0.0
    for name in shown:
        pictures = parallel_map(
            lambda camera, pose=poses[name]: photograph(
                camera, BOOTH_BOARD, pose, grey=True, rng=np.random.default_rng(1)
            ),
            truth.cameras,
        )
        start = time.perf_counter()
        found = parallel_map(lambda picture: detect_board(picture, BOOTH_BOARD), pictures)
        middle = time.perf_counter()
        parallel_map(lambda picture: cv2.aruco.CharucoDetector(BOOTH_BOARD.charuco()).detectBoard(picture), pictures)
        ours, opencv = ours + middle - start, opencv + time.perf_counter() - middle
        sightings[name] = {camera.name: one for camera, one in zip(truth.cameras, found, strict=True)}
    count = len(shown) * len(truth.cameras)
    yield Race("Find a ChArUco board", ours / count, "OpenCV", opencv / count)
    cases = [sightings]
    if full:
        cases.append(exact_sightings(truth.cameras, BOOTH_BOARD, board_poses(truth, BOOTH_BOARD, 600, rng), rng))
    for case in cases:
        seconds = best_of(partial(solve_booth, BOOTH_BOARD, case, "origin", POT, truth.bounds), 2, warm_up=False)
        yield Job(f"Calibrate 15 simulated cameras, {len(case)} poses", seconds)
