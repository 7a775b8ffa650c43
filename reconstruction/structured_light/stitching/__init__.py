"""From the points of several stops to one cloud."""
