"""Shape from silhouette: the volume that lies inside every picture's outline of the plant."""
