"""Refining camera poses from silhouettes alone.

With true poses, the ray through any outline pixel touches the plant, so somewhere along it every other view sees plant.
This is a bundle adjustment on that fact: each ray has one point that slides along it, and the residuals are that
point's distances from the other silhouettes. It needs no voxels.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.geometry import rigid
from phytoscan.core.numba_internals import allocation_free
from phytoscan.core.threads import parallel_map, parallel_ranges
from phytoscan.reconstruction.carving.packed_masks import Masks, pack_masks
from phytoscan.reconstruction.carving.repair.outlines import gap_and_slope, outline_pixels, place_on_rays
from phytoscan.reconstruction.carving.volume import clip_rays, find_shared_volume
from phytoscan.reconstruction.views.lens_table import lens_of, lens_table, moved_table, pixel_size

MAX_VIEWS = 400

_RAYS = 3000  # Through the outlines of all views together.
_LONGEST_SIDE = 2600  # Larger masks are reduced, so that `outlines.REACH` stays about a hundredth of the frame.
_ROUNDS = 12  # Or up to four times as many, while some camera is still on its way.
_SEARCH_ROUNDS = (4, 8, *range(13, 4 * _ROUNDS, 2))  # In the others, each point only looks nearby.
# How readily each freedom is used: pan, tilt, roll, orbit round the plant either way, and distance.
_FREEDOM = np.array([1.0, 1.0, 1.0, 0.5, 0.5, 0.5])
_RELUCTANCE = 0.02  # The cost of moving a camera by a pixel, for each of its rays, in squared pixels of misses.
_LEAST_KEPT = 0.9  # Of the rays. A fit that loses more has only pushed them out of reach.
# Most outline points also slide along the outline, which the linear model cannot foresee, so its steps fall short.
_MOMENTUM, _STRIDE = 0.6, 2.0
_SLIDE_DAMPING = 0.1  # Of a view's whole slope: it keeps a point from sliding far where its ray grazes an outline.
_LEAST_RADIUS = 0.02  # Of the camera's distance. A smaller plant would let the camera roll without limit.
_FEWEST_RAYS = 40  # Sampled in each view, however many views there are.
_LAST_SCALE_PX = 1.5  # The miss past which a ray counts less in the end: what the pixel grid explains.
_FIRST_SCALE_PX = 12  # The same at the start.
_NARROWING = 0.6  # Its factor from round to round.
_FEWEST_PLACED = 10  # Rays for each view. Fewer do not fix its six freedoms.


@dataclass(frozen=True, eq=False)
class PoseFit:
    """Refined `cameras`, and `shift_px` (V,): how far the plant moved in each picture, as a root mean square.

    `before_px` and `after_px` are the mean distance by which outline rays miss the other silhouettes. `rays` is how
    many rays came near enough to count; with few, the fit means little.
    """

    cameras: list[Camera]
    shift_px: np.ndarray
    before_px: float
    after_px: float
    rays: int


@allocation_free
def _normal_equations(
    table: np.ndarray,
    masks: Masks,
    rays: np.ndarray,
    scale: float,
    work: np.ndarray,
    views: np.ndarray,
    system: np.ndarray,
) -> None:
    """Add each ray's terms to `system` (6 V + 1, 6 V + 1), whose last row and column are the residual's.

    A view's six unknowns move the world as that view sees it: a shift, then a turn about the origin. The ray's own view
    moves the ray, and so has the opposite effect. Sliding along the ray is eliminated.
    """
    size = len(system) - 1
    term, slide = work[0], work[1]
    for ray in rays:
        if not 0 < ray[10] < np.inf or np.isnan(ray[9]):
            continue
        x, y, z, own = ray[0] + ray[9] * ray[3], ray[1] + ray[9] * ray[4], ray[2] + ray[9] * ray[5], int(ray[8])
        weight, stiffness, used = 1 / (1 + ray[10] / scale**2), 0.0, 7
        views[0], slide[:7] = size, 0
        for k in range(6):
            views[1 + k] = 6 * own + k
        for view in range(len(table)):
            gap, gx, gy, gz = gap_and_slope(masks, view, lens_of(table, view), x, y, z)
            if view == own or gap == 0:
                continue
            along = gx * ray[3] + gy * ray[4] + gz * ray[5]
            stiffness += along * along + _SLIDE_DAMPING * (gx * gx + gy * gy + gz * gz)
            term[0] = gap
            for k, slope in enumerate((gx, gy, gz, y * gz - z * gy, z * gx - x * gz, x * gy - y * gx)):
                term[1 + k], term[7 + k] = -slope, slope
                views[used + k], slide[used + k] = 6 * view + k, slope * along
                slide[1 + k] -= slope * along
            for i in range(13):
                for j in range(13):
                    a, b = views[i if i < 7 else used + i - 7], views[j if j < 7 else used + j - 7]
                    system[a, b] += weight * term[i] * term[j]
            used += 6
        for i in range(used if stiffness > 0 else 0):
            for j in range(used):
                system[views[i], views[j]] -= weight * slide[i] * slide[j] / stiffness


def _freedoms(camera: Camera, plant: np.ndarray) -> np.ndarray:
    """(6, 6): world shifts and turns, as columns, that each move the plant (N, 3) by about a pixel in this view."""
    right, down, forward = camera.camera_from_world[:3, :3]
    middle, eye = plant.mean(axis=0), camera.centre
    distance, pixel = np.linalg.norm(middle - eye), pixel_size(camera, middle)
    radius = max(np.sqrt(plant.var(axis=0).sum()), _LEAST_RADIUS * distance)
    turns = [
        (down, eye, distance),
        (right, eye, distance),
        (forward, eye, radius),
        (down, middle, radius),
        (right, middle, radius),
    ]
    axes, pivots, levers = map(np.array, zip(*turns, strict=True))
    columns = np.hstack([np.cross(pivots, axes), axes]) * pixel / levers[:, None]
    return np.column_stack([*columns, [*(middle - eye) * pixel / radius, 0, 0, 0]]) * _FREEDOM


def _transforms(basis: np.ndarray, state: np.ndarray) -> np.ndarray:
    """(V, 4, 4): how the world moves for each view, given the (V, 6) unknowns of `basis` (V, 6, 6)."""
    shifts, turns = np.split(np.einsum("via,va->vi", basis, state), 2, axis=1)
    # The shift that a turn about a far pivot needs is right to second order once it is turned by half as much.
    shifts = shifts + np.cross(turns, shifts) / 2
    return np.array([rigid(cv2.Rodrigues(turn.copy())[0], shift) for turn, shift in zip(turns, shifts, strict=True)])


class _Outlines:
    """A sample of outline rays, in the rows that `outlines.place_on_rays` takes, and the present lens table."""

    def __init__(self, cameras: Sequence[Camera], masks: Masks, count: int) -> None:
        self.masks, self.shared = masks, find_shared_volume(cameras)
        self.start = self.table = lens_table(cameras)
        each = max(_FEWEST_RAYS, count // len(cameras))
        self.eyes = np.array([camera.centre for camera in cameras])
        self.directions = parallel_map(
            lambda view: cameras[view].rays(outline_pixels(masks, view, cameras[view].size, each)), range(len(cameras))
        )
        self.view = np.repeat(np.arange(len(cameras)), [len(rays) for rays in self.directions])
        self.rays = np.full((len(self.view), 11), np.nan)
        self.rays[:, 8] = self.view
        self.pixel = min(pixel_size(camera, self.shared.bounds.mean(axis=0)) for camera in cameras)

    def place(self, moves: np.ndarray, everywhere: bool) -> np.ndarray:
        """Find each ray's point after (V, 4, 4) `moves`. Returns the pixels by which each ray that has one misses."""
        rays, turns, self.table = self.rays, moves[:, :3, :3], moved_table(self.start, moves)
        rays[:, :3] = np.einsum("vi,vij->vj", self.eyes - moves[:, :3, 3], turns)[self.view]
        rays[:, 3:6] = np.vstack([directions @ turn for directions, turn in zip(self.directions, turns, strict=True)])
        rays[:, 6], rays[:, 7] = clip_rays(rays[:, :3], rays[:, 3:6], self.shared.bounds)
        scene = self.table, self.masks, rays, self.pixel, self.shared.quorum
        parallel_ranges(place_on_rays, len(rays), *scene, everywhere, grain=64)
        return np.sqrt(rays[~np.isnan(rays[:, 9]), 10])

    def points(self) -> np.ndarray:
        placed = self.rays[~np.isnan(self.rays[:, 9])]
        return placed[:, :3] + placed[:, 9:10] * placed[:, 3:6]

    def step(self, basis: np.ndarray, state: np.ndarray, scale: float) -> np.ndarray:
        """One Gauss-Newton step in the (V, 6) unknowns. Rays that miss by more than `scale` pixels count for less."""
        views, size = len(state), state.size

        def terms(rays: np.ndarray) -> np.ndarray:
            part, work = np.zeros((size + 1, size + 1)), np.empty((2, size + 13))
            _normal_equations(self.table, self.masks, rays, scale, work, np.empty(size + 13, np.int64), part)
            return part

        system = np.sum(parallel_map(terms, np.array_split(self.rays, 4)), axis=0)
        blocks = system[:size, :size].reshape(views, 6, views, 6).transpose(0, 2, 1, 3)
        matrix = (basis.transpose(0, 2, 1)[:, None] @ blocks @ basis).transpose(0, 2, 1, 3).reshape(size, size)
        gradient = np.einsum("via,vi->va", basis, system[:size, size].reshape(views, 6)).ravel()
        # A cost that grows with each camera's motion, not its square, lets one bumped camera take all of its own error.
        reluctance = np.repeat(_RELUCTANCE * len(self.rays) / views / (np.linalg.norm(state, axis=1) + 1), 6)
        return -np.linalg.solve(matrix + np.diag(reluctance), gradient + reluctance * state.ravel()).reshape(views, 6)


