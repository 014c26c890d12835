"""Station gains and their solver."""
