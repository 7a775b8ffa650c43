"""The networks of the two papers: PointNet, PointNet++ and Panicle-3D."""
