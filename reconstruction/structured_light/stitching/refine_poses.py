"""Correcting the table's angles from the plant itself, and judging whether the plant kept still."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from phytoscan.core.geometry import invert, rigid, rotation_about
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.structured_light.stitching.registration import (
    SNUG,
    Level,
    Link,
    agreement,
    link,
    overlapping_pairs,
    relative,
    repeatable,
    snugness,
    solve_graph,
)
from phytoscan.reconstruction.structured_light.stitching.surfels import NORMAL, XYZ, moved

_WIDEST = 60.0  # Degrees between two stops that are aligned although they are not neighbours.
# Views further apart than this share only their rims, which are too poor to steer by.
_WIDEST_NEIGHBOURS = 100.0
_BLANK = 0.05  # Of the usual number of points.
_LEVEL_POINTS = 12_000  # About this many points of a view are compared.
# How loosely a stop is held: radians about x, y and z, then millimetres along them.
_SMALL_TURNS = np.array([1e-6, 1e-6, 0.005, 1e-4, 1e-4, 1e-4])
_LARGE_TURNS = np.array([1e-6, 1e-6, 0.05, 1e-4, 1e-4, 1e-4])
_FREE = np.array([0.002, 0.002, 0.01, 0.3, 0.3, 0.3])
_COARSER = 2.5  # The coarse level's voxel, in fine ones: as far as the fine level reaches.
_LINK_SLACK = 0.05  # Voxels. A link within this of three times the usual residual is kept.
_FINE = 0.02  # Voxels beyond the usual residual, within which turned stops are judged to fit.
_SMALL_TURNS_GAIN = 1.003  # The factor by which small turns must improve the fit.
_LARGE_TURNS_GAIN = 1.005  # The same for large turns.
_POSES_GAIN = 1.06  # The same for whole poses.
_TABLE_ERROR = 1.5  # Degrees by which a table may miss a stop.
_LOOSE = 2.5  # Times the usual residual: a pair that fits worse has moved.
_NEVER_LOOSE = 0.3  # Spacings. A smaller residual is always sound.
_ALWAYS_LOOSE = 0.5  # Spacings beyond the noise. A larger one never is.
_LEAST_OVERLAP = 0.4  # Of the usual pair's.


@dataclass(frozen=True, eq=False)
class Stitch:
    """A (4, 4) pose for each view, and how well the views agree.

    `refinement` says what was corrected: `angles`, `poses`, `rejected` (nothing helped) or `off`. For each view,
    `residuals` is the median distance in mm to its neighbours' surfaces (NaN with no overlap), and `overlaps` the
    share of it that they saw too. `moved` lists the views at which the plant was not where it had been,
    and `left_out` those of them that fit neither neighbour, and so are not fused.
    """

    poses: list[np.ndarray]
    refinement: str
    residuals: list[float]
    overlaps: list[float]
    moved: Sequence[int] = ()
    left_out: Sequence[int] = ()

    def table(self, angles: Sequence[float], points: Sequence[int]) -> list[dict[str, Any]]:
        """One row of plain values for each view, for the summary."""
        return [
            {"angle": angle, "points": count, "residual_mm": residual if overlap else None, "overlap": overlap}
            for angle, count, residual, overlap in zip(
                angles, points, np.round(self.residuals, 4).tolist(), np.round(self.overlaps, 3).tolist(), strict=True
            )
        ]

    def warnings(self, points: Sequence[int]) -> tuple[list[str], list[str]]:
        """The summary's flags and notes, given the number of points in each view."""
        blank = [view for view, count in enumerate(points) if count < _BLANK * np.median(points) or not count]
        adrift = [view for view, share in enumerate(self.overlaps) if not share and view not in (*blank, *self.moved)]
        flags = [f"blank:stop_{view:02d}" for view in blank]
        notes = [f"Stop {view} shows almost nothing." for view in blank]
        if len(self.moved) > max(2, len(points) / 2):
            flags.append("moved")
            notes.append(
                "Most stops disagree. The plant swayed, or the table's axis or direction is not as calibrated."
            )
        elif self.moved:
            flags += ["moved", *(f"left_out:stop_{view:02d}" for view in self.left_out)]
            notes.append(f"The plant moved, or the table missed its angle, at stop {', '.join(map(str, self.moved))}.")
        if adrift and len(points) > 1:
            flags.append("no_overlap")
            notes.append(f"No other stop agrees with stop {', '.join(map(str, adrift))}, so its place is unchecked.")
        return flags, notes


