"""From an observation to its products: the choice of grid and method, the loop, and restoring."""
