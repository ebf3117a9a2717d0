"""Logistic regression as a model: its settings, and the choice of solver."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jclf.core import logistic
from jclf.core.losses import Batch, class_probabilities, output_count
from jclf.data.limits import check_cells
from jclf.errors import InputError
from jclf.fast.steering import has_fast_bfloat16, steering, wide_vectors
from jclf.models.built_in import BuiltIn
from jclf.models.candidate import Fit
from jclf.models.settings import require_choice, require_count, require_number, require_unset
from jclf.training.batches import padded_batch
from jclf.training.devices import SMALL_CELLS, full_precision, host_float64, shared_shape
from jclf.training.diagnosis import diagnose
from jclf.training.examples import Encoded, Examples, Labels, Probabilities, Shape
from jclf.training.history import History
from jclf.training.job import Context
from jclf.training.lbfgs import lbfgs
from jclf.training.loop import Problem
from jclf.training.networks import train_one
from jclf.training.programs import Program, program
from jclf.training.recipe import Recipe
from jclf.training.scaling import Scaling, column_means, row_blocks, scaling_for
from jclf.training.stopping import Stopping
from jclf.training.terms import design, terms_up_to

NEWTON_SIZE = 400
"""Up to this many coefficients, Newton's method in float64 is both quicker and more exact than L-BFGS."""
MAX_NEWTON_SIZE = 4_000
WHITENED_TERMS = 2_048
_newton, _proximal = Program(logistic.newton, wide_vectors), Program(logistic.proximal, wide_vectors)


