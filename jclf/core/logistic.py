"""Logistic regression: its loss, gradient and Hessian by hand, and Newton's method.

X ends in a column of ones, so the last row of P is the intercept. P has one column for two classes, and a
column per class for more. Weights sum to 1: equal weights are the textbook's 1/n.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jclf.core.losses import Batch, cross_entropy, l2_penalty, output, targets

Coefficients = Float[Array, "terms outputs"]


def loss(p: Coefficients, batch: Batch, penalty: Array) -> Float[Array, ""]:
    """The weighted log loss, plus penalty · ½ Σ P² without the intercept."""
    return batch.weights @ cross_entropy(batch.x @ p, batch.y) + penalty * l2_penalty([p[:-1]])


def gradient(p: Coefficients, batch: Batch, penalty: Array) -> Coefficients:
    """Xᵀ(σ(XP) − Y)/n, plus the penalty's share. With several outputs σ is the softmax.

    >>> batch, p = Batch.of(jnp.array([[2.0, 1.0], [-1.0, 1.0]]), jnp.array([1, 0])), jnp.zeros((2, 1))
    >>> jax.jit(gradient)(p, batch, 0.0).ravel(), jax.grad(loss)(p, batch, 0.0).ravel()
    (Array([-0.75,  0.  ], dtype=float32), Array([-0.75,  0.  ], dtype=float32))
    """
    scores = batch.x @ p
    residuals = output(scores) - targets(batch.y, scores)
    return batch.x.T @ (batch.weights[:, None] * residuals) + penalty * p.at[-1].set(0)


def hessian(p: Coefficients, batch: Batch, penalty: Array) -> Float[Array, "size size"]:
    """Xᵀ diag(σₐ(1[a = b] − σ_b)) X / n for each pair of outputs a, b, in the order of `p.ravel()`."""
    terms, outputs = p.shape
    shares = output(batch.x @ p)
    ridge = jnp.diag(penalty * jnp.ones_like(p).at[-1].set(0).ravel())
    if outputs == 1:
        return batch.x.T @ (batch.weights[:, None] * shares * (1 - shares) * batch.x) + ridge
    spread = (batch.x[:, :, None] * shares[:, None, :]).reshape(-1, p.size)
    weighted = batch.weights[:, None] * spread
    same_output = (batch.x.T @ weighted).reshape(terms, 1, terms, outputs)
    same_output = same_output * jnp.eye(outputs, dtype=p.dtype)[None, :, None, :]
    return same_output.reshape(p.size, p.size) - spread.T @ weighted + ridge


class Newton(NamedTuple):
    p: Coefficients
    step: Int[Array, ""]
    converged: Bool[Array, ""]
    curve: Float[Array, " steps"]


NEWTON_STEPS = 100


@jax.jit
def newton(start: Coefficients, batch: Batch, penalty: Array, steps: int) -> Newton:
    """P ← P − t·H⁻¹g, halving t until the loss falls. Meant for float64."""

    def step(state: Newton) -> Newton:
        g, h = gradient(state.p, batch, penalty).ravel(), hessian(state.p, batch, penalty)
        # H is singular with collinear terms, and always under softmax, where a constant can be added to
        # every score. A relative ridge fixes that in any units and leaves the optimum where it is.
        h = h + jnp.diag(1e-10 * jnp.diag(h) + 1e-30)
        direction = jax.scipy.linalg.solve(h, g).reshape(start.shape)
        before = loss(state.p, batch, penalty)
        length = jax.lax.while_loop(
            lambda t: ~(loss(state.p - t * direction, batch, penalty) <= before + 1e-14) & (t > 1e-12),
            lambda t: t / 2,
            jnp.ones((), start.dtype),
        )
        p = jnp.where(length > 1e-12, state.p - length * direction, state.p)
        expected_gain = length * g @ direction.ravel()
        return Newton(p, state.step + 1, expected_gain < 1e-14, state.curve.at[state.step].set(before))

    first = Newton(start, jnp.int32(0), jnp.bool_(False), jnp.zeros(NEWTON_STEPS, start.dtype))
    return jax.lax.while_loop(lambda state: ~state.converged & (state.step < steps), step, first)


def preconditioned_loss(theta: Float[Array, "outputs terms"], batch: Batch, basis: Array, penalty: Array) -> Array:
    """`loss` in coordinates θ, where P = basis · θᵀ. With rows along the last axis, its gradient is twice as fast.

    A basis in which the Hessian is near the identity lets L-BFGS converge on unscaled or correlated columns.
    A vector stands for a diagonal basis; all ones give plain gradient descent on P.
    """
    p = jnp.inner(theta, basis) if basis.ndim == 2 else theta * basis[None, :]
    return cross_entropy(jnp.inner(p, batch.x), batch.y, axis=0) @ batch.weights + penalty * l2_penalty([p[:, :-1]])


@jax.jit
def proximal(
    start: Coefficients, batch: Batch, penalty: Array, l1: Array, steps: int
) -> tuple[Coefficients, Array, Array]:
    """Minimise `loss` + l1 · Σ |P| by FISTA (Beck and Teboulle, 2009). Returns P, the steps, and whether it converged.

    A gradient step is followed by shrinking toward zero, which is what makes coefficients exactly zero. Each term has
    a step of its own, so units do not matter. Meant for float64.
    """
    curvature = (batch.weights @ batch.x**2 + penalty)[:, None] + 1e-30
    pull = l1 * jnp.ones_like(start).at[-1].set(0)

    def step(state: tuple) -> tuple:
        p, ahead, momentum, length, count, _ = state
        before, g = jax.value_and_grad(loss)(ahead, batch, penalty)
        moved = ahead - length * g / curvature
        new = jnp.sign(moved) * jnp.maximum(jnp.abs(moved) - length * pull / curvature, 0)
        squares = jnp.sum(curvature * (new - ahead) ** 2)
        fits = loss(new, batch, penalty) <= before + jnp.sum(g * (new - ahead)) + squares / (2 * length) + 1e-15
        # Momentum is dropped whenever it points uphill (O'Donoghue and Candès, 2015).
        momentum_now = jnp.where(jnp.sum(curvature * (ahead - new) * (new - p)) > 0, 0, momentum)
        taken = new, new + momentum_now / (momentum_now + 3) * (new - p), momentum_now + 1, 1.05 * length
        retry = p, ahead, momentum, length / 2
        converged = fits & (jnp.sqrt(squares) < 1e-8 * length)
        return *jax.tree.map(lambda a, b: jnp.where(fits, a, b), taken, retry), count + 1, converged

    zero = jnp.zeros((), start.dtype)
    first = start, start, zero, zero + 1, jnp.int32(0), jnp.bool_(False)
    p, *_, count, converged = jax.lax.while_loop(lambda state: ~state[-1] & (state[-2] < steps), step, first)
    return p, count, converged
