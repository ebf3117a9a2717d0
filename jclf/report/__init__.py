"""Plots, text tables and the HTML report. Users' labels and column names stay text in all of them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
