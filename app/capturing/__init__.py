"""Making captures: scanning with a rig, checking a rig, and importing pictures taken by other software."""
