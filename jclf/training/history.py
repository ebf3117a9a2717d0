"""How a training went."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

CURVES = ("epoch", "train_loss", "validation_loss", "held_out_error")
FAILED = ("diverged", "collapsed")


class History(NamedTuple):
    """How training went: its `status`, its `epochs`, and its curves."""

    status: str = "converged"
    """converged, finished, out_of_steps, diverged, collapsed or separable."""
    epochs: int = 0
    curves: Float[np.ndarray, "points columns"] = np.empty((0, 4), np.float32)
    """The columns of `CURVES`, and then those of `logged`. Those that were not measured are NaN, or may be left off."""
    logged: tuple[str, ...] = ()
    precision: str | None = None
    """That of a network's matrix products on the hardware that trained it."""

    def for_record(self, points: int = 1_000) -> "History":
        """With every n-th epoch and the last. A sweep keeps so many runs that it cannot afford them all."""
        if self.curves.shape == (0, len(CURVES)):
            return self
        stride = max(1, math.ceil(len(self.curves) / points))
        kept = np.minimum(np.arange(stride, len(self.curves) + stride, stride), len(self.curves)) - 1
        curves = np.full((len(kept), len(CURVES) + len(self.logged)), np.nan, np.float32)
        curves[:, : self.curves.shape[1]] = self.curves[kept]
        return self._replace(curves=curves)

    def frame(self) -> pd.DataFrame:
        """The curves by epoch. There is a held-out error only if it was asked for."""
        frame = pd.DataFrame(self.curves, columns=(*CURVES, *self.logged)[: self.curves.shape[1]])
        if np.isnan(self.curves[:, 3:4]).all():
            frame = frame.drop(columns="held_out_error", errors="ignore")
        return frame.astype({"epoch": int}).set_index("epoch")
