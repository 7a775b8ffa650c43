"""From a capture or from other clouds to one cloud on disk."""
