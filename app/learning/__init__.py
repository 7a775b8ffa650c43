"""Labelling clouds, and training and scoring the models that do it."""
