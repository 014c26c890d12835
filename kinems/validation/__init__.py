"""Judging a model by how well it predicts data that it was not fitted to."""
