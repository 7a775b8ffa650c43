"""Calibration boards: their layout, printing them, and finding them in pictures."""
