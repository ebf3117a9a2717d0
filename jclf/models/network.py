"""The Flax module of a trained network."""

from collections.abc import Callable, Sequence

import flax.linen as nn
from jaxtyping import Array, Float


class Network(nn.Module):
    """Dense layers from scaled features to scores: one logit for two classes, else one for each."""

    hidden: Sequence[int]
    outputs: int
    activation: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Float[Array, "rows features"]) -> Float[Array, "rows outputs"]:
        for units in self.hidden:
            x = self.activation(nn.Dense(units, precision="highest")(x))
        return nn.Dense(self.outputs, precision="highest")(x)
