"""Every network starts from its module's `init`, with the seed as the key."""

from functools import lru_cache
from operator import itemgetter

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import PRNGKeyArray, PyTree

from jclf.errors import InputError
from jclf.training import modes
from jclf.training.devices import by_default_on, host_mesh
from jclf.training.identity import traced_as
from jclf.training.programs import program
from jclf.training.recipe import Recipe

KEPT_BYTES = 1_000_000
"""Starts up to this size are remembered, as the next split needs the same ones."""


def starting_variables(recipe: Recipe, keys: PRNGKeyArray, width: int, options: tuple) -> list[PyTree]:
    """For each seed, on the host."""
    if recipe.identity is not None:
        drawn = jax.device_get(_compiled_init(recipe.for_predicting(), keys, width, options))
        return [with_start(jax.tree.map(itemgetter(seed), drawn), recipe.start) for seed in range(len(keys))]
    row_shape = recipe.row_shape if len(recipe.row_shape) > 1 else (width,)
    by_seed = [_direct_init(recipe.module, row_shape, *key) for key in np.asarray(jax.random.key_data(keys)).tolist()]
    if sum(leaf.nbytes for leaf in jax.tree.leaves(by_seed[0])) > KEPT_BYTES:
        _direct_init.cache_clear()
    return by_seed


@program(static_argnums=(2, 3), hints=lambda *arguments: arguments[3])
def _compiled_init(recipe: Recipe, keys: PRNGKeyArray, width: int, options: tuple) -> PyTree:
    with traced_as(recipe.identity):
        return jax.vmap(lambda key: modes.initialise(recipe.module, key, recipe.inputs(jnp.zeros((2, width)))))(keys)


@lru_cache(maxsize=256)
def _direct_init(module: nn.Module, row_shape: tuple[int, ...], *key_words: int) -> PyTree:
    """For jclf's own modules. Their layers are only traced, while the weights are drawn, so nothing is compiled."""
    drawn = []

    def initialise(x: jax.Array) -> None:
        with jax.ensure_compile_time_eval():
            drawn.append(modes.initialise(module, jax.random.wrap_key_data(np.array(key_words, np.uint32)), x))

    with by_default_on(host_mesh()):  # They come in small blocks, each of which would be a trip to an accelerator.
        jax.eval_shape(initialise, jax.ShapeDtypeStruct((2, *row_shape), np.float32))
    return drawn[0]


def with_start(variables: PyTree, start: PyTree) -> PyTree:
    """The variables, with those that `start` gives in their place. It may give only some, or only the parameters."""
    if start is None:
        return variables
    flat, given = flatten_dict(variables), nn.meta.unbox(start)
    for path, value in flatten_dict(given if given.keys() & variables.keys() else {"params": given}).items():
        if path[0] == "losses":
            continue
        if path not in flat or np.shape(value) != flat[path].shape:
            found = f"shape {flat[path].shape}" if path in flat else "no such variable"
            raise InputError(f"start has {'/'.join(path)} of shape {np.shape(value)}, and the module has {found}.")
        flat[path] = np.asarray(value, flat[path].dtype)
    return unflatten_dict(flat)
