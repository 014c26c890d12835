"""The imaging methods, one package each."""
