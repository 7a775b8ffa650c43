"""Silhouettes against folded cloth, a room or a gantry, where no single picture tells plant from backdrop.

Colours are learnt from all the views together. Whatever holds together in 3D is plant, and whatever lies outside its
picture in a view is that view's backdrop. Each round carves a coarse hull, and learns the colours again from it.
"""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from phytoscan.core.camera import Camera
from phytoscan.core.threads import parallel_map
from phytoscan.reconstruction.carving.carver import MAX_MISSES, carve
from phytoscan.reconstruction.carving.repair.specks import drop_specks
from phytoscan.reconstruction.carving.silhouettes.colour_tables import (
    bin_colours,
    is_leafy,
    shares,
    silhouette_from_tables,
)
from phytoscan.reconstruction.carving.silhouettes.small_views import SmallView, grown, side_strips
from phytoscan.reconstruction.carving.silhouettes.table import Table, find_table
from phytoscan.reconstruction.carving.surface import surface_points
from phytoscan.reconstruction.carving.volume import Grid, find_shared_volume

_GLANCE_SIDE_PX = 160  # The longer side of the pictures in which clutter is first looked for.
_MOST_AT_SIDES = 0.01  # Of a silhouette, at each side: what may be neither plant nor carved away.
_MISSES = 0.15  # Of the views: how many may deny a voxel of a coarse hull.
_HALO_PX = 3  # Round the coarse hull's picture, where thin parts and blur are neither plant nor backdrop.
_UNKNOWN_COLOUR = 2e-7  # A colour's share of the backdrop, below which it counts as plant though never seen on one.
_RARE_COLOUR = 1e-4  # A green's share of the frames, below which it comes from leaves outside the hull.
_TYPICAL = 5.0  # How many times more often the plant's own colours lie on a coarse hull than off it.
_UPRIGHT_SHARE = 0.05  # Of a plant's colour: the least that moves between views, and is clear of rails and tables.
_MOVED_LEVELS = 20.0  # More than noise and flicker.
_PLANT_PRIOR = 0.05  # How much the plant's share of a colour counts in one pixel, against the backdrop's share.
_BANDS = 6  # Strips of rows, each with a backdrop of its own.
_OTHER_BANDS = 0.003  # How much the other strips' backdrop counts in one.
_LEAST_BACKDROP = 0.15  # Of the frame. With less beside the plant, the gaps in it must serve.
_SHEET_SIZE, _SHEET_FILL = 0.35, 0.9  # Of the frame, and of its own convex outline. What fills both is no plant.
_BASE_SHARE = 0.1  # Of a plant's points: the lowest, which reach down to its pot.


def _is_plant(plant: np.ndarray, backdrop: np.ndarray) -> np.ndarray:
    """Bool for each bin, from its shares of the plant and of the backdrop."""
    return _PLANT_PRIOR * plant + _UNKNOWN_COLOUR > backdrop


