"""A stalk of buds, flowers or fruit. None of it is a blade."""

import numpy as np

from phytoscan.core.crops import FOLIAGE, STEMWORK
from phytoscan.simulation.mesh import Mesh, ellipsoid, merge, tube
from phytoscan.simulation.plant import Axis
from phytoscan.simulation.plants.curves import arch, branch_off

STEPS = 15
OPEN_FLOWER = 4.5  # mm. A longer bud may have opened.
_YELLOW, _RED = (0.8, 0.7, 0.15), (0.6, 0.15, 0.08)


def grow_truss(
    rng: np.random.Generator,
    node: np.ndarray,
    direction: np.ndarray,
    length: float,
    girth: float,
    fruit: float,
    colours: tuple[np.ndarray, np.ndarray],
) -> tuple[Mesh, Axis]:
    """The truss and its stalk, which leaves `node` (3,) along the unit `direction` (3,) with a radius of `girth` mm.

    It bears buds or, if `fruit` is not zero, fruit whose largest has that radius in mm. Buds are stemwork, as
    annotators draw them. `colours` are those of the plant's leaves and stems.
    """
    peduncle = arch(node, direction, length, rng.uniform(0.4, 1.4), STEPS, rng.normal(0, 0.4))
    count = int(rng.integers(4, 9))
    hosts = peduncle.pick(np.linspace(rng.integers(6, 12), STEPS - 1, count).astype(int))
    heading = branch_off(hosts, (-1.0) ** np.arange(count), rng.normal(0.2, 0.4, count))
    pedicels = arch(hosts.points, heading, rng.uniform(0.6, 1.2, count) * rng.uniform(0.12, 0.33) * length, 1.5, 5)
    tips = pedicels.pick(slice(None), -1)
    size = length / 10 * np.linspace(1.1, 0.5, count)[:, None, None]
    if fruit:
        axes = size / size.max() * fruit * np.stack([tips.left, tips.up, tips.along], axis=1)
        tints = np.where(rng.random((count, 1)) < 0.2, _RED, colours[0] * 1.4)
    else:
        axes = size * np.stack([0.45 * tips.left, 0.45 * tips.up, tips.along], axis=1)
        tints = np.where((size[:, 0] > OPEN_FLOWER) & (rng.random() < 0.5), _YELLOW, colours[0] * 1.15)
    radius = np.linspace(1.3, 0.7, STEPS) * girth
    parts = [
        tube(peduncle.points, radius, colours[1], STEMWORK, sides=6),
        tube(pedicels.points, 0.55 * girth, colours[1], STEMWORK, sides=5),
        ellipsoid(tips.points + 0.8 * axes[:, 2], axes, tints, FOLIAGE if fruit else STEMWORK, sides=8),
    ]
    return merge(parts), Axis(peduncle.points, radius)
