"""Labelled clouds to learn from, split by plant."""
