"""`load`: a data set from its name."""

from jclf.data.builtin import load_built_in as load
from jclf.data.labels import match_labels

__all__ = ["load", "match_labels"]
