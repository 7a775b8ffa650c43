"""Triangle meshes whose faces know their class and organ, and the shapes that plants are built from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from phytoscan.core.cloud import Cloud
from phytoscan.core.geometry import transform_points, unit
from phytoscan.core.threads import thread_count


@dataclass(frozen=True, eq=False)
class Mesh:
    """`vertices` (V, 3) float32 mm, and `faces` (F, 3) int32, counter-clockwise seen from outside.

    `colour` (V, 3) float32 is RGB from 0 to 1. `label`, `instance` and `blade` are (F,) int32, as in a `Cloud`. Each
    of the four may be given as one value for the whole mesh.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colour: np.ndarray
    label: np.ndarray
    instance: np.ndarray
    blade: np.ndarray = field(default_factory=lambda: np.array(0))

    def __post_init__(self) -> None:
        vertices, faces = np.size(self.vertices) // 3, np.size(self.faces) // 3
        for name, dtype, shape in (
            ("vertices", np.float32, (vertices, 3)),
            ("faces", np.int32, (faces, 3)),
            ("colour", np.float32, (vertices, 3)),
            ("label", np.int32, (faces,)),
            ("instance", np.int32, (faces,)),
            ("blade", np.int32, (faces,)),
        ):
            object.__setattr__(self, name, np.array(np.broadcast_to(getattr(self, name), shape), dtype, order="C"))

    def transformed(self, new_from_old: np.ndarray) -> "Mesh":
        """The mesh moved by a (4, 4) transform."""
        return replace(self, vertices=transform_points(new_from_old, self.vertices))

    def select(self, faces: np.ndarray) -> "Mesh":
        """The faces picked by a boolean mask or indices, with only the vertices that they use."""
        used, renumbered = np.unique(self.faces[faces], return_inverse=True)
        organs = self.label[faces], self.instance[faces], self.blade[faces]
        return Mesh(self.vertices[used], renumbered.reshape(-1, 3), self.colour[used], *organs)

    def as_blades(self, count: int) -> "Mesh":
        """The mesh with its faces dealt out in order to `count` blades of equally many."""
        return replace(self, blade=np.repeat(np.arange(1, count + 1), len(self.faces) // max(count, 1)))

    def _area_vectors(self) -> np.ndarray:
        a, b, c = (self.vertices[self.faces[:, corner]] for corner in range(3))
        return np.cross(b - a, c - a) / 2

    def face_areas(self) -> np.ndarray:
        """(F,) square millimetres."""
        return np.linalg.norm(self._area_vectors(), axis=1)

    def face_normals(self) -> np.ndarray:
        """(F, 3) unit and outward."""
        return unit(self._area_vectors())

    def vertex_normals(self) -> np.ndarray:
        """(V, 3) float32: the area-weighted mean of the normals of each vertex's faces."""
        weights = np.repeat(self._area_vectors(), 3, axis=0)
        sums = [np.bincount(self.faces.ravel(), column, len(self.vertices)) for column in weights.T]
        return unit(np.column_stack(sums)).astype(np.float32)


def merge(meshes: Iterable[Mesh]) -> Mesh:
    """One mesh of many, whose blades are numbered on from one part to the next. None at all give an empty mesh."""
    parts = [Mesh(np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(3), np.zeros(0), np.zeros(0)), *meshes]
    offsets = np.cumsum([0] + [len(part.vertices) for part in parts[:-1]])
    blades_before = np.cumsum([0] + [part.blade.max(initial=0) for part in parts[:-1]])
    return Mesh(
        np.concatenate([part.vertices for part in parts]),
        np.concatenate([part.faces + offset for part, offset in zip(parts, offsets, strict=True)]),
        np.concatenate([part.colour for part in parts]),
        np.concatenate([part.label for part in parts]),
        np.concatenate([part.instance for part in parts]),
        np.concatenate([part.blade + (part.blade > 0) * n for part, n in zip(parts, blades_before, strict=True)]),
    )


def sheets(grids: np.ndarray, colour: ArrayLike, label: int, instance: ArrayLike = 0, wrap: bool = False) -> Mesh:
    """Surfaces through grids of points (..., rows, columns, 3). `wrap` joins the last column to the first.

    `colour` broadcasts against `grids`, and `instance` against its leading axes. The outside is where the cross
    product of the direction along a row and the direction down the rows points.
    """
    *leading, rows, columns, _ = grids.shape
    index = np.arange(grids.size // 3).reshape(-1, rows, columns)
    if wrap:
        index = np.concatenate([index, index[..., :1]], axis=-1)
    a, b, c, d = index[:, :-1, :-1], index[:, :-1, 1:], index[:, 1:, 1:], index[:, 1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    instances = np.repeat(np.broadcast_to(instance, leading), 2 * a.shape[1] * a.shape[2])
    colours = np.broadcast_to(colour, grids.shape).reshape(-1, 3)
    return Mesh(grids.reshape(-1, 3), faces, colours, np.array(label), instances)


def tube(
    path: ArrayLike, radius: ArrayLike, colour: ArrayLike, label: int, instance: ArrayLike = 0, sides: int = 10
) -> Mesh:
    """Closed tubes along centre lines `path` (..., n, 3), with `radius` (..., n) mm and `colour` (..., n, 3).

    The polygon is widened so that its mean width, which is what a silhouette or a calliper sees, is twice `radius`.
    """
    centres = np.asarray(path, float)
    tangents = unit(np.gradient(centres, axis=-2))
    across = np.empty_like(centres)
    carried = np.eye(3)[np.abs(tangents[..., 0, :]).argmin(axis=-1)]
    for step in range(centres.shape[-2]):
        tangent = tangents[..., step, :]
        carried = across[..., step, :] = unit(carried - tangent * (carried * tangent).sum(axis=-1, keepdims=True))
    turn = np.linspace(0, 2 * np.pi, sides, endpoint=False)[:, None]
    spokes = np.cos(turn) * across[..., None, :] + np.sin(turn) * np.cross(tangents, across)[..., None, :]
    radii = np.broadcast_to(radius, centres.shape[:-1]) / np.sinc(1 / sides)
    rings = centres[..., None, :] + radii[..., None, None] * spokes
    # The first and last rings are doubled, one copy drawn in to a point, which closes the ends.
    order = np.r_[0, : centres.shape[-2], -1]
    closed = rings[..., order, :, :]
    closed[..., [0, -1], :, :] = centres[..., [0, -1], None, :]
    colours = np.broadcast_to(colour, centres.shape)[..., order, None, :]
    return sheets(closed, colours, label, instance, wrap=True)


def ellipsoid(
    centre: ArrayLike, axes: ArrayLike, colour: ArrayLike, label: int, instance: ArrayLike = 0, sides: int = 10
) -> Mesh:
    """Ellipsoids at `centre` (..., 3), each of one `colour` (..., 3).

    The rows of `axes` (..., 3, 3) are the semi-axes in mm, right-handed; the poles lie on the last one.
    """
    turn, tilt = np.meshgrid(np.linspace(0, 2 * np.pi, sides, endpoint=False), np.linspace(0, np.pi, sides // 2 + 3))
    sphere = np.stack([np.sin(tilt) * np.cos(turn), np.sin(tilt) * np.sin(turn), -np.cos(tilt)], axis=-1)
    grids = np.asarray(centre, float)[..., None, None, :] + sphere @ np.asarray(axes, float)[..., None, :, :]
    return sheets(grids, np.asarray(colour)[..., None, None, :], label, instance, wrap=True)


def _scatter(mesh: Mesh, spacing: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The face (N,) and corner weights (N, 3) of points spread evenly over the faces, one to `spacing` squared."""
    covered = np.cumsum(mesh.face_areas(), dtype=float) / spacing**2
    faces = np.repeat(np.arange(len(covered)), np.diff(np.floor(covered + 0.5).astype(int), prepend=0))
    low, high = np.sort(rng.random((len(faces), 2), np.float32), axis=1).T
    return faces, np.column_stack([low, high - low, 1 - high])


def sample_surface(mesh: Mesh, spacing: float, rng: np.random.Generator) -> Cloud:
    """A labelled, coloured cloud of every surface, hidden or not, with points about `spacing` mm apart."""
    faces, weights = _scatter(mesh, spacing, rng)
    corners = mesh.faces[faces]
    return Cloud(
        xyz=np.einsum("nc,ncd->nd", weights, mesh.vertices[corners]),
        normals=mesh.face_normals()[faces],
        colour=np.rint(255 * np.einsum("nc,ncd->nd", weights, mesh.colour[corners]).clip(0, 1)),
        label=mesh.label[faces],
        instance=mesh.instance[faces],
        blade=mesh.blade[faces],
    )


def nearest_faces(mesh: Mesh, xyz: np.ndarray, spacing: float = 0.7) -> tuple[np.ndarray, np.ndarray]:
    """The nearest face (N,) to each point (N, 3), and its distance (N,) in mm, about as fine as `spacing`."""
    from scipy.spatial import KDTree

    faces, weights = _scatter(mesh, spacing, np.random.default_rng(0))
    samples = np.einsum("nc,ncd->nd", weights, mesh.vertices[mesh.faces[faces]])
    nearest, distance = np.zeros(len(xyz), int), np.full(len(xyz), np.inf)
    # A search costs the square of its reach in samples, so points further off are matched to fewer of them.
    for stride, reach in ((1, 3 * spacing), (8, 12 * spacing), (64, np.inf)):
        todo = np.flatnonzero(np.isinf(distance))
        tree = KDTree(samples[::stride], leafsize=32, balanced_tree=False, compact_nodes=False)
        distance[todo], index = tree.query(xyz[todo], eps=0.1, distance_upper_bound=reach, workers=thread_count())
        nearest[todo] = index * stride
    return faces[nearest], distance


def with_true_labels(cloud: Cloud, mesh: Mesh, spacing: float = 0.7) -> Cloud:
    """`cloud` with the class, leaf and blade of the nearest surface. Take `spacing` mm near the cloud's own."""
    faces, _ = nearest_faces(mesh, cloud.xyz, spacing)
    return replace(cloud, label=mesh.label[faces], instance=mesh.instance[faces], blade=mesh.blade[faces])
