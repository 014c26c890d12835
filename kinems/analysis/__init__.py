"""Measurements made on images."""
