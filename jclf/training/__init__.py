"""How a recipe is trained. Start at `recipe`, and go on to `networks` and `loop`."""
