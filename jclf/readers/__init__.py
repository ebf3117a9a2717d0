"""From files, folders and names to a `Dataset`, or to new rows for a model. No JAX."""
