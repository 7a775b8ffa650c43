"""Structured light: depth from projected patterns at each stop, stitched into one cloud."""