class Clutter:
    """Photographs of one plant in `grid`, and the `silhouettes` that each gave alone. Work is done when it is needed.

    `on_table` says that a table or a mat lies at the bottom of the grid.
    """

    def __init__(
        self,
        cameras: Sequence[Camera],
        images: Sequence[np.ndarray],
        silhouettes: Sequence[np.ndarray],
        grid: Grid,
        on_table: bool,
    ) -> None:
        self._cameras, self._images, self._silhouettes = cameras, images, silhouettes
        self._grid, self._on_table = grid, on_table

    def survives_carving(self) -> bool:
        """Whether the silhouettes agree on a rail, a cloth or a table, which no view would then carve away."""
        if self._table:
            return True
        # A sound booth gets no further than this glance at a few pixels.
        steps = [slice(None, None, max(1, max(mask.shape) // _GLANCE_SIDE_PX)) for mask in self._silhouettes]
        masks = [np.ascontiguousarray(mask[step, step]) for mask, step in zip(self._silhouettes, steps, strict=True)]
        if _most([_is_sheet(mask) for mask in masks]):
            return True
        glances = zip(self._images, steps, masks, strict=True)
        if not _most([_spans_frame(image[step, step], mask) for image, step, mask in glances]):
            return False
        agreed = [
            np.count_nonzero(view.alone & view.sides & drawn & ~self._typical[view.bins])
            / (np.count_nonzero(view.alone) or 1)
            for view, drawn in zip(self._views, self._first_pictures, strict=True)
        ]
        return bool(np.median(agreed) > _MOST_AT_SIDES)

    def learn_silhouettes(self) -> list[np.ndarray] | None:
        """One (h, w) bool silhouette for each photograph, or None if nothing holds together."""
        views, typical = self._views, self._typical

        def unlike_the_sides(view: SmallView) -> np.ndarray:
            known = shares(view.bins[view.sides & ~(view.alone & typical[view.bins])])
            return (known < _UNKNOWN_COLOUR)[view.bins]

        # The middle of a picture may hold a backdrop that its sides lack, so only typical colours are believed at
        # first. The pot and the stick, which have others, are kept out of the sample of backdrop.
        unlike = parallel_map(unlike_the_sides, views)
        masks = [mask & typical[view.bins] for view, mask in zip(views, unlike, strict=True)]
        if not len(points := self._solid(masks)):
            return None
        plant, backdrops = self._samples(masks, points)
        pot, column = self._solid(unlike, float(np.quantile(points[:, 2], _BASE_SHARE))), self._column(points)
        if table := self._table:
            pot = table.within_rim(pot)

        def with_pot(view: SmallView, backdrop: np.ndarray) -> np.ndarray:
            backdrop = backdrop & view.beside(pot)
            aside = backdrop & view.beside(column)
            known = aside if aside.mean() > _LEAST_BACKDROP else backdrop
            if not table:
                return _is_plant(plant, shares(view.bins[known]))[view.bins]
            known = known & ~table.picture(view)
            return (_is_plant(plant, shares(view.bins[known])) & ~table.colours(view))[view.bins]

        masks = parallel_map(lambda view: with_pot(*view), zip(views, backdrops, strict=True))
        if not len(points := self._solid(masks)):
            return None
        plant, backdrops = self._samples(masks, points)

        def at_full_size(image: np.ndarray, view: SmallView, backdrop: np.ndarray) -> np.ndarray:
            return silhouette_from_tables(image, _band_tables(view, backdrop, plant))

        return parallel_map(lambda view: at_full_size(*view), zip(self._images, views, backdrops, strict=True))

    @cached_property
    def _views(self) -> list[SmallView]:
        return parallel_map(
            lambda view: SmallView.of(*view), zip(self._cameras, self._images, self._silhouettes, strict=True)
        )

    def _solid(self, masks: Sequence[np.ndarray], top: float = np.inf) -> np.ndarray:
        """(N, 3) the surface of what holds together in 3D, up to the height `top`."""
        cameras = [view.camera for view in self._views]
        shared, (lower, upper) = find_shared_volume(cameras), self._grid.bounds
        voxel = 2 * shared.pixel
        coarse = Grid.from_bounds([lower, np.maximum(np.minimum(upper, [np.inf, np.inf, top]), lower + voxel)], voxel)
        # Half the usual quorum: a phantom here only costs some backdrop its place in the sample.
        quorum, misses = max(min(3, shared.quorum), shared.quorum // 2), min(int(_MISSES * len(cameras)), MAX_MISSES)
        hull = carve(cameras, [grown(mask, 1) for mask in masks], coarse, quorum, misses)
        return surface_points(drop_specks(cameras, hull, shared.most))[0]

    @cached_property
    def _first_solid(self) -> np.ndarray:
        return self._solid([view.alone for view in self._views])

    @cached_property
    def _table(self) -> Table | None:
        return find_table(self._first_solid, self._grid.lower[2]) if self._on_table else None

    @cached_property
    def _first_pictures(self) -> list[np.ndarray]:
        points = self._first_solid
        return parallel_map(lambda view: view.drawn(points), self._views)

    @cached_property
    def _typical(self) -> np.ndarray:
        """Bool for each bin: the colours of what holds together in the first silhouettes, and of leaves."""
        views = self._views
        held = [view.alone & drawn for view, drawn in zip(views, self._first_pictures, strict=True)]
        upright = [view.open_rows & mask & moves for view, mask, moves in zip(views, held, _moving(views), strict=True)]
        if table := self._table:
            upright = [mask & ~table.colours(view)[view.bins] for view, mask in zip(views, upright, strict=True)]

        def of_frames(masks: Sequence[np.ndarray]) -> np.ndarray:
            sample = np.concatenate([view.bins[::2][mask[::2]] for view, mask in zip(views, masks, strict=True)])
            return shares(sample) * len(sample) / sum(view.bins[::2].size for view in views)

        inside, outside = of_frames(held), of_frames([~mask for mask in held])
        stands = of_frames(upright) > _UPRIGHT_SHARE * inside + _UNKNOWN_COLOUR
        typical = is_leafy(bin_colours()) & ((stands & (inside > outside)) | (outside < _RARE_COLOUR))
        if not _most([_is_sheet(mask) for mask in held]):
            typical |= stands & (inside > _TYPICAL * outside)
        return typical

    def _samples(self, masks: Sequence[np.ndarray], points: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The plant's share of each bin, and each view's (h, w) pixels that are surely backdrop."""
        seen = list(zip(self._views, parallel_map(lambda view: view.drawn(points), self._views), masks, strict=True))
        plant = shares(np.concatenate([view.bins[drawn & mask] for view, drawn, mask in seen]))
        # A leaf that few views see is in no hull, and must not teach that its colour is backdrop.
        return plant, [~grown(drawn | (mask & self._typical[view.bins]), _HALO_PX) for view, drawn, mask in seen]

    def _column(self, plant: np.ndarray) -> np.ndarray:
        """The corners of the upright prism round a plant's points, in which its stick stands too."""
        plan = cv2.convexHull(np.ascontiguousarray(plant[:, :2]))[:, 0]
        return np.vstack([np.column_stack([plan, np.full(len(plan), z)]) for z in self._grid.bounds[:, 2]])


def _moving(views: Sequence[SmallView]) -> list[np.ndarray]:
    """(h, w) bool for each view: where it differs from the usual one. Behind a turntable, the backdrop does not."""
    usual = {}
    for shape in {view.pixels.shape for view in views}:
        alike = [view.pixels for view in views if view.pixels.shape == shape]
        some = np.sort(alike[:: -(-len(alike) // 7)], axis=0)
        usual[shape] = some[len(some) // 2] if len(some) > 2 else 255 - some[0]
    still = (
        cv2.inRange(cv2.absdiff(v.pixels, usual[v.pixels.shape]), np.zeros(3), np.full(3, _MOVED_LEVELS)) for v in views
    )
    return [mask == 0 for mask in still]


def _most(votes: Sequence[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _spans_frame(pixels: np.ndarray, mask: np.ndarray) -> bool:
    """Whether a silhouette holds something that is not green at both sides of its frame."""
    strays = (np.count_nonzero(~is_leafy(pixels[:, side][mask[:, side]])) for side in side_strips(mask.shape[1]))
    return bool(min(strays) > _MOST_AT_SIDES * np.count_nonzero(mask))


def _is_sheet(mask: np.ndarray) -> bool:
    """Whether a mask is large and has no gaps, as a cloth is that does not reach the frame's sides."""
    outline = cv2.findNonZero(mask.view(np.uint8)) if mask.mean() > _SHEET_SIZE else None
    return outline is not None and len(outline) > _SHEET_FILL * cv2.contourArea(cv2.convexHull(outline))


def _band_tables(view: SmallView, backdrop: np.ndarray, plant: np.ndarray) -> np.ndarray:
    """Which bins are plant in each strip of rows, so that grey cloth costs grey stalks only in its own rows."""
    bands = list(zip(np.array_split(view.bins, _BANDS), np.array_split(backdrop, _BANDS), strict=True))
    own = np.array([shares(bins[known]) for bins, known in bands])
    # A strip that the plant fills shows too little of its own backdrop.
    others = np.array([[max(_OTHER_BANDS, 1 - known.mean() / _LEAST_BACKDROP)] for _, known in bands], np.float32)
    return _is_plant(plant, own + others * own.mean(axis=0))
