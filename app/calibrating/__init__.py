"""Calibrating a rig from recorded or live pictures, checking a calibration, and exporting it."""
