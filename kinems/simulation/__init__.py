"""Known skies, arrays, gains and noise."""
