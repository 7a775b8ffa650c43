"""The training loop, its settings and its stream of batches."""
