"""Which `MLP`s can train side by side, and setting them up for `fast.packed`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jclf.core.devices import BLOCK_ROWS, replicate
from jclf.core.layers import Layer, as_variables
from jclf.core.learners import OptaxSolver
from jclf.core.losses import output_count
from jclf.fast import packed
from jclf.fast.gram import from_gram, to_gram
from jclf.fast.lbfgs import LBFGS
from jclf.models.batches import Batches
from jclf.models.candidate import Job, grouped
from jclf.models.examples import Shape
from jclf.models.identity import Code
from jclf.models.trainable import LARGE_DATA, Setup

BUNDLE_BYTES = 400_000_000
"""The working memory of one seed's bundle. A larger grid runs as several bundles."""
BUNDLE_NETWORKS = 16
"""Beyond this a wider first layer gains little, and more networks wait for the slowest to converge."""


def can_be_packed(network: Any) -> bool:
    """Whether side by side it would train exactly as it does alone.

    A user's optimiser might mix the networks' weights, as clipping by norm does, and a user's activation their units.
    """
    own_optimizer, own_loss = not isinstance(network.solver, str | None), not isinstance(network.loss, str)
    if own_optimizer or own_loss or network.dropout or not network.widths:
        return False
    return isinstance(network.activation, str) or _is_elementwise(network.activation_function)


def _is_elementwise(activation: Code) -> bool:
    z = np.sin(np.arange(48, dtype=np.float32) ** 2).reshape(4, 12) * np.array([[0.1], [1], [10], [100]], np.float32)
    try:
        together, apart = _together_and_apart(activation, z)
    except Exception:  # It cannot take a single number.
        return False
    return bool(np.allclose(together, apart, rtol=1e-5, atol=1e-7))


@partial(jax.jit, static_argnums=0)
def _together_and_apart(activation: Code, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    def value_and_slope(z: jax.Array) -> jax.Array:
        value, pull_back = jax.vjp(activation, z)
        return jnp.stack([value, *pull_back(z)], axis=-1)

    return value_and_slope(z), jax.vmap(jax.vmap(value_and_slope))(z)


def bundles(candidates: Sequence[Any], shape: Shape) -> list[list[Any]]:
    """Networks train together if they see the same batches. Size, activation, step and penalty may differ."""

    def what_must_agree(network: Any) -> Any:
        if not can_be_packed(network):
            return network
        n = network.resolved(shape)
        schedule = n.learning_rate if callable(n.learning_rate) else None
        stopping = n.validation_fraction if n.early_stopping else None
        training = n.solver, n.momentum, schedule, n.loss, n.batch_size, n.epochs, stopping, n.precision_for(shape)
        return len(n.widths), n.scale, n.class_weight, training

    result = []
    for group in grouped(candidates, what_must_agree):
        bundle: list[Any] = []
        for network in (n for same in grouped(group, lambda n: n.activation) for n in same):
            if bundle and not _fit_together([*bundle, network], shape):
                result.append(bundle)
                bundle = []
            bundle.append(network)
        result.append(bundle)
    return result


def _fit_together(bundle: Sequence[Any], shape: Shape) -> bool:
    """Later layers are padded to the widest, so a very wide network is better off without narrow ones."""
    mostly_padding = _packed_weights(bundle, shape) > 2 * sum(n.complexity(shape) for n in bundle) + 20_000
    return len(bundle) <= BUNDLE_NETWORKS and working_bytes(bundle, shape) <= BUNDLE_BYTES and not mostly_padding


def _packed_weights(bundle: Sequence[Any], shape: Shape) -> int:
    sizes = np.array([network.sizes(shape)[1:] for network in bundle])
    widest = sizes.max(axis=0)
    return int(bundle[0].inputs(shape) * sizes[:, 0].sum() + len(bundle) * widest[:-1] @ widest[1:])


def working_bytes(bundle: Sequence[Any], shape: Shape) -> int:
    """Copies of the packed weights, for the solver and on the host, and the layers' values for a step's rows."""
    widest = np.max([network.sizes(shape)[1:] for network in bundle], axis=0)
    network = bundle[0].resolved(shape)
    values = min(shape.rows, max(network.batch_size or shape.rows, BLOCK_ROWS)) * len(bundle) * int(widest.sum())
    weights = 12 * _packed_weights(bundle, shape)
    if network.solver == "lbfgs":  # Its history gives every network as much room as the largest.
        weights += 72 * len(bundle) * int(max(each.complexity(shape) for each in bundle))
    return 4 * (weights + 3 * values)


def pays_alone(network: Any, job: Job, batches: Batches) -> bool:
    """Even one network gains from the transposed products on large data, and from the Gram form on wide data."""
    return (batches.x.size > LARGE_DATA or suits_gram(network, job, batches)) and can_be_packed(network)


def suits_gram(network: Any, job: Job, batches: Batches) -> bool:
    """Adam treats each weight separately, so its steps leave the span of the rows. Only plain descent stays in it."""
    full_batch = (network.batch_size or batches.rows) >= batches.rows and batches.x.dtype != np.uint8
    only_training_rows = batches.validation is None and not job.score_epochs
    return network.solver in ("gd", "sgd") and full_batch and only_training_rows and len(batches.x) < batches.x.shape[1]


def packed_setup(networks: Sequence[Any], starts: list[list[list[Layer]]], job: Job, batches: Batches) -> Setup:
    """`starts` holds the starting layers of each network, for each seed."""
    first, x = networks[0], batches.x
    learner = packed.layout(
        hidden=[network.widths for network in networks],
        activations=[network.activation_function for network in networks],
        outputs=output_count(job.train.shape.classes),
        loss=first.loss_function,
        penalty=np.array([network.l2 / batches.total_weight for network in networks], np.float32),
        byte_scaling=first.byte_scaling(job.train, batches),
        precision=first.precision_for(job.train.shape),
    )
    wide = [packed.pack(layers) for layers in starts]
    solver: Any = OptaxSolver(first.unscaled_optimizer, np.array([n.rate(batches) for n in networks], np.float32))
    if first.solver == "lbfgs":
        solver = LBFGS.of(wide[0], packed.owners(learner, wide[0]))

    def stacked(by_seed: list[list[packed.Wide]]) -> PyTree:
        return {"params": jax.tree.map(lambda *leaves: np.stack(leaves), *by_seed)}

    def unpack(variables: PyTree) -> PyTree:
        return as_variables(learner.unpack(variables["params"], 0))

    if not suits_gram(first, job, batches):
        return Setup(learner, solver, stacked(wide), batches, unpack=unpack)

    def finish(variables: PyTree, seed: int) -> PyTree:
        layer, *later = variables["params"]
        return {"params": [layer._replace(kernel=from_gram(layer.kernel, wide[seed][0].kernel, x)), *later]}

    in_gram_form = [[layer._replace(kernel=to_gram(layer.kernel, x)), *later] for layer, *later in wide]
    gram = batches.data._replace(x=replicate(x @ x.T, job.context.mesh))
    return Setup(learner, solver, stacked(in_gram_form), batches._replace(data=gram), finish, unpack)
