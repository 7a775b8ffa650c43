"""The networks that `train` can choose from."""
