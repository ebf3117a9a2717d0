"""Optimisations of `jclf.core`, each tested against it. Nothing here is needed to understand a method."""
