"""Labelled clouds in memory, and splits that keep each plant on one side."""

import hashlib
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import natural_key


def spelling(name: str) -> str:
    """A typed name as it is compared: letter case, the encoding of accents and the kind of slash do not count."""
    return unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")


@dataclass(frozen=True, eq=False)
class Example:
    """One labelled cloud. `split` is train, validation or test, or empty where the dataset does not say."""

    name: str
    cloud: Cloud
    plant: str
    cultivar: str = ""
    split: str = ""

    @property
    def label(self) -> np.ndarray:
        if self.cloud.label is None:
            raise InputError(f"{self.name}: the cloud has no labels")
        return self.cloud.label

    def is_related(self, other: "Example") -> bool:
        """Whether it is another plant of the same cultivar."""
        return spelling(self.cultivar) == spelling(other.cultivar) and self.plant != other.plant

    def in_split(self, split: str) -> "Example":
        return self if split == self.split else replace(self, split=split)

    @cached_property
    def fingerprint(self) -> str:
        """The same for a copy of this cloud under another name, in any point order and with any labels."""
        bits = self.cloud.xyz.view(np.uint32)
        sums = [len(bits), *(int(bits[:, axis].sum(dtype=np.uint64)) for axis in range(3))]
        return hashlib.sha256(repr(sums).encode()).hexdigest()[:12]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Examples whose labels index `classes`. Every way to divide it goes by plant.

    `roles` says which of a user's own classes are stem, leaf and so on, as `roles.standard_labels` takes them.
    """

    examples: tuple[Example, ...]
    classes: tuple[str, ...]
    roles: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_clouds(cls, clouds: Sequence[Cloud], classes: Sequence[str]) -> "Dataset":
        """Plant and cultivar come from each cloud's `meta`. A cloud that names no plant is a plant of its own."""
        examples = [
            Example(str(index), cloud, str(cloud.meta.get("plant", index)), str(cloud.meta.get("cultivar", "")))
            for index, cloud in enumerate(clouds)
        ]
        return cls(tuple(examples), tuple(classes))

    def __len__(self) -> int:
        return len(self.examples)

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    @cached_property
    def groups(self) -> list[set[str]]:
        """Plants that must stay together, in natural order: one each, unless some share a cloud or a spelling."""
        together = {example.plant: {example.plant} for example in self}
        owners: dict[str, str] = {}
        for example in self:
            for key in (example.fingerprint, f"plant {spelling(example.plant)}"):
                joined = together[example.plant] | together[owners.setdefault(key, example.plant)]
                together.update(dict.fromkeys(joined, joined))
        leaders = {min(group) for group in together.values()}
        return [together[plant] for plant in sorted(leaders, key=lambda name: (natural_key(name), name))]

    @property
    def plants(self) -> list[str]:
        return [plant for group in self.groups for plant in sorted(group)]

    def divide(self, plants: Collection[str]) -> tuple["Dataset", "Dataset"]:
        """The other plants, then these."""
        chosen = {plant for group in self.groups if not group.isdisjoint(plants) for plant in group}
        rest, these = (tuple(item for item in self if (item.plant in chosen) == side) for side in (False, True))
        return replace(self, examples=rest), replace(self, examples=these)

    def take_split(self, split: str) -> tuple["Dataset", "Dataset"]:
        """The rest, then the plants that have any cloud marked with this split."""
        return self.divide({example.plant for example in self if example.split == split})

    def marked(self, plants: Collection[str], split: str) -> "Dataset":
        """The same clouds, with these plants in `split`."""
        return replace(self, examples=tuple(item.in_split(split) if item.plant in plants else item for item in self))

    def unsplit(self) -> "Dataset":
        return self.marked(self.plants, "")

    def hold_out(self, count: int, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """The rest, then `count` plants drawn at random."""
        if count and count >= len(self.groups):
            raise InputError(f"{count} of {len(self.groups)} plants cannot be held out: none would be left")
        return self.divide(self._shuffled(seed)[:count])

    def folds(self, count: int = 5, seed: int = 0) -> list[tuple["Dataset", "Dataset"]]:
        """(training, test) pairs for cross-validation. Each plant is tested once."""
        if not 2 <= count <= len(self.groups):
            raise InputError(f"{count} folds need at least {max(count, 2)} plants, and there are {len(self.groups)}")
        plants = self._shuffled(seed)
        return [self.divide(plants[fold::count]) for fold in range(count)]

    def class_counts(self) -> np.ndarray:
        """(C,) labelled points of each class."""
        counts = np.zeros(len(self.classes), np.int64)
        for example in self:
            label = example.label
            if label.min(initial=0) < -1 or label.max(initial=0) >= len(counts):
                raise InputError(f"{example.name}: its labels must lie from -1 to {len(counts) - 1}")
            counts += np.bincount(label + 1, minlength=len(counts) + 1)[1:]
        return counts

    def _shuffled(self, seed: int) -> list[str]:
        return [min(self.groups[index]) for index in np.random.default_rng(seed).permutation(len(self.groups))]
