"""From the projector's coordinates to one stop's points."""
