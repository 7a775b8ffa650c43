"""Moved to core.spatial."""

from phytoscan.core.spatial.grid import *  # noqa: F403
from phytoscan.core.spatial.sampling import *  # noqa: F403