@dataclass(frozen=True, repr=False)
class Logistic(BuiltIn):
    """Binary or multinomial logistic regression, minimising Σ weight · log loss + l2 · ½ Σ P² + l1 · Σ |P|.

    Attributes:
        l2: The penalty on the scaled coefficients: scikit-learn's 1 / C. With 0, a fit has a summary.
        degree: 1 for a linear score; more adds powers and products of the features.
        threshold: With two classes, predict the second when its probability is above this.
        solver: "newton", "lbfgs" (preconditioned), or "gd" for plain gradient descent. None picks by size.
        learning_rate: The step of "gd".
        epochs: The most passes over the rows. "gd" takes them all.
        tolerance: L-BFGS stops when eight passes together cut the mean loss by less than this.
        l1: The lasso penalty, which sets some coefficients to exactly 0. For the lasso alone, also give l2=0.
        intercept: True, False, or "penalised" to treat it like the other coefficients, as liblinear does.
    """

    l2: float = 1.0
    degree: int = 1
    threshold: float = 0.5
    solver: str | None = None
    learning_rate: float = 0.5
    epochs: int = 1_000
    tolerance: float = 1e-5
    l1: float = 0.0
    intercept: bool | str = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "l2", at_least=0)
        require_number(self, "threshold", above=0, below=1)
        require_number(self, "learning_rate", above=0)
        require_number(self, "tolerance", at_least=0)
        require_count(self, "degree")
        require_count(self, "epochs")
        require_choice(self, "solver", (None, "newton", "lbfgs", "gd"))
        require_number(self, "l1", at_least=0)
        require_choice(self, "intercept", (True, False, "penalised"))
        if self.l1 and self.solver:
            raise InputError("An l1 penalty has a solver of its own. Leave solver unset.")
        if self.solver != "gd":
            require_unset(self, "learning_rate", 'it is the step of solver="gd"')
        if self.l1 or self.solver in ("newton", "gd"):
            require_unset(self, "tolerance", "it is for L-BFGS")

    @property
    def _unpenalised(self) -> bool:
        return self.l2 == self.l1 == 0

    @property
    def preparation(self) -> str:
        """Without a penalty this is a statistical model, and filled-in values would make its p-values wrong."""
        return "complete rows" if self._unpenalised and self.scale not in ("robust", "ramps") else super().preparation

    def complexity(self, shape: Shape) -> float:
        return self._columns(shape) * output_count(shape.classes)

    def trains_on_host(self, shape: Shape) -> bool:
        return self._solver(shape) in ("newton", "proximal")

    @property
    def plain_name(self) -> str:
        degree, penalty = f"degree {self.degree}" * (self.degree > 1), f"penalty {self.l1 or self.l2:g}"
        return self._named("Lasso" if self.l1 else "Logistic regression", degree, penalty)

    def in_words(self, shape: Shape) -> str:
        on = " on a piecewise-linear curve of each number" if self.scale == "ramps" else ""
        some = "a lasso that keeps only some of its " * bool(self.l1)
        return f"logistic regression{on}{self.on_features}, with {some}{self.complexity(shape):,} coefficients"

    def check(self, shape: Shape, train_rows: int) -> None:
        if self.threshold != 0.5 and shape.classes != 2:
            raise InputError(f"A threshold needs 2 classes, and there are {shape.classes}.")
        if self.degree > 1:
            check_cells(shape.rows, self._columns(shape), repr(self), "Use a lower degree or fewer columns.")
        if self.solver == "newton":
            if (size := int(self.complexity(shape))) > MAX_NEWTON_SIZE:
                raise InputError(f"Newton's method takes {MAX_NEWTON_SIZE:,} coefficients, not {size:,}. Use lbfgs.")
            check_cells(shape.rows, size, repr(self), "Use lbfgs.")

    def fit(self, train: Examples, key: PRNGKeyArray, context: Context) -> Fit:
        solver, weights = self._solver(train.shape), train.weights(self.class_weight)
        scaling = scaling_for(train, self.scale)
        if self.intercept is not True:
            scaling = scaling._replace(centre=0 * scaling.centre)  # Centring would bring a free intercept back.
        elif self.scale == "none" and solver != "gd":
            # A linear fit is the same after centring, as the intercept is free, but far better conditioned.
            scaling = scaling._replace(centre=column_means(train.x, weights))
        terms = terms_up_to(self.degree, train.encoding, reference_levels=self._unpenalised and self.intercept is True)
        dtype = np.float64 if solver in ("newton", "proximal") else np.float32
        columns = max(self._columns(train.shape), len(terms) + 1) + (self.intercept == "penalised")
        # With room for all of a small table's rows, the refit shares the folds' program.
        rows = train.shape.rows if solver == "newton" and train.shape.rows * columns <= SMALL_CELLS else 0
        x = design(train.x, scaling, terms, dtype, shared_shape(max(rows, train.capacity), columns))
        used = [*range(len(terms)), -1]
        if self.intercept == "penalised":  # Only the last column escapes the penalty, so the ones move left.
            x[:, -2], used[-1] = 1, -2
        x[:, -1] = self.intercept is True

        start = np.zeros((x.shape[1], output_count(train.shape.classes)), dtype)
        batch, penalty = padded_batch(x, train.y, weights), self.l2 / weights.sum()
        if solver == "proximal":
            p, history = self._by_proximal(start, batch, penalty, self.l1 / weights.sum())
        elif solver == "newton":
            p, history = self._by_newton(start, batch, penalty)
        else:
            p, history = self._by_loop(start, batch, penalty, len(train), key, context)
        p = p[used]
        if p.shape[1] > 1 and not self.l1:  # The softmax ignores a common shift, but that would spoil exact zeros.
            p -= p.mean(axis=1, keepdims=True)

        params = scaling._asdict() | {"terms": terms, "coefficients": p}
        if self._unpenalised and history.status != "diverged":
            if solver == "newton" and self.intercept is True:
                params |= diagnose(x[: len(train), used], train.y, train.weights(None), weights, p)
                imputed = train.incomplete_rows > 0 and np.isnan(train.data.x).any()
                params |= {"rows": np.array([len(train), train.incomplete_rows]), "imputed": np.array(imputed)}
            if params.get("separable") or np.array_equal(self.probabilities(params, train.x).argmax(1), train.y):
                history = history._replace(status="separable")
        return Fit(params, history)

    def scores(self, params: dict[str, np.ndarray], x: Encoded) -> Float[np.ndarray, "rows outputs"]:
        scaling, terms, p = Scaling.of(params), params["terms"], params["coefficients"]
        # einsum, unlike BLAS, gives a row the same bits whatever rows are beside it.
        by_output = np.ascontiguousarray(p.T)
        blocks = (design(x[rows], scaling, terms, np.float64) for rows in row_blocks(x))
        return np.concatenate([np.einsum("rt,ot->ro", block, by_output) for block in blocks])

    def probabilities(self, params: dict[str, np.ndarray], x: Encoded) -> Probabilities:
        return shares_from(self.scores(params, x))

    def apply(self, params: dict[str, np.ndarray], x: Float[Array, "rows features"]) -> Float[Array, "rows classes"]:
        factors = jnp.pad(Scaling.of(params).traced(x), ((0, 0), (0, 1)), constant_values=1)
        terms, p = factors[:, params["terms"]].prod(axis=2), params["coefficients"]
        return class_probabilities(jnp.matmul(terms, p[:-1], precision="highest") + p[-1:])

    def predict(self, params: dict[str, np.ndarray], x: Encoded) -> tuple[Labels, Probabilities]:
        return self._with_labels(self.probabilities(params, x))

    def apply_with_labels(self, params: dict[str, np.ndarray], x: Array) -> tuple[Array, Array]:
        return self._with_labels(self.apply(params, x))

    def _with_labels(self, probabilities: Array) -> tuple[Array, Array]:
        if self.threshold == 0.5:
            return probabilities.argmax(axis=1), probabilities
        return (probabilities[:, 1] > self.threshold).astype(int), probabilities

    def _columns(self, shape: Shape) -> int:
        return math.comb(self.inputs(shape) + self.degree, self.degree)

    def _solver(self, shape: Shape) -> str:
        size = self.complexity(shape)
        wants_summary = self._unpenalised and size <= min(MAX_NEWTON_SIZE if shape.classes == 2 else 1_000, shape.rows)
        fits = (size <= NEWTON_SIZE or wants_summary) and shape.rows * size <= 50_000_000
        return self.solver or ("proximal" if self.l1 else "newton" if fits else "lbfgs")

    def _by_newton(self, start: np.ndarray, batch: Batch, penalty: float) -> tuple[np.ndarray, History]:
        with host_float64():
            steps = min(self.epochs, logistic.NEWTON_STEPS)
            p, ran, converged, curve = jax.device_get(_newton(start, batch, np.float64(penalty), steps))
        curves = np.column_stack([np.arange(ran) + 1, curve[:ran], np.full(ran, np.nan)]).astype(np.float32)
        return p, History("converged" if converged else "out_of_steps", int(ran), curves)

    def _by_proximal(self, start: np.ndarray, batch: Batch, penalty: float, l1: float) -> tuple[np.ndarray, History]:
        # Its steps gain far less than Newton's, so on small data, where they cost little, it may take more.
        steps = self.epochs * int(np.clip(20_000_000 // (batch.x.size * start.shape[1]), 1, 50))
        with host_float64():
            p, ran, converged = jax.device_get(_proximal(start, batch, np.float64(penalty), np.float64(l1), steps))
        return p, History("converged" if converged else "out_of_steps", int(ran))

    def _by_loop(
        self, start: np.ndarray, batch: Batch, penalty: float, rows: int, key: PRNGKeyArray, context: Context
    ) -> tuple[np.ndarray, History]:
        descends = self.solver == "gd"
        basis = np.ones(len(start), np.float32) if descends else _whitening(batch, penalty)
        recipe = Recipe(
            objective=_objective,
            constants={"basis": basis, "penalty": np.float32(penalty)},
            optimizer=optax.sgd if descends else lbfgs,
            settings={"learning_rate": np.float32(self.learning_rate)} if descends else {},
            stopping=Stopping.after(self.epochs, None if descends else 8, self.tolerance),
            steering=steering(start, batch),
        )
        theta, history = train_one(Problem(recipe, batch, rows), start.T, key, context)
        return (basis @ theta.T if basis.ndim == 2 else basis[:, None] * theta.T), history


def shares_from(scores: Float[np.ndarray, "rows outputs"]) -> Probabilities:
    scores = np.pad(scores, ((0, 0), (int(scores.shape[1] == 1), 0)))  # σ(s) is the softmax of (0, s)
    with np.errstate(invalid="ignore"):  # a diverged fit is reported by its status
        return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


def _objective(apply: None, theta: Array, batch: Batch, key: PRNGKeyArray, basis: Array, penalty: Array) -> Array:
    return logistic.preconditioned_loss(theta, batch, basis, penalty)


def _whitening(batch: Batch, penalty: float) -> np.ndarray:
    """A basis in which c·XᵀX/n + penalty, a stand-in for the Hessian, is the identity.

    c is a typical σ(1 − σ) near the optimum. With too many terms to factorise, only the diagonal is used.
    """
    from scipy.linalg import cholesky, solve_triangular

    rows, terms = batch.x.shape
    ridge = np.append(np.full(terms - 1, penalty), 0)
    if terms > min(rows, WHITENED_TERMS):
        diagonal = 0.03 * np.einsum("r,rt,rt->t", batch.weights, batch.x, batch.x) + ridge
        return np.divide(1, np.sqrt(diagonal), out=0 * ridge, where=diagonal > 0).astype(np.float32)
    curvature = 0.03 * np.asarray(_second_moments(batch), np.float64)
    diagonal = np.diag(curvature)
    # The relative part covers the float32 rounding of the moments; the rest, padding without a penalty.
    factor = cholesky(curvature + np.diag(ridge + 1e-4 * diagonal + (diagonal == 0)))
    return solve_triangular(factor, np.eye(terms)).astype(np.float32)


@program(hints=wide_vectors)
@full_precision
def _second_moments(batch: Batch) -> Float[Array, "terms terms"]:
    """They only steer the search, so the rows may be rounded."""
    rows = (jnp.sqrt(batch.weights)[:, None] * batch.x).astype(jnp.bfloat16 if has_fast_bfloat16() else jnp.float32)
    return jnp.matmul(rows.T, rows, preferred_element_type=jnp.float32)