def level_voxel(patches: Sequence[np.ndarray], spacing: float) -> float:
    """The finest voxel at which views are compared: coarser for large ones, so that the time stays level."""
    return spacing * max(2.0, float(np.sqrt(np.median([len(patch) for patch in patches]) / _LEVEL_POINTS)))


def judge(
    views: Sequence[Level], pairs: Sequence[tuple[int, int]], poses: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[float], list[float]]:
    """(pairs, 2) overlap and residual of each pair, then each view's residual and overlap."""
    found = parallel_map(lambda pair: agreement(views[pair[0]], views[pair[1]], relative(poses, *pair)), pairs)
    by_pair = np.reshape(found, (-1, 2))
    own = [
        by_pair[np.array([view in pair for pair in pairs], bool) & (by_pair[:, 0] > 0)] for view in range(len(views))
    ]
    means = np.array([rows.mean(axis=0) if len(rows) else (0.0, np.nan) for rows in own])
    return by_pair, means[:, 1].tolist(), means[:, 0].tolist()


def refine_stops(
    patches: Sequence[np.ndarray], angles: Sequence[float], spacing: float, noise: float, refine: bool = True
) -> Stitch:
    """Corrections for surfel `patches` that are already in the table's frame, by their `angles` in degrees.

    The simplest correction that helps is kept: none, then angles alone, then whole poses. So a cylinder or a bare
    stem, on which ICP can slide freely, stays where the table put it. `spacing` and `noise` are the patches', in mm.
    """
    voxel = level_voxel(patches, spacing)

    def levels(patch: np.ndarray) -> list[Level]:
        fine = Level(patch, voxel)
        return [Level(fine.cells.surfels, _COARSER * voxel), fine] if refine else [fine]

    views = parallel_map(levels, patches)
    finest, poses = [view[-1] for view in views], [np.eye(4)] * len(patches)
    neighbours, refinement = overlapping_pairs(angles, _WIDEST, steps=1), "rejected" if refine else "off"

    def telling(pair: tuple[int, int]) -> bool:
        shown = min(len(patches[view]) for view in pair) > _BLANK * np.median([len(patch) for patch in patches])
        return bool(shown and (angles[pair[1]] - angles[pair[0]]) % 360 <= _WIDEST_NEIGHBOURS)

    if refine:
        pairs = list(filter(telling, overlapping_pairs(angles, _WIDEST)))
        with repeatable():
            links = [found for found in parallel_map(lambda pair: link(views, *pair, np.eye(4)), pairs) if found]
            refinement, poses = _best_correction(finest, links, angles) if links else (refinement, poses)
    by_pair, residuals, overlaps = judge(finest, neighbours, poses)
    by_pair, neighbours = by_pair[np.array(list(map(telling, neighbours)), bool)], list(filter(telling, neighbours))
    slips = np.array([_slip(finest[source], relative(poses, source, target)) for source, target in neighbours])
    return Stitch(poses, refinement, residuals, overlaps, *_moved(neighbours, by_pair, slips, spacing, noise))


def _best_correction(
    views: Sequence[Level], links: list[Link], angles: Sequence[float]
) -> tuple[str, list[np.ndarray]]:
    usual, voxel = float(np.median([found.residual for found in links])), views[0].voxel
    links = [found for found in links if found.residual <= 3 * usual + _LINK_SLACK * voxel]
    turns, unmoved = _less_shared_error(links, angles), [np.eye(4)] * len(views)
    best = "rejected", unmoved
    # A thin stem near the axis tells its turn less well than the table does.
    doubt = (np.median([found.information[2, 2] for found in links]) + 1e-9) ** -0.5

    def fit(poses: Sequence[np.ndarray], tolerance: float) -> float:
        return sum(
            snugness(views[k.source], views[k.target], relative(poses, k.source, k.target), tolerance) for k in links
        )

    # Each further freedom has to earn its place. Whole poses could also soak up the scanner's own slight bias, and
    # swell the plant by it, so they are judged too coarsely to gain by that.
    for name, edges, hold, tolerance, gain in (
        ("angles", turns, _SMALL_TURNS, _FINE * voxel + usual, _SMALL_TURNS_GAIN),
        ("angles", turns, _LARGE_TURNS, _FINE * voxel + usual, _LARGE_TURNS_GAIN),
        ("poses", links, _FREE, SNUG * voxel + usual, _POSES_GAIN),
    ):
        if name == "angles" and doubt > _SMALL_TURNS[2]:
            continue
        trial = solve_graph(edges, unmoved, [hold] * len(views))
        before, after = parallel_map(partial(fit, tolerance=tolerance), [best[1], trial])
        best = (name, trial) if after > gain * before else best
    return best


