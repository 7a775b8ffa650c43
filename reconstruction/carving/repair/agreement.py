"""How well a hull explains its silhouettes, and which view is to blame where it does not.

Every silhouette pixel shows some part of the plant, so the ray through it must meet the hull. For a ray that does not,
the place on it that the fewest views reject tells why.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.numba_internals import allocation_free
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.hull import Hull
from phytoscan.reconstruction.carving.packed_masks import Masks, any_near, pick_pixels, pixel_at, pixels_at, place_of
from phytoscan.reconstruction.carving.volume import Grid, SharedVolume, clip_rays
from phytoscan.reconstruction.views.lens_table import lens_of, lens_table, project

MET, NARROWLY_MISSED, BLOCKED, UNEXPLAINED, ELSEWHERE = range(5)

_RAYS = 4000  # In all views together: enough to measure a share of one per cent.
_FEWEST_RAYS = 32  # In one view.
_SLACK = 0.008  # Of the frame's diagonal: what sway and a slightly wrong pose account for.
_STEPS = 768  # Along a ray that misses the hull.
_STEP_NUMBERS = np.arange(64.0)  # AVX2 cannot turn a loop's counter into floats.
_STRIDE = 0.35  # Voxels along a ray that is followed into the hull. It steps over only the very corner of one.
_PLASTIC = 0.7548776662  # Its multiples, less their whole parts, are spread evenly from the first on.
_LEAST_TRACED = 0.3  # Of all rays.
_LEAP_MARGIN = 0.3  # Voxels. Just under a stride, so that a leap over an empty chunk lands in the next.


@dataclass(frozen=True, eq=False)
class Agreement:
    """What became of the rays through each view's silhouette.

    `outcomes` (V, 5) is the share of each view's rays that met the hull, narrowly missed it, were blocked by a few
    views, have no explanation, or end on something outside the volume. `blame` (V, V) is the share of view i's rays
    that view j blocked, and `dissent` (V, V) the share that view j alone rejected, however narrowly.
    """

    outcomes: np.ndarray
    blame: np.ndarray
    dissent: np.ndarray

    @property
    def explained(self) -> float:
        """The share of the silhouettes that the hull explains or nearly explains, or that lies outside the volume."""
        return float(self.outcomes[:, [MET, NARROWLY_MISSED, ELSEWHERE]].sum() / max(self.outcomes.sum(), 1e-9))

    @property
    def missed(self) -> float:
        """The share of the plant, as pictured, that the hull lacks although the views nearly agree on it."""
        met, missed = self.outcomes[:, [MET, NARROWLY_MISSED]].T
        # Clutter beside the plant looks like a miss too, but only in some views.
        shares = (missed / np.maximum(met + missed, 1e-9))[met + missed > 0]
        return float(np.median(shares)) if len(shares) else 0.0

    @property
    def denied(self) -> float:
        """The share of the silhouettes that a few views flatly deny, and the rest agree on."""
        return float(self.outcomes[:, BLOCKED].mean())

    @property
    def stray(self) -> float:
        """The share of its silhouette that lies where most views see nothing, in the worse third of the views."""
        return float(np.quantile(self.outcomes[:, UNEXPLAINED], 2 / 3))

    @property
    def blocking(self) -> np.ndarray:
        """(V,) the share of the plant, as the other views picture it, that each view flatly denies."""
        traced = self.outcomes[:, [MET, NARROWLY_MISSED, BLOCKED]].sum(axis=1)
        # Where little can be traced at all there is no plant to deny, only clutter.
        return self.blame.sum(axis=0) / np.maximum(
            traced.sum() - traced, max(_LEAST_TRACED * self.outcomes.sum(), 1e-9)
        )

    @property
    def dissenting(self) -> np.ndarray:
        """(V,) the share of the other views' silhouettes that each view alone keeps out of the hull."""
        return self.dissent.sum(axis=0) / (len(self.dissent) - 1)

    @property
    def unsupported(self) -> np.ndarray:
        """(V,) the share of each view's silhouette that the other views flatly deny."""
        return self.outcomes[:, [BLOCKED, UNEXPLAINED]].sum(axis=1)


@allocation_free
def _meets(directory: np.ndarray, rows: np.ndarray, ray: np.ndarray) -> bool:
    """Whether a ray (start, unit direction, length; in voxels, within the grid) passes through an occupied voxel."""
    along = 0.0
    while along < ray[6]:
        x, y, z = int(ray[0] + along * ray[3]), int(ray[1] + along * ray[4]), int(ray[2] + along * ray[5])
        chunk = directory[np.uint64((x >> 4) + 1), np.uint64((y >> 4) + 1), np.uint64((z >> 4) + 1)]
        if chunk and rows[chunk - 1, z & 15, y & 15] >> (x & 15) & 1:
            return True
        along += _STRIDE
        if not chunk:
            leap = np.inf
            for axis in range(3):
                within = (ray[axis] + (along - _STRIDE) * ray[3 + axis]) % 16
                leap = min(leap, (16 - within if ray[3 + axis] > 0 else within + 1e-9) / abs(ray[3 + axis]))
            along += max(0.0, leap - _LEAP_MARGIN)
    return False


