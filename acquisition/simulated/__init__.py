"""Simulated devices, wired to one scene."""
