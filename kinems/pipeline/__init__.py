"""The commands, as Python functions: read, compute, write."""
