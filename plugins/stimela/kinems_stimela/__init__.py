"""Stimela cabs for kinems. A recipe loads them with `_include: [(kinems_stimela)cabs.yml]`."""
