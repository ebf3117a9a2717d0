"""Scoring predictions: the metrics, and their intervals."""
