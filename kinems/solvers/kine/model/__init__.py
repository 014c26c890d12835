"""The neural field, and where it is evaluated."""
