"""Guesses about which rows belong together, and the folds that respect them. Start at `guess.py`."""
