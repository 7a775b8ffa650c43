"""Grids, spacing, neighbours and paths over points, for every package."""
