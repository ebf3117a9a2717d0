"""Which of two classes is the one to detect, when the user has not said."""

import re

import numpy as np

from jclf.data.dataset import Dataset
from jclf.data.names import name_key
from jclf.data.tables.cells import as_text

_OPPOSITES = {
    "0": ("1",),
    "-1": ("1", "+1"),
    "-": ("+",),
    "false": ("true",),
    "f": ("t",),
    "n": ("y", "s", "p"),
    "no": ("yes", "si", "sim"),
    "nein": ("ja",),
    "non": ("oui",),
    "absent": ("present",),
    "control": ("case",),
}


def default_positive(data: Dataset, rows: np.ndarray) -> int | None:
    """The class that its label makes plain; or else the second of a declared order; or else the rarer."""
    if len(data.classes) != 2:
        return None
    labels = [name_key(as_text(label)) for label in data.classes.tolist()]
    for positive in (1, 0):
        if _denies(labels[1 - positive], labels[positive]):
            return positive
    sizes = np.bincount(data.y[rows], minlength=2)
    return 1 if data.declares_order or sizes[1] <= sizes[0] else 0


def _denies(negative: str, positive: str) -> bool:
    """As "0" denies "1", "tested negative" "tested positive", and "not spam" "spam"."""
    return (
        positive in _OPPOSITES.get(negative, ())
        or ("neg" in negative and negative.replace("neg", "pos").replace("posat", "posit") == positive)
        or bool(re.fullmatch(rf"(not?|non)[ -]?{re.escape(positive)}", negative))
    )
