"""A `Dataset`, its schema and its encoding. NumPy and pandas only, so that it starts quickly."""
