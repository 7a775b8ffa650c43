"""Curves, tubes, surfaces and graphs over points. Nothing here knows a crop."""
