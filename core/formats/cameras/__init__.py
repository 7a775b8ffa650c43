"""Camera files written by other software."""
