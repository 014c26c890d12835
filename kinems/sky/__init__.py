"""Pixel grids, sky models and images with their coordinates."""
