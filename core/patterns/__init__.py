"""The patterns that a projector shows."""
