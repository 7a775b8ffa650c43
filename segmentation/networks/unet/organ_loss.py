"""How far the network's organ outputs are from their targets."""

import torch
from torch.nn import functional

from phytoscan.segmentation.networks.unet.organs import COLUMNS, Lesson, Organ, Targets, Votes

# Beside a weight of one for the classes. Blades matter most.
WEIGHTS: dict[Organ, float] = {"blade": 1.0, "leaf": 0.6, "main_stem": 1.0, "form": 0.3}
PAIR_WEIGHT, CENTRE_WEIGHT, SIZE_WEIGHT = 4.0, 0.7, 0.15  # The parts of a vote, brought to about one size.
FORM_WEIGHTS = (0.6, 1.0, 2.5, 2.5)  # In the order of `GROWTH_FORMS`. The last two are seldom shown.
SHARPNESS = 6.0  # The logit of two equal votes belonging together. It falls to zero at a distance of one.


def organ_loss(outputs: torch.Tensor, places: torch.Tensor, asked: torch.Tensor, targets: Targets) -> torch.Tensor:
    """For float32 `outputs` (V, 32) of voxels at `places` (V, 3). `asked` (M,) is the voxel of each answer."""
    total, said = outputs.new_zeros(()), outputs.index_select(0, asked)
    for organ, weight in WEIGHTS.items():
        if organ not in targets.answers:
            continue
        answer, logits = targets.answers[organ], said[:, COLUMNS[organ]]
        if organ == "form":
            losses = functional.cross_entropy(
                logits, answer.long().clamp(0), logits.new_tensor(FORM_WEIGHTS), reduction="none"
            )
        else:
            losses = functional.binary_cross_entropy_with_logits(logits[:, 0], (answer > 0).float(), reduction="none")
        loss = (losses * (answer >= 0)).sum() / (answer >= 0).sum().clamp(1)
        if organ in targets.lessons and len(targets.lessons[organ].anchors):
            loss = loss + _vote_loss(Votes.read(outputs, organ), places, targets.lessons[organ])
        total = total + weight * loss
    return total


def _vote_loss(votes: Votes, places: torch.Tensor, lesson: Lesson) -> torch.Tensor:
    offset = votes.offset * votes.log_reach.exp()[:, None]
    table = torch.cat([places + offset, votes.log_reach[:, None], votes.log_size[:, None], votes.code], dim=1)
    ours = table.index_select(0, lesson.anchors)
    theirs = table.index_select(0, lesson.partners.flatten()).view(*lesson.partners.shape, -1)
    squares = (ours[:, None] - theirs).square()
    apart = squares[..., :3].sum(-1) * (-ours[:, None, 3] - theirs[..., 3]).exp() + squares[..., 5:].sum(-1)
    pairs = functional.binary_cross_entropy_with_logits(SHARPNESS * (1 - (apart + 1e-4).sqrt()), lesson.same)
    missed = ours[:, :3] - places.index_select(0, lesson.anchors) - lesson.offset
    centres = ((missed.square().sum(-1) + 1e-2).sqrt() / (lesson.radius + 1)).mean()
    return PAIR_WEIGHT * pairs + CENTRE_WEIGHT * centres + SIZE_WEIGHT * (ours[:, 4] - lesson.log_size).abs().mean()
