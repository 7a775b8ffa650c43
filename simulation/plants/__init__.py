"""The parts that simulated plants are built from.

Chances and thresholds have names. The bare numbers in a random draw or a curve are the shape of one organ: they were
set by eye beside real scans, and mean nothing outside their own line.
"""
