"""Fitting the field's weights."""
