"""Packing: from the recipes of several `Layers`, one that trains them all, each exactly as it would train alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jclf.core import losses
from jclf.core.losses import Batch, Labels
from jclf.fast.gram import from_gram, to_gram
from jclf.fast.packed import Member, SideBySide, Wide, owners, pack
from jclf.training import lbfgs
from jclf.training.devices import replicate
from jclf.training.identity import afresh
from jclf.training.networks import Setup
from jclf.training.recipe import Carried, Recipe

BUNDLE_BYTES = 400_000_000
"""The working memory of one seed's pack. A larger grid runs as several."""
BUNDLE_NETWORKS = 16
"""Beyond this a wider first layer gains little, and more networks wait for the slowest to converge."""
Sizes = Sequence[tuple[int, ...]]
"""For each network, its numbers of inputs, hidden units and outputs."""


@jax.tree_util.register_pytree_node_class
class PackedRecipe(Recipe):
    """Its module is `SideBySide`. Its loss, penalty, learning rate and stopping have a value for each network."""

    def training_loss(self, params: PyTree, carried: Carried, batch: Batch, key: PRNGKeyArray) -> tuple[Array, Carried]:
        with jax.default_matmul_precision(self.precision):
            logits, sown = self.module.apply({"params": params}, self.inputs(batch.x), mutable="squares")
        (squares,) = sown["squares"]["kernels"]
        return self.row_losses(logits, batch.y) @ batch.weights + self.l2 / 2 * squares, carried

    def row_losses(self, logits: Array, labels: Labels) -> Float[Array, "networks rows"]:
        return self.loss(logits, labels[None, :], axis=1)  # type: ignore[call-arg]

    def probabilities(self, logits: Array) -> Float[Array, "networks classes rows"]:
        return losses.probabilities_under(self.loss, logits, axis=1)

    def transformation(self) -> optax.GradientTransformation:
        if "learning_rate" not in self.settings:
            return super().transformation()

        def scale(updates: PyTree, _: PyTree) -> PyTree:
            return jax.tree.map(jnp.multiply, updates, self.spread(self.settings["learning_rate"], updates))

        return optax.chain(self.optimizer(learning_rate=1.0), optax.stateless(scale))

    def spread(self, values: Array, tree: PyTree) -> PyTree:
        if "params" in tree:
            return {"params": self.spread(values, tree["params"])}
        (first, *later), by_unit = tree["layers"], values[owners(self.module.members)][:, None]
        by_network = values[:, None, None]
        return {"layers": [jax.tree.map(lambda _: by_unit, first), *(Wide(by_network, by_network) for _ in later)]}


def packed(setups: Sequence[Setup], uses_lbfgs: bool) -> Setup:
    """The recipes must agree in all but their hidden sizes, activation, learning rate, penalty and patience."""
    recipes = [setup.problem.recipe for setup in setups]
    members = tuple(Member(tuple(r.module.hidden), r.module.outputs, r.module.activation) for r in recipes)
    settings, l2, stopping = jax.tree.map(
        lambda *each: np.stack(each), *((r.settings, r.l2, r.stopping) for r in recipes)
    )
    changes = {"module": SideBySide(members), "settings": settings, "l2": l2, "stopping": stopping}
    if any(r.identity for r in recipes):  # A built-in member has none, and is known by its settings.
        changes["identity"] = tuple(r.identity or jax.tree.structure(r) for r in recipes)
    recipe = PackedRecipe(**vars(recipes[0]) | changes)

    starts = [pack(by_network) for by_network in zip(*(setup.starts for setup in setups), strict=True)]
    if uses_lbfgs:
        params = starts[0]["params"]
        recipe = replace(recipe, settings=lbfgs.places(params, recipe.spread(np.arange(len(members)), params)))
    return setups[0]._replace(problem=replace(setups[0].problem, recipe=recipe), starts=starts)


def can_replace_rows(setup: Setup) -> bool:
    """Whether the loop sees only the training rows, as floats, so that another form of them can stand in."""
    return setup.x.dtype != np.uint8 and setup.problem.validation is None and setup.problem.held_out is None


def suits_gram(setup: Setup) -> bool:
    """For plain descent. Adam treats each weight separately, so its steps would leave the span of the rows."""
    rows, columns = setup.x.shape
    return setup.problem.batch_size is None and can_replace_rows(setup) and rows < columns


def in_gram_form(setup: Setup, mesh: Any) -> Setup:
    """A packed setup that trains on X·Xᵀ in place of X."""
    x, kernels = setup.x, [start["params"]["layers"][0].kernel for start in setup.starts]

    def with_kernel(variables: PyTree, kernel: Any) -> PyTree:
        first, *later = variables["params"]["layers"]
        return {"params": {"layers": [first._replace(kernel=kernel), *later]}}

    def finish(variables: PyTree, seed: int) -> PyTree:
        return with_kernel(variables, from_gram(variables["params"]["layers"][0].kernel, kernels[seed], x))

    starts = [with_kernel(start, to_gram(kernel, x)) for start, kernel in zip(setup.starts, kernels, strict=True)]
    problem = replace(setup.problem, data=setup.problem.data._replace(x=replicate(x @ x.T, mesh)))
    return setup._replace(problem=problem, starts=starts, finish=finish)


def is_elementwise(activation: Callable[[Array], Array]) -> bool:
    """One that mixes units would, side by side, mix the networks."""

    def value_and_slope(z: Array) -> Array:
        value, pull_back = jax.vjp(activation, z)
        return jnp.stack([value, *pull_back(z)], axis=-1)

    z = np.sin(np.arange(48, dtype=np.float32) ** 2).reshape(4, 12) * np.array([[0.1], [1], [10], [100]], np.float32)
    try:
        with afresh():
            together, apart = jax.jit(lambda z: (value_and_slope(z), jax.vmap(jax.vmap(value_and_slope))(z)))(z)
    except Exception:  # It cannot take a single number.
        return False
    return bool(np.allclose(together, apart, rtol=1e-5, atol=1e-7))


def fit_together(sizes: Sizes, step_rows: int, uses_lbfgs: bool) -> bool:
    """Later layers are padded to the widest, so a very wide network is better off without narrow ones."""
    mostly_padding = _packed_weights(sizes) > 2 * sum(_packed_weights([own]) for own in sizes) + 20_000
    fits = len(sizes) <= BUNDLE_NETWORKS and working_bytes(sizes, step_rows, uses_lbfgs) <= BUNDLE_BYTES
    return fits and not mostly_padding


def working_bytes(sizes: Sizes, step_rows: int, uses_lbfgs: bool) -> int:
    """Copies of the packed weights, for the solver and on the host, and the layers' values for a step's rows."""
    values = step_rows * len(sizes) * int(np.max(sizes, axis=0)[1:].sum())
    weights = 12 * _packed_weights(sizes)
    if uses_lbfgs:  # Its history gives every network as much room as the largest.
        weights += 80 * len(sizes) * max(_packed_weights([own]) for own in sizes)
    return 4 * (weights + 3 * values)


def _packed_weights(sizes: Sizes) -> int:
    widest = np.max(sizes, axis=0)
    return int(widest[0] * sum(own[1] for own in sizes) + len(sizes) * widest[1:-1] @ widest[2:])
