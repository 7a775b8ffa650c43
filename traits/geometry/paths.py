"""Moved to core.spatial."""

from phytoscan.core.spatial.paths import *  # noqa: F403
