"""A random order of the rows that needs no sort."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

ROUNDS = 6


def _mix(value: UInt32[Array, " n"]) -> UInt32[Array, " n"]:
    """A cheap hash: multiplying spreads each bit upward, and shifting brings the high bits back down."""
    value = (value ^ (value >> 16)) * jnp.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * jnp.uint32(0xC2B2AE35)
    return value ^ (value >> 16)


def shuffled(key: PRNGKeyArray, rows: Int[Array, ""], length: int) -> Int[Array, " length"]:
    """A permutation of 0..rows−1, followed by filler up to `length`.

    `jax.random.permutation` sorts, which on a CPU can cost as much as the epoch it shuffles, and it needs
    `rows` at compile time, so that no two folds could share a program. This is a Feistel cipher instead:
    a keyed one-to-one map of the cells of a square, applied again to any cell that lands beyond `rows`.
    """
    count = rows.astype(jnp.uint32)
    side = jnp.sqrt(rows.astype(jnp.float32)).astype(jnp.uint32) + 1
    secrets = jax.random.bits(key, (ROUNDS,), jnp.uint32)

    def encipher(cells: UInt32[Array, " length"]) -> UInt32[Array, " length"]:
        def one_round(index: int, halves: tuple[Array, Array]) -> tuple[Array, Array]:
            left, right = halves
            total = left + ((_mix(right ^ secrets[index]) >> 16) * side >> 16)
            return right, jnp.where(total < side, total, total - side)

        left, right = jax.lax.fori_loop(0, ROUNDS, one_round, jnp.divmod(cells, side))
        return left * side + right

    positions = jnp.arange(length, dtype=jnp.uint32)
    return jax.lax.while_loop(
        lambda cells: jnp.any(cells >= count),
        lambda cells: jnp.where(cells >= count, encipher(cells), cells),
        encipher(jnp.where(positions < count, positions, 0)),
    ).astype(jnp.int32)
