"""What the network says of each voxel beside its class, and what it should have said of a labelled cloud.

Blades are told apart by a vote. Each voxel names the centre of its blade, how far it trusts that, and a free code.
Two voxels belong together when the distance between their votes is below one. Whole leaves have a vote of their own.
"""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import GROWTH_FORMS
from phytoscan.segmentation.networks.unet.voxels import Voxels

Organ = Literal["blade", "leaf", "main_stem", "form"]

OUTPUTS, HIDDEN = 32, 64  # Channels. The kernels want multiples of 16.
COLUMNS: dict[Organ, slice] = {
    "blade": slice(0, 13),
    "leaf": slice(13, 26),
    "main_stem": slice(26, 27),
    "form": slice(27, 27 + len(GROWTH_FORMS)),
}
USUAL_REACH = 8.0  # Voxels. An untrained network trusts a centre this far.
USUAL_SIZE = 400.0  # Voxels in a blade, as an untrained network guesses.
ANCHORS, PARTNERS, OWN_PARTNERS = 768, 12, 3  # Of one cloud in one step; the last are of the anchor's own organ.
BLADE_CLASS_SHARE = 0.2  # A class holds blades if this share of its points has one.


class Votes(NamedTuple):
    """One organ's columns for V voxels, as arrays or tensors.

    `member` (V,) is the logit of belonging to any such organ, and `log_size` (V,) its expected voxel count. `offset`
    (V, 3) leads to its centre, in units of the reach, whose logarithm in voxels is `log_reach` (V,). `code` is (V, 7).
    """

    member: Any
    log_size: Any
    log_reach: Any
    offset: Any
    code: Any

    @classmethod
    def read(cls, outputs: Any, organ: Organ) -> "Votes":
        own = outputs[:, COLUMNS[organ]]
        log_reach = own[:, 2].clip(-2.5, 3.5) + np.log(USUAL_REACH)
        return cls(own[:, 0], own[:, 1] + np.log(USUAL_SIZE), log_reach, own[:, 3:6], own[:, 6:])


class Lesson(NamedTuple):
    """A voxels of one kind of organ, each with P others to be told from it or joined with it.

    `anchors` (A,) and `partners` (A, P) index the voxels, and `same` (A, P) is 1 or 0. `offset` (A, 3) leads to the
    organ's centre, `radius` (A,) is its spread about that, both in voxels, and `log_size` (A,) is its voxel count.
    """

    anchors: Any
    partners: Any
    same: Any
    offset: Any
    radius: Any
    log_size: Any


class Targets(NamedTuple):
    """`lessons` by organ, and for M asked points their `answers` (M,) by organ, -1 where unknown."""

    lessons: dict[Organ, Lesson]
    answers: dict[Organ, Any]


def true_organs(cloud: Cloud) -> dict[Organ, np.ndarray]:
    """(N,) whole numbers for each organ that the cloud's labels tell of, -1 where they do not."""
    main_stem, form = cloud.scalars.get("main_stem"), cloud.meta.get("form")
    found: dict[Organ, np.ndarray | None] = {
        "blade": cloud.blade,
        "leaf": cloud.instance,
        "main_stem": None if main_stem is None else main_stem > 0.5,
        "form": np.broadcast_to(GROWTH_FORMS.index(form), len(cloud)) if form in GROWTH_FORMS else None,
    }
    return {organ: values for organ, values in found.items() if values is not None}


def renumbered(numbers: np.ndarray | None) -> np.ndarray | None:
    """Organ numbers (N,) that are small enough to index a table. Zero and -1 stay."""
    if numbers is None or numbers.max() < len(numbers):
        return numbers
    return np.where(numbers > 0, np.unique(numbers.clip(0), return_inverse=True)[1] + 1, numbers)


