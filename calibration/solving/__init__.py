"""The bundle adjustment that every rig's solver builds on."""
