"""When training stops. Every array here has one value for each network that trains side by side."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

RUNNING, CONVERGED, DIVERGED = range(3)
BLOW_UP = 1000
"""A loss this many times the starting loss has diverged, even if it is still finite."""
NEVER = np.iinfo(np.int32).max


class Watch(NamedTuple):
    status: Int[Array, "*networks"]
    epochs: Int[Array, "*networks"]
    best: Float[Array, "*networks"]
    milestone: Float[Array, "*networks"]
    """The watched loss at the last epoch that beat the tolerance."""
    stalled: Int[Array, "*networks"]
    ceiling: Float[Array, "*networks"]


class Stopping(NamedTuple):
    """Training ends after `epochs`, or when `patience` epochs together cut the watched loss by less than `tolerance`.

    Unless it has no patience, it has also converged when its loss is 0.
    """

    epochs: Int[Array, "*networks"]
    tolerance: Float[Array, "*networks"]
    patience: Int[Array, "*networks"]

    @classmethod
    def after(cls, epochs: int = 1, patience: int | None = None, tolerance: float = 0.0) -> "Stopping":
        return cls(np.int32(epochs), np.float32(tolerance), np.int32(patience or NEVER))

    def start(self) -> Watch:
        zero, unknown = jnp.zeros_like(self.patience), jnp.full_like(self.tolerance, jnp.inf)
        return Watch(status=zero + RUNNING, epochs=zero, best=unknown, milestone=unknown, stalled=zero, ceiling=unknown)

    def update(self, watch: Watch, epoch: Array, loss: Array, first_loss: Array, watched: Array) -> Watch:
        """`watched` is the training loss or, with early stopping, the validation loss."""
        improved = watched < watch.milestone - self.tolerance
        stalled = jnp.where(improved, 0, watch.stalled + 1)
        ceiling = jnp.where(epoch == 0, BLOW_UP * (jnp.abs(first_loss) + 1), watch.ceiling)
        diverged = ~(loss < ceiling)  # NaN too
        converged = (stalled >= self.patience) | ((loss == 0) & (self.patience < NEVER))
        verdict = jnp.select([diverged, converged], [DIVERGED, CONVERGED], RUNNING).astype(watch.status.dtype)
        running = watch.status == RUNNING
        return Watch(
            status=jnp.where(running, verdict, watch.status),
            epochs=jnp.where(running, epoch + 1, watch.epochs),
            best=jnp.fmin(watched, watch.best),
            milestone=jnp.where(improved, watched, watch.milestone),
            stalled=stalled,
            ceiling=ceiling,
        )
