"""The trained `Model`: using it, its file, and its summary."""
