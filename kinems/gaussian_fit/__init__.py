"""Points and Gaussians fitted to one epoch's visibilities. Start reading at `search.py`."""
