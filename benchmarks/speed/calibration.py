"""Solving a booth of 15 cameras and 60 poses, beside finding its corners on all cores and beside OpenCV."""

import sys
import time

import cv2
import numpy as np

from benchmarks.scenes.calibration import BOOTH_BOARD, POT, board_poses, exact_sightings, photograph
from benchmarks.timing import best_of, print_table
from phytoscan.calibration.booth import solve_booth
from phytoscan.calibration.targets.detection import detect_board
from phytoscan.core.threads import parallel_map, thread_count
from phytoscan.simulation.booth import booth_calibration


def main() -> None:
    rng, truth = np.random.default_rng(0), booth_calibration(distortion=True)
    poses = board_poses(truth, BOOTH_BOARD, 60, rng)
    # Rendering costs more than detecting, so by default a fifth of the pictures stand for all.
    shown = list(poses)[:: 1 if "--full" in sys.argv else 5]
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
    ours, opencv = ours * len(poses) / len(shown), opencv * len(poses) / len(shown)
    solving = best_of(lambda: solve_booth(BOOTH_BOARD, sightings, "origin", POT, truth.bounds), repeats=2)
    scaled = "" if len(shown) == len(poses) else f", scaled from {15 * len(shown)}"
    rows = [
        (f"Find the corners in 900 pictures in memory{scaled}", ours, 1.0),
        ("The same with OpenCV's CharucoDetector", opencv, opencv / ours),
        ("Solve, with held-out poses and uncertainty", solving, solving / ours),
    ]
    title = f"Calibrating a simulated booth: 15 cameras, 60 poses, {thread_count()} threads"
    print_table(title, ["job", "seconds", "against finding corners"], rows)


if __name__ == "__main__":
    main()