def _less_shared_error(links: Sequence[Link], angles: Sequence[float]) -> list[Link]:
    """The links, less the error that they all share as the camera sees it.

    Shading shifts a curved surface a hundredth of a millimetre towards the projector at every stop. Left in, that
    adds up round the circle to a false error of angle, which is largest for a plant near the axis.
    """
    designs, errors, weighted = [], [], []
    for found in links:
        middle = (angles[found.target] - angles[found.source]) % 360 / 2
        to_table = rotation_about((0, 0, 1), -angles[found.source] - middle)
        designs.append(np.sin(np.radians(middle)) * np.kron(np.eye(2), to_table))
        pose = found.target_from_source
        errors.append(np.concatenate([cv2.Rodrigues(pose[:3, :3])[0].ravel(), pose[:3, 3]]))
        # Each link's own turn is unknown, so what a turn could explain says nothing about the shared error.
        turn = found.information[2]
        weighted.append(designs[-1].T @ (found.information - np.outer(turn, turn) / (turn[2] + _LARGE_TURNS[2] ** -2)))
    normal = sum(w @ design for w, design in zip(weighted, designs, strict=True)) + np.diag(_FREE**-2.0)
    shared = np.linalg.solve(normal, sum(w @ error for w, error in zip(weighted, errors, strict=True)))
    # A shared turn may be a real error of the table's gearing. If it is not, closing the loop removes it.
    shared[2] = 0
    rests = [error - design @ shared for error, design in zip(errors, designs, strict=True)]
    poses = [rigid(cv2.Rodrigues(rest[:3])[0], rest[3:]) for rest in rests]
    return [replace(found, target_from_source=pose) for found, pose in zip(links, poses, strict=True)]


def turn_of(pose: np.ndarray) -> float:
    """Degrees by which a nearly upright pose turns about z."""
    return float(np.degrees(np.arctan2(pose[1, 0] - pose[0, 1], pose[0, 0] + pose[1, 1])))


def _slip(view: Level, correction: np.ndarray) -> float:
    """How far a correction lifts a view off its own surface, in mm, beyond what an error of the table explains."""
    turn = rigid(rotation_about((0, 0, 1), np.clip(turn_of(correction), -_TABLE_ERROR, _TABLE_ERROR)))
    shifts = moved(view.spare, invert(turn) @ correction)[XYZ] - view.spare[XYZ]
    return float(np.sqrt(np.sum(np.einsum("nd,nd->n", shifts, view.spare[NORMAL]) ** 2) / max(1, len(shifts))))


def _moved(
    pairs: Sequence[tuple[int, int]], by_pair: np.ndarray, slips: np.ndarray, spacing: float, noise: float
) -> tuple[list[int], list[int]]:
    """The later stop of each pair that slipped, or fits far worse than the others or than the noise allows.

    Also, if they are few, the stops that fit neither neighbour.
    """
    overlap, residual = by_pair.T
    if not (overlap > 0).any():
        return [], []
    loose = residual > min(
        max(_LOOSE * np.nanmedian(residual), _NEVER_LOOSE * spacing), _ALWAYS_LOOSE * spacing + 2 * noise
    )
    misfit = loose | (overlap < _LEAST_OVERLAP * np.median(overlap))
    slipped = slips > max(3 * np.median(slips), spacing)

    def between(faults: np.ndarray) -> set[int]:
        return set(np.array(pairs)[faults, 0].tolist()) & set(np.array(pairs)[faults, 1].tolist())

    # A stop between two bad pairs is the one that moved. And any move shows again where the circle closes.
    lone, closing = between(misfit | slipped), {0, np.max(pairs)}
    rest = [pair for pair, fault in zip(pairs, misfit | slipped, strict=True) if fault and not lone & set(pair)]
    stops = lone | {max(pair) for pair in rest if len(rest) == 1 or set(pair) != closing}
    return sorted(stops), sorted(between(misfit)) if len(stops) <= len(pairs) / 4 else []
