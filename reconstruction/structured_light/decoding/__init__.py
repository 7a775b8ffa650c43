"""From a stack of frames to the projector's coordinates at each pixel."""