def teachable(clouds: Iterable[Cloud]) -> tuple[list[Organ], list[int]]:
    """The organs that some cloud has labels for, and the classes whose points have blades."""
    organs, counts = set[Organ](), np.zeros((2, 256))
    for cloud in clouds:
        organs |= {organ for organ, values in true_organs(cloud).items() if organ == "form" or values.max() > 0}
        if cloud.blade is not None and cloud.label is not None:
            known = (cloud.blade >= 0) & (cloud.label >= 0)
            counts += [np.bincount(cloud.label[which], minlength=256) for which in (known & (cloud.blade > 0), known)]
    if not organs & {"blade", "leaf"}:
        return [], []
    return sorted(organs), np.flatnonzero(counts[0] > BLADE_CLASS_SHARE * counts[1]).tolist()


def cloud_targets(
    cloud: Cloud,
    voxels: Voxels,
    first_voxel: int,
    asked: slice,
    organs: Iterable[Organ],
    blade_classes: Iterable[int],
    rng: np.random.Generator,
) -> Targets:
    """For one cloud of a batch, whose voxels are numbered from `first_voxel` there."""
    assert cloud.label is not None
    truth, lessons, answers = true_organs(cloud), dict[Organ, Lesson](), dict[Organ, Any]()
    for organ in organs:
        values = truth.get(organ, np.broadcast_to(-1, len(cloud)))
        answers[organ] = values[asked].astype(np.int8 if organ in ("form", "main_stem") else np.int32)
        if organ in ("blade", "leaf"):
            by_voxel = np.empty(len(voxels.places), np.int64)
            by_voxel[voxels.voxel] = values
            lessons[organ] = _lesson(by_voxel, voxels.places, first_voxel, rng)
            answers[organ] = answers[organ].clip(-1, 1).astype(np.int8)
    if "blade" in answers:
        # The class already says that a stem is no blade.
        answers["blade"][~np.isin(cloud.label[asked], list(blade_classes))] = -1
    return Targets(lessons, answers)


def join_targets(parts: list[Targets]) -> Targets:
    lessons = {
        organ: Lesson(*map(np.concatenate, zip(*(part.lessons[organ] for part in parts), strict=True)))
        for organ in parts[0].lessons
    }
    return Targets(
        lessons, {organ: np.concatenate([part.answers[organ] for part in parts]) for organ in parts[0].answers}
    )


def _lesson(numbers: np.ndarray, places: np.ndarray, first_voxel: int, rng: np.random.Generator) -> Lesson:
    """From each voxel's organ `numbers` (V,) and its place (V, 3)."""
    members = np.flatnonzero(numbers > 0)
    organ, places, count = numbers[members], places.take(members, axis=0), ANCHORS * bool(len(members))
    counts = np.bincount(organ)
    sizes = counts.clip(1)
    centres = np.column_stack([np.bincount(organ, column) for column in places.T]) / sizes[:, None]
    offset = centres.astype(np.float32).take(organ, axis=0) - places
    radius = np.sqrt(np.bincount(organ, np.einsum("nd,nd->n", offset, offset)) / sizes)
    # A small blade counts for as much as a large one in a score, so its voxels are asked more often.
    chances = np.cumsum(np.r_[0, (sizes**-0.5)[organ]])
    anchors = np.searchsorted(chances, rng.uniform(0, chances[-1], count), side="right") - 1
    # Voxels are in Z-order, so steps of every length along the list reach partners at every distance.
    steps = (max(len(members), 2) ** rng.random((count, PARTNERS - OWN_PARTNERS))).astype(int)
    others = (anchors[:, None] + steps * rng.choice([-1, 1], steps.shape)) % max(len(members), 1)
    own = organ[anchors]
    within = (rng.random((count, OWN_PARTNERS)) * sizes[own, None]).astype(int)
    by_organ = np.argsort(organ.astype(np.min_scalar_type(len(counts))), kind="stable")
    partners = np.hstack([others, by_organ[(np.cumsum(counts) - counts)[own, None] + within]])
    return Lesson(
        members[anchors] + first_voxel,
        members[partners] + first_voxel,
        (organ[partners] == own[:, None]).astype(np.float32),
        offset[anchors],
        radius[own].astype(np.float32),
        np.log(sizes[own], dtype=np.float32),
    )
