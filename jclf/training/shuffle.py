"""Cheap randomness, from hashing: an order of the rows that needs no sort, and coin flips."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

ROUNDS = 6


def _mix(value: UInt32[Array, " n"]) -> UInt32[Array, " n"]:
    """A cheap hash: multiplying spreads each bit upward, and shifting brings the high bits back down."""
    value = (value ^ (value >> 16)) * jnp.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * jnp.uint32(0xC2B2AE35)
    return value ^ (value >> 16)


def _round_keys(key: PRNGKeyArray, epoch: Int[Array, ""]) -> UInt32[Array, " rounds"]:
    """A word for each round of the cipher. They are hashed, because JAX's generator is slow to compile."""
    words = jax.random.key_data(key)
    of_seed = _mix(_mix(jnp.arange(ROUNDS, dtype=jnp.uint32) + _mix(words[0] + 1)) ^ _mix(words[-1] + 1))
    return _mix(of_seed + _mix(epoch.astype(jnp.uint32)))


def shuffled(key: PRNGKeyArray, epoch: Int[Array, ""], rows: Any, length: int = 0) -> Int[Array, " length"]:
    """The epoch's permutation of 0..rows−1, repeated up to `length` if that is given.

    `jax.random.permutation` sorts, which on a CPU can cost as much as the epoch it shuffles, and it needs
    `rows` at compile time, so that no two folds could share a program. This is a Feistel cipher instead:
    a keyed one-to-one map of the cells of a square, applied again to any cell that lands beyond `rows`.
    """
    count, length = jnp.uint32(rows), length or rows
    side = jnp.sqrt(jnp.float32(rows)).astype(jnp.uint32) + 1
    round_keys = _round_keys(key, epoch)

    def encipher(cells: UInt32[Array, " n"]) -> UInt32[Array, " n"]:
        def one_round(index: int, halves: tuple[Array, Array]) -> tuple[Array, Array]:
            left, right = halves
            total = left + ((_mix(right ^ round_keys[index]) >> 16) * side >> 16)
            return right, jnp.where(total < side, total, total - side)

        left, right = jax.lax.fori_loop(0, ROUNDS, one_round, jnp.divmod(cells, side))
        return left * side + right

    spare = 2 * math.isqrt(length) + 4  # The square has at most this many cells beyond the rows.
    wanted, beyond = jnp.arange(length, dtype=jnp.uint32) % count, count + jnp.arange(spare, dtype=jnp.uint32)
    cells, exits = jnp.split(encipher(jnp.concatenate([wanted, beyond])), [length])

    def follow(cells: Array, exits: Array) -> Array:
        return jnp.where(cells < count, cells, exits.at[cells - count].get(mode="clip"))

    # Each pass doubles how far the spare cells have walked, so the passes are few, and a GPU knows how many.
    exits = jax.lax.fori_loop(0, spare.bit_length(), lambda _, exits: follow(exits, exits), exits)
    return follow(cells, exits).astype(jnp.int32)


def coin_flips(key: PRNGKeyArray, chance: float, shape: tuple[int, ...]) -> Bool[Array, "*shape"]:
    """As `jax.random.bernoulli`, which on a CPU costs more than the layer whose units it drops."""
    first, second = jax.random.key_data(key)[-2:]
    cells = jnp.arange(math.prod(shape), dtype=jnp.uint32)
    return (_mix(_mix(cells + first) ^ second) < jnp.uint32(chance * 2**32)).reshape(shape)
