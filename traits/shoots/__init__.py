"""Organs and traits of a shoot: a stem with leaves."""
