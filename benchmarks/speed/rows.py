"""What the speed benchmarks yield. Each kind of row makes one table of docs/performance.md."""

import importlib
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar


def figure(value: float | None) -> str:
    """Two digits, which is all that a timing is good for, and no exponent."""
    return "" if value is None else f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".")


@dataclass(frozen=True)
class Fact:
    """Something about the machine."""

    HEADER: ClassVar = ("Machine", "")
    name: str
    value: str

    def cells(self, baseline: float) -> tuple[str, ...]:
        return self.name, self.value


@dataclass(frozen=True)
class Job:
    """A whole job, set against the dense baseline."""

    HEADER: ClassVar = ("Job", "Seconds", "Baselines", "GB")
    name: str
    seconds: float
    gigabytes: float | None = None

    def cells(self, baseline: float) -> tuple[str, ...]:
        return self.name, figure(self.seconds), figure(self.seconds / baseline), figure(self.gigabytes)


@dataclass(frozen=True)
class Race:
    """One step, set against a peer that does the same."""

    HEADER: ClassVar = ("Step", "Seconds", "Peer", "Times as fast")
    name: str
    seconds: float
    peer: str
    peer_seconds: float

    def cells(self, baseline: float) -> tuple[str, ...]:
        return self.name, figure(self.seconds), self.peer, figure(self.peer_seconds / self.seconds)


@dataclass(frozen=True)
class Command:
    """A command's seconds on inputs of three sizes. None stands for a size that it has not."""

    HEADER: ClassVar = ("Command", "Small", "Usual", "Ten times")
    name: str
    seconds: tuple[float | None, ...]

    def cells(self, baseline: float) -> tuple[str, ...]:
        return f"`{self.name}`", *map(figure, self.seconds)


class Function(Command):
    """The same for the function behind a command, in a process that has loaded it."""

    HEADER: ClassVar = ("Without start-up", "Small", "Usual", "Ten times")


Row = Fact | Job | Race | Command
KINDS = (Fact, Job, Command, Function, Race)


def rows_of(area: str, full: bool) -> list[Row]:
    """Run an area: a module here with a generator `measure(scratch folder, full)`."""
    with tempfile.TemporaryDirectory() as scratch:
        return list(importlib.import_module(f"benchmarks.speed.{area}").measure(Path(scratch), full))
