"""Data sets: reading, validating and encoding them. NumPy and pandas only, so that it starts quickly."""
