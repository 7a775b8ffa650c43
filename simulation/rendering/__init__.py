"""Lenses, light and rasterising: how the simulated cameras see."""
