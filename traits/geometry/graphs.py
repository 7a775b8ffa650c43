"""Moved to core.spatial."""

from phytoscan.core.spatial.graphs import *  # noqa: F403
