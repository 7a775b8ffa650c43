"""Decoding beside NumPy and opencv-contrib, and a whole turntable scan.

opencv-contrib cannot share an environment with our OpenCV. To include it:

    pip install --no-deps --target FOLDER opencv-contrib-python-headless
    PHYTOSCAN_CONTRIB=FOLDER python -m benchmarks turntable
"""

import os
import subprocess
import sys

import cv2
import numpy as np

from benchmarks.scenes.turntable import save_scan, simulate_scan, tilted_rig
from benchmarks.speed.rows import Job, Race
from benchmarks.timing import best_of, measure_command
from phytoscan.core.patterns.named import pattern_sequence
from phytoscan.reconstruction.structured_light.decoding.stack import decode
from phytoscan.simulation.rice import grow_rice
from phytoscan.simulation.turntable_rig import sphere

PROJECTOR = (1024, 768)

# Its decoder takes two cameras' stacks, so half of the time is one camera's.
CONTRIB = """
import sys, time, cv2, numpy as np
frames, pattern = list(np.load(sys.argv[1])), cv2.structured_light.GrayCodePattern.create(1024, 768)
black, white = np.zeros_like(frames[0]), np.maximum(frames[0], frames[1])
start = time.perf_counter()
pattern.decode([frames, frames], None, [black, black], [white, white])
print((time.perf_counter() - start) / 2)
"""


def lit_plane(sequence):
    """A 1280 x 1024 stack in which every pixel is lit: the decoder's worst case."""
    rng, to_projector = np.random.default_rng(0), np.array([[0.76, 0.02, 10.3], [-0.01, 0.70, 25.6]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    frames = [cv2.warpAffine(bitmap, to_projector, (1280, 1024), flags=flags) for bitmap in sequence.bitmaps()]
    return np.stack([cv2.addWeighted(f, 0.7, rng.integers(15, 21, f.shape, np.uint8), 1, 0) for f in frames])


def numpy_gray(frames, contrast=None):
    """Whole-pixel columns and rows. With `contrast`, also the pixels at which every pair differs by that much."""
    codes, good = [], np.ones(frames.shape[1:], bool)
    for stack in (frames[:20], frames[20:]):
        code, bit = np.zeros(good.shape, np.uint16), np.zeros(good.shape, bool)
        for plane, inverse in zip(stack[::2], stack[1::2], strict=True):
            bit ^= plane > inverse
            code = code << 1 | bit
            if contrast:
                good &= np.maximum(plane, inverse) - np.minimum(plane, inverse) >= contrast
        codes.append(code)
    return codes, good


def numpy_subpixel(frames):
    """The job that phytoscan does: a place within the stripe, mixed pixels rejected, and a confidence."""
    results = []
    for stack in (frames[:20], frames[20:]):
        code, bit = np.zeros(stack.shape[1:], np.uint16), np.zeros(stack.shape[1:], bool)
        left, right, weakest = np.full((3, *code.shape), 255, np.uint8)
        strongest = np.zeros_like(left)
        for step, (plane, inverse) in enumerate(zip(stack[::2], stack[1::2], strict=True)):
            margin = np.maximum(plane, inverse) - np.minimum(plane, inverse)
            bit ^= plane > inverse
            code, strongest = code << 1 | bit, np.maximum(strongest, margin)
            if step < 8:
                weakest = np.minimum(weakest, left * bit + right * ~bit)
            left, right = margin * bit + left * ~bit, right * bit + margin * ~bit
        near, contrast = left.astype(np.float32), strongest.astype(np.float32)
        good = (strongest >= 10) & (weakest >= strongest >> 1)
        place = code + (near + 0.5) / (near + right + 1) - 0.5
        results.append((np.where(good, place, np.nan), good * weakest / (contrast + 10)))
    return results


def numpy_phase(frames):
    """Sub-pixel columns from the default layout: six steps of period 16, and seven Gray pairs."""
    code, bit = np.zeros(frames.shape[1:], np.uint16), np.zeros(frames.shape[1:], bool)
    for plane, inverse in zip(frames[8::2], frames[9::2], strict=True):
        bit ^= plane > inverse
        code = code << 1 | bit
    shifts = np.arange(6, dtype=np.float32) * np.float32(np.pi / 3)
    sine, cosine = np.tensordot(np.array([np.sin(shifts), np.cos(shifts)]), frames[2:8].astype(np.float32), 1)
    phase = np.arctan2(sine, cosine) / np.float32(2 * np.pi)
    columns = 16 * (phase + np.rint(code.astype(np.float32) / 2 + 0.22 - phase))
    return np.where(sine * sine + cosine * cosine > 15**2, columns, np.nan)


def contrib_seconds(frames, location, folder):
    np.save(folder / "frames.npy", frames)
    command = [sys.executable, "-c", CONTRIB, folder / "frames.npy"]
    return float(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": location}, text=True))


def decoding(folder, full):
    gray, phase = pattern_sequence("opencv-gray", PROJECTOR, frames=40), pattern_sequence("phase", PROJECTOR)
    frames, fringes = lit_plane(gray), lit_plane(phase)
    assert np.abs(decode(frames, gray).columns - numpy_gray(frames)[0][0]).max() <= 0.5
    assert np.abs(decode(frames, gray).columns - numpy_subpixel(frames)[0][0]).max() < 0.2
    assert np.abs(decode(fringes, phase).columns - numpy_phase(fringes)).max() < 0.01
    ours, ours_phase = best_of(lambda: decode(frames, gray), 30), best_of(lambda: decode(fringes, phase), 30)
    job = "Decode 40 Gray-code frames"
    yield Race(job, ours, "NumPy", best_of(lambda: numpy_subpixel(frames), 10))
    yield Race("Decode 22 phase frames", ours_phase, "NumPy", best_of(lambda: numpy_phase(fringes), 10))
    if contrib := os.environ.get("PHYTOSCAN_CONTRIB"):
        yield Race(job, ours, "opencv-contrib", contrib_seconds(frames, contrib, folder))
    if full:
        yield Race(job, ours, "NumPy, whole pixels", best_of(lambda: numpy_gray(frames, 5), 10))
        yield Race(job, ours, "NumPy, whole pixels, rejecting none", best_of(lambda: numpy_gray(frames), 10))


def measure(folder, full):
    yield from decoding(folder, full)
    subjects = {"panicle": grow_rice(np.random.default_rng(21), "open").mesh}
    if full:
        subjects["200 mm sphere"] = sphere(200, (0, 0, 105))
    for name, mesh in subjects.items():
        scan = simulate_scan(mesh, tilted_rig())
        yield Job(f"Simulated {name}, 15 stops: in memory", best_of(scan.reconstruct, 2, warm_up=False))
        capture = save_scan(scan, folder / name).folder
        del scan
        yield Job(f"Simulated {name}: `reconstruct`", *measure_command("reconstruct", capture, "-o", folder / "a.ply"))