@allocation_free
def _vote(
    table: np.ndarray, masks: Masks, ray: np.ndarray, seeing: np.ndarray, against: np.ndarray, places: np.ndarray
) -> None:
    """At each step of a ray (start, step), count the views that see it and those that reject it."""
    x, y, z, dx, dy, dz = ray[0], ray[1], ray[2], ray[3], ray[4], ray[5]
    seeing[:], against[:] = 0, 0
    for view in range(len(table)):
        lens, start, stride = lens_of(table, view), masks.layout[view, 0], masks.layout[view, 1]
        for first in range(0, _STEPS, 64):
            framed = 0
            for i in range(64):
                step = _STEP_NUMBERS[i] + first
                u, v, _, seen = project(lens, x + step * dx, y + step * dy, z + step * dz)
                places[i] = place_of(stride, u if seen else 0.0, v if seen else 0.0)
                framed |= (1 if seen else 0) << i
            if not framed:
                continue
            rejected = framed & ~pixels_at(masks.bits, start, places)
            for i in range(64):
                seeing[np.uint64(first + i)] += framed >> i & 1
                against[np.uint64(first + i)] += rejected >> i & 1


@allocation_free
def _judge(
    table: np.ndarray,
    masks: Masks,
    directory: np.ndarray,
    rows: np.ndarray,
    in_grid: np.ndarray,
    in_shared: np.ndarray,
    quorum: int,
    work: np.ndarray,
    outcomes: np.ndarray,
    blame: np.ndarray,
) -> None:
    seeing, against = work[0], work[1]
    for n in range(len(in_grid)):
        # So many misses tell the story well enough, and they are what takes the time.
        if n - outcomes[MET] - outcomes[ELSEWHERE] >= max(16, len(in_grid) // 6):
            break
        if _meets(directory, rows, in_grid[n]):
            outcomes[MET] += 1
            continue
        ray = in_shared[n]
        _vote(table, masks, ray, seeing, against, work[2])
        best, elsewhere = -1, False
        for step in range(_STEPS):
            if seeing[step] >= quorum and ray[6] <= step <= ray[7]:
                best = step if best < 0 or against[step] * seeing[best] < against[best] * seeing[step] else best
            elif against[step] == 0 and 3 * seeing[step] >= 2 * quorum:
                elsewhere = True
        if elsewhere or best < 0:
            outcomes[ELSEWHERE] += 1
            continue
        blockers = 0
        for view in range(len(table)):
            lens = lens_of(table, view)
            u, v, _, seen = project(lens, ray[0] + best * ray[3], ray[1] + best * ray[4], ray[2] + best * ray[5])
            if seen and not any_near(masks, view, lens, u, v, _SLACK * np.hypot(lens.width, lens.height)):
                work[2, blockers] = view
                blockers += 1
            if seen and against[best] == 1:
                blame[1, view] += 1 - pixel_at(masks, view, u, v)
        if blockers == 0:
            outcomes[NARROWLY_MISSED] += 1
        elif blockers <= max(1, seeing[best] // 3):
            outcomes[BLOCKED] += 1
            for view in work[2, :blockers]:
                blame[0, view] += 1
        else:
            outcomes[UNEXPLAINED] += 1


def _sample_directions(camera: Camera, words: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rays (n, 3) through a silhouette, in an order in which any first few are spread over all of it."""
    pixels = pick_pixels(words, count)
    return camera.rays(pixels[np.argsort(np.arange(len(pixels)) * _PLASTIC % 1)])


def _courses(
    eyes: np.ndarray, directions: np.ndarray, grid: Grid, shared: SharedVolume
) -> tuple[np.ndarray, np.ndarray]:
    """Rays (N, 3) as `_meets` takes them, and as `_vote` does with the steps at which they enter and leave the grid."""
    enter, leave = clip_rays(eyes, directions, grid.bounds)
    starts = (eyes + enter[:, None] * directions - grid.lower) / grid.voxel
    in_grid = np.column_stack([starts, directions, (leave - enter) / grid.voxel])
    near, far = clip_rays(eyes, directions, shared.bounds)
    step = np.maximum(far - near, 1e-6) / _STEPS
    first = eyes + near[:, None] * directions
    return in_grid, np.column_stack([first, directions * step[:, None], (enter - near) / step, (leave - near) / step])


def measure_agreement(cameras: Sequence[Camera], masks: Masks, hull: Hull, shared: SharedVolume) -> Agreement:
    """Follow a sample of each silhouette's rays into the hull that was carved from them."""
    views, table, directory = len(cameras), lens_table(cameras), hull.directory
    outcomes, blame = np.zeros((views, 5), np.int64), np.zeros((views, 2, views), np.int64)
    each = max(_FEWEST_RAYS, _RAYS // views)
    directions = [_sample_directions(camera, masks.words(view), each) for view, camera in enumerate(cameras)]
    counts = [len(rays) for rays in directions]
    eyes = np.repeat([camera.centre for camera in cameras], counts, axis=0)
    courses = _courses(eyes, np.vstack(directions), hull.grid, shared)
    in_grid, in_shared = (np.split(rays, np.cumsum(counts[:-1])) for rays in courses)

    def judge(view: int) -> None:
        rays, work = (in_grid[view], in_shared[view]), np.empty((3, max(_STEPS, views)), np.int32)
        _judge(table, masks, directory, hull.rows, *rays, shared.quorum, work, outcomes[view], blame[view])

    parallel_map(judge, range(views))
    traced = np.maximum(outcomes.sum(axis=1, keepdims=True), 1)
    return Agreement(outcomes / traced, blame[:, 0] / traced, blame[:, 1] / traced)
