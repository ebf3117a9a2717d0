"""Small classifiers in JAX: which one fits this data, and how good is it really?

>>> import jclf
>>> results = jclf.sweep(jclf.load("digits"), jclf.grid(jclf.MLP, hidden=[3, 10]), seeds=3)
>>> results.best

Names are imported on first use, so that `import jclf` and `jclf --help` do not wait for JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
