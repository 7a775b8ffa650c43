"""From a design sheet and many scans to what an experiment found."""
