"""What is decided before a fit: grid, flux, data products and start."""
