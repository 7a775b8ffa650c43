"""Organs and traits of a rice panicle."""
