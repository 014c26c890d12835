"""The measurement operator and imaging weights."""
