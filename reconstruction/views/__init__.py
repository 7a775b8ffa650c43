"""What both methods need of a camera: projecting points, and finding which views see them."""
