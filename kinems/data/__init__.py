"""Visibilities: lazily read, in memory, and what they tell of themselves."""
