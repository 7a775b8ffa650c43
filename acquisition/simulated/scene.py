"""What a simulated rig's cameras see. The table, the belt, the lamps and the projector all act on this one scene."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from phytoscan.acquisition.rig_file import SimulationSettings
from phytoscan.acquisition.simulated.faults import Faults
from phytoscan.core.calibration import Calibration
from phytoscan.simulation.mesh import Mesh
from phytoscan.simulation.plant import Plant

if TYPE_CHECKING:
    from phytoscan.simulation.structured_light import Stage, TracedView


class Board(NamedTuple):
    """A uint8 `texture` printed at `size_mm`, with its top left corner at the origin of `world_from_board`."""

    texture: np.ndarray
    size_mm: tuple[float, float]
    world_from_board: np.ndarray


class Scene(ABC):
    """`truth` is the rig's real geometry: assign to it to bump a camera. `plant` is the one in view, with its traits.

    Each plant id grows its own plant, and the same view of it always has the same noise. So a scan gives the same
    pixels however often a fault makes it take them again. `pots_waiting` counts the pots on the belt before the
    booth; None stands for an endless row.
    """

    def __init__(self, settings: SimulationSettings, truth: Calibration) -> None:
        self.settings, self.truth = settings, truth
        self.faults = Faults(settings.faults, settings.seed)
        self.pot, self.pot_at_sensor = -1, False
        self.pots_waiting: int | None = None
        self.angle = 0.0
        self.lamps = True
        self.picture: np.ndarray | int = 0
        self.in_colour = True  # Patterns are rendered in grey, which is three times as fast.
        self._ids: dict[int, str] = {}
        self._grown: tuple[str, Plant] | None = None
        self._placed: list[Mesh | Board | None] = []
        self._placings = 0

    def line_up(self, plants: Sequence[str]) -> None:
        """Put these plants on the belt in order, or the one on the table."""
        first = self.pot if self.pot_at_sensor else self.pot + 1
        self._ids = {pot: name for pot, name in self._ids.items() if pot == self.pot} | dict(enumerate(plants, first))

    def place(self, mesh: Mesh | None) -> None:
        """Show this instead of the plants: a mesh in the booth's or the table's frame, or nothing."""
        self._placed, self._placings = [mesh], self._placings + 1

    def place_board(self, texture: np.ndarray, size_mm: tuple[float, float], world_from_board: np.ndarray) -> None:
        """Show a board instead of the plants. Its pose is that at table angle 0, and it turns with the table."""
        self._placed, self._placings = [Board(texture, size_mm, world_from_board)], self._placings + 1

    @property
    def plant_id(self) -> str:
        return self._ids.get(max(self.pot, 0), f"pot {max(self.pot, 0)}")

    @property
    def plant(self) -> Plant:
        if self._grown is None or self._grown[0] != self.plant_id:
            self._grown = self.plant_id, self._grow(self._rng(self.plant_id))
        return self._grown[1]

    def _subject(self) -> Mesh | Board | None:
        return self._placed[0] if self._placed else self.plant.mesh

    def _rng(self, *key: object) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, *hashlib.sha256(repr(key).encode()).digest()[:8]])

    def photograph(self, colour: bool = True) -> list[np.ndarray]:
        """What each camera of `truth` sees now: uint8 RGB, or grey if `colour` is not needed."""
        # The first row and column tell patterns apart.
        edges = np.atleast_2d(np.asarray(self.picture, np.uint8))
        shown = (edges[0].tobytes(), edges[:, 0].tobytes()) if np.ptp(edges) else int(edges[0, 0])
        return self._render(self._rng(self._placings or self.plant_id, round(self.angle % 360, 6), shown), colour)

    def _table_turn(self) -> np.ndarray:
        """(4, 4) what takes a thing on the table from its place at angle 0 to its place now."""
        from phytoscan.simulation.turntable_rig import true_table_pose

        assert self.truth.turntable
        now, at_rest = (true_table_pose(self.truth.turntable, angle) for angle in (self.angle, 0))
        return now @ np.linalg.inv(at_rest)

    @abstractmethod
    def _grow(self, rng: np.random.Generator) -> Plant: ...

    @abstractmethod
    def _render(self, rng: np.random.Generator, colour: bool) -> list[np.ndarray]: ...


class _LamplitScene(Scene):
    """A tomato before a pale backdrop."""

    def _grow(self, rng: np.random.Generator) -> Plant:
        from phytoscan.simulation.tomato import grow_tomato

        return grow_tomato(rng)

    def _render(self, rng: np.random.Generator, colour: bool) -> list[np.ndarray]:
        from phytoscan.simulation.booth import render_booth
        from phytoscan.simulation.rendering.boards import render_board

        subject = self._in_view()
        if isinstance(subject, Board):
            images = [render_board(camera, *subject, rng) for camera in self.truth.cameras]
        else:
            images = render_booth(subject, self.truth.cameras, rng)
        return images if self.lamps else [image >> 5 for image in images]

    def _in_view(self) -> Mesh | Board | None:
        """What the cameras see, in the world's frame."""
        return self._subject()


