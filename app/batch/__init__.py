"""Many plants at once: what is left to do, doing it, and the tables that record it."""
