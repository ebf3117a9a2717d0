"""The textbook: pure functions of arrays, with no files and no label names. docs/core.md is the guide.

Read in this order: `activations`, `losses`, `layers`, `training`; then `logistic` and `backprop` for the gradients
by hand, and `distances` for neighbours.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