class BoothScene(_LamplitScene):
    def __init__(self, settings: SimulationSettings) -> None:
        from phytoscan.simulation.booth import booth_calibration

        super().__init__(settings, booth_calibration(settings.scale))


class PhotoTurntableScene(_LamplitScene):
    def __init__(self, settings: SimulationSettings) -> None:
        from phytoscan.simulation.turntable_rig import photo_turntable_calibration

        super().__init__(settings, photo_turntable_calibration(settings.scale, settings.cameras))

    def _in_view(self) -> Mesh | Board:
        from phytoscan.simulation.turntable_rig import on_photo_table, true_table_pose

        subject = self._subject()
        if isinstance(subject, Board):
            return subject._replace(world_from_board=self._table_turn() @ subject.world_from_board)
        assert self.truth.turntable
        return on_photo_table(subject).transformed(true_table_pose(self.truth.turntable, self.angle))


class TurntableScene(Scene):
    def __init__(self, settings: SimulationSettings) -> None:
        from phytoscan.simulation.rendering.projector_light import Optics
        from phytoscan.simulation.turntable_rig import turntable_calibration

        # A very small camera could not tell the finest stripes apart.
        projector_scale = min(1.0, 4 * settings.scale)
        super().__init__(settings, turntable_calibration(settings.scale, projector_scale=projector_scale))
        self.optics = Optics(gamma=settings.gamma)
        self._stage: Stage | None = None
        self._traced: tuple[tuple[object, ...], TracedView] | None = None

    def _grow(self, rng: np.random.Generator) -> Plant:
        from phytoscan.simulation.rice import grow_rice

        return grow_rice(rng)

    def _trace(self) -> "TracedView":
        from phytoscan.simulation.structured_light import Stage, trace_board

        subject = self._subject()
        if isinstance(subject, Board):
            pose = self._table_turn() @ subject.world_from_board
            return trace_board(self.truth, subject.texture, subject.size_mm, pose, self.optics)
        if self._stage is None or self._stage.subject is not subject:
            self._stage = Stage(subject)
        return self._stage.trace(self.truth, self.angle, self.optics)

    def _render(self, rng: np.random.Generator, colour: bool) -> list[np.ndarray]:
        state = (self._placings or self.plant_id, self.angle, self.truth, self.optics)
        if self._traced is None or self._traced[0] != state:
            self._traced = state, self._trace()
        return [self._traced[1].shade(self.picture, rng, colour=colour)]


SCENES: dict[str, Callable[[SimulationSettings], Scene]] = {
    "booth": BoothScene,
    "turntable": TurntableScene,
    "photo-turntable": PhotoTurntableScene,
}
