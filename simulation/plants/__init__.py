"""The parts that simulated plants are built from."""