def _descend(outlines: _Outlines, basis: np.ndarray, error: float) -> tuple[np.ndarray, np.ndarray]:
    """The (V, 4, 4) moves that fit best, starting from a mean miss of `error` pixels, and the misses that remain."""
    state, velocity, travelled = np.zeros((len(basis), 6)), np.zeros((len(basis), 6)), []
    for round_ in range(1, 4 * _ROUNDS + 1):
        # Rays that miss widely count at first, and less with each round.
        scale_px = max(_LAST_SCALE_PX, 2 * error, _FIRST_SCALE_PX * _NARROWING**round_)
        velocity = _MOMENTUM * velocity + _STRIDE * outlines.step(basis, state, scale_px)
        state += velocity
        moves = _transforms(basis, state)
        misses = outlines.place(moves, everywhere=round_ in _SEARCH_ROUNDS)
        error = _mean(misses)
        travelled.append(np.linalg.norm(state[:, :3], axis=1))
        far_px, still_px = 10, 1
        if round_ >= _ROUNDS and not ((travelled[-1] > far_px) & (travelled[-1] > travelled[-5] + still_px)).any():
            break
    return moves, misses


def _mean(values: np.ndarray) -> float:
    return float(values.sum() / max(len(values), 1))


def _reduced(cameras: Sequence[Camera], masks: Sequence[np.ndarray]) -> tuple[list[Camera], Masks]:
    small = [
        camera if max(camera.size) <= _LONGEST_SIDE else camera.scaled(_LONGEST_SIDE / max(camera.size))
        for camera in cameras
    ]
    return small, pack_masks(
        [
            mask
            if mask.shape == camera.shape
            else cv2.resize((mask != 0).view(np.uint8), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
            for camera, mask in zip(small, masks, strict=True)
        ]
    )


def _shift(before: Camera, after: Camera, plant: np.ndarray) -> float:
    moves = np.linalg.norm(after.project(plant) - before.project(plant), axis=1)
    return _mean(moves[np.isfinite(moves)] ** 2) ** 0.5


def refine_poses(
    cameras: Sequence[Camera],
    masks: Sequence[np.ndarray],
    movable: Collection[int] | None = None,
    rays: int = _RAYS,
    enough: float = 0.0,
) -> PoseFit:
    """Move the cameras, or those numbered in `movable`, until their (h, w) silhouettes agree.

        fit = refine_poses(cameras, masks)
        bumped = cameras[fit.shift_px.argmax()]

    Errors of up to about 30 pixels are found. Cameras that agree with most of the others stay where they are, so the
    world's frame and scale are kept. More `rays` give a steadier fit. Nothing moves if they miss by no more than
    `enough` pixels, or if there are more than 400 views.
    """
    for camera, mask in zip(cameras, masks, strict=True):
        camera.check_image(mask.shape, "the mask")
    start, packed = _reduced(cameras, masks)
    outlines = _Outlines(start, packed, rays)
    before = outlines.place(np.tile(np.eye(4), (len(cameras), 1, 1)), everywhere=True)
    unmoved = PoseFit(list(cameras), np.zeros(len(cameras)), _mean(before), _mean(before), len(before))
    if len(before) < _FEWEST_PLACED * len(cameras) or _mean(before) <= enough or len(cameras) > MAX_VIEWS:
        return unmoved
    plant = outlines.points()
    free = [movable is None or view in movable for view in range(len(cameras))]
    basis = np.array([_freedoms(camera, plant) * moves for camera, moves in zip(start, free, strict=True)])
    moves, after = _descend(outlines, basis, _mean(before))
    if len(after) < _LEAST_KEPT * len(before):
        return unmoved
    refined = [replace(c, camera_from_world=c.camera_from_world @ move) for c, move in zip(cameras, moves, strict=True)]
    shifts = np.array([_shift(old, new, plant[::8]) for old, new in zip(cameras, refined, strict=True)])
    return PoseFit(refined, shifts, _mean(before), _mean(after), len(after))
