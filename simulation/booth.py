"""A booth after Maxi-Marvin, and plants as its cameras see them against the backlit walls."""

from collections.abc import Sequence

import cv2
import numpy as np

from phytoscan.core.calibration import Calibration
from phytoscan.core.camera import Camera
from phytoscan.core.geometry import look_at, unit
from phytoscan.core.threads import parallel_map
from phytoscan.simulation.mesh import Mesh
from phytoscan.simulation.rendering.look import Look
from phytoscan.simulation.rendering.raster import cover, paint, to_screen

SIZE = (1080, 1920)
BOUNDS = ((0.0, 0.0, 0.0), (400.0, 400.0, 700.0))
RING_RADIUS = 1035.0
# From the top: a ring's height and the height that it looks at, in mm, and its focal length in pixels.
RINGS = ((1185.0, 425.0, 3640.0), (430.0, 380.0, 2780.0), (-305.0, 385.0, 3640.0))
BLADE_THICKNESS = 0.45


def booth_calibration(
    scale: float = 1.0, distortion: bool = False, rng: np.random.Generator | None = None
) -> Calibration:
    """Three rings of five portrait cameras, `cam_00` to `cam_14`, round a volume of 400 x 400 x 700 mm.

    Pictures are 1080 x 1920 times `scale`. Each camera is mounted a little off its nominal place, as in a real rig:
    the same way every time, or as `rng` draws it. The lenses have `distortion` of a few pixels if asked.
    """
    rng = rng or np.random.default_rng(15)
    cameras = []
    for index in range(15):
        height, aim, focal = RINGS[index // 5]
        bearing = np.radians(-17 - 72 * index)
        eye = np.array([200 + RING_RADIUS * np.cos(bearing), 200 + RING_RADIUS * np.sin(bearing), height])
        target, up = rng.normal([200, 200, aim], 10), np.r_[rng.normal(0, 0.012, 2), 1]
        pose = look_at(eye + rng.normal(0, 15, 3), target, up)
        focal *= rng.normal(1, 0.002)
        cx, cy = rng.normal((np.array(SIZE) - 1) / 2, 18)
        lens = rng.normal([-0.1, 0.1, 0, 0, 0], [0.02, 0.03, 4e-4, 4e-4, 0]) * distortion
        matrix = np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]])
        cameras.append(Camera(f"cam_{index:02d}", SIZE, matrix, lens + 0.0, pose).scaled(scale))
    return Calibration(tuple(cameras), bounds=np.array(BOUNDS))


def render_silhouettes(mesh: Mesh, cameras: Sequence[Camera]) -> list[np.ndarray]:
    """For each camera, (h, w) bool: the pixels whose centre sees the mesh."""
    return parallel_map(lambda camera: cover(camera.shape, to_screen(camera, mesh.vertices), mesh.faces), cameras)


def render_booth(
    mesh: Mesh | None, cameras: Sequence[Camera], rng: np.random.Generator | None = None, look: Look | None = None
) -> list[np.ndarray]:
    """For each camera, a uint8 RGB photograph (h, w, 3) of the mesh, or of the empty booth. `rng` gives the noise."""
    look = look or Look()
    shader = None if mesh is None or not len(mesh.faces) else _Shader(mesh, look)
    seeds = [None] * len(cameras) if rng is None else rng.spawn(len(cameras))

    def photograph(index: int) -> np.ndarray:
        camera = cameras[index]
        image = look.backdrop(camera) if shader is None else shader.draw(camera)
        return look.expose(image, seeds[index])

    return parallel_map(photograph, range(len(cameras)))


class _Shader:
    """Lights a mesh's vertices as glowing walls do: evenly, less among other leaves, and through thin blades."""

    def __init__(self, mesh: Mesh, look: Look) -> None:
        self.mesh, self.look = mesh, look
        self.normals = mesh.vertex_normals()
        self.openness = _openness(mesh)

    def draw(self, camera: Camera) -> np.ndarray:
        mesh = self.mesh
        # Where a pixel is as wide as a petiolule, one sample in it would break the stalk up.
        footprint = np.linalg.norm(camera.centre - mesh.vertices[0]) / camera.matrix[0, 0]
        fine = camera.scaled(2) if footprint > 1 else camera
        screen, image = to_screen(fine, mesh.vertices), self.look.backdrop(fine)
        facing = np.einsum("nd,nd->n", unit(camera.centre.astype(np.float32) - mesh.vertices), self.normals)
        colours = self._colours(fine, screen, facing)
        # A blade is a single sheet. Where it is seen edge on, a second one behind it gives it its thickness.
        edge_on = mesh.faces[np.abs(facing[mesh.faces[:, 0]]) < 0.3] + np.int32(len(screen))
        layers = np.vstack([screen, to_screen(fine, mesh.vertices - BLADE_THICKNESS * self.normals)])
        paint(image, layers, np.vstack([mesh.faces, edge_on]), np.vstack([colours, colours]))
        return image if fine is camera else cv2.resize(image, camera.size, interpolation=cv2.INTER_AREA)

    def _colours(self, camera: Camera, screen: np.ndarray, facing: np.ndarray) -> np.ndarray:
        look, albedo = self.look, self.mesh.colour
        skyward = np.sign(facing) * self.normals[:, 2]
        diffuse = look.front_light * (1 + 0.2 * skyward) * (0.35 + 0.65 * self.openness)
        # Only an open sheet shows its back: a leaf's underside, which is paler and lets the light through.
        through = look.translucency * self.openness * np.clip(-3 * facing, 0, 1)
        sheen = look.sheen * self.openness * (0.12 + (1 - np.abs(facing)) ** 3)
        light = albedo * (diffuse + through)[:, None] + (sheen + 0.15 * through + look.flare)[:, None]
        falloff = look.falloff(camera, np.nan_to_num(screen[:, 0]), np.nan_to_num(screen[:, 1]))
        return light * falloff[:, None] * (look.level * look.gains(camera))


def _openness(mesh: Mesh, cell: float = 12.0) -> np.ndarray:
    """(V,) how much of the walls' light reaches each vertex, from 0 to 1, judged by the surface area around it."""
    from scipy.ndimage import gaussian_filter, map_coordinates

    cell = max(cell, float(np.ptp(mesh.vertices, axis=0).max()) / 100)
    places = (mesh.vertices - mesh.vertices.min(axis=0)) / cell
    shape = tuple(places.max(axis=0).astype(int) + 2)
    cells = np.ravel_multi_index(tuple(np.rint(places[mesh.faces[:, 0]]).astype(int).T), shape)
    area = np.bincount(cells, mesh.face_areas(), np.prod(shape)).reshape(shape)
    density = gaussian_filter(area / cell**3, 26 / cell, mode="constant", truncate=2.5)
    return np.exp(-28 * map_coordinates(density, places.T, order=1)).astype(np.float32)
