"""Simulated plants on disk: the demo, data sets, and the scans that the shipped models learn from."""
