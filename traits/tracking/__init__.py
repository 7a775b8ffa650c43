"""Following the blades and leaves of one plant over its days."""
