"""`MLPClassifier`."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import optax

from jclf.data.dataset import Dataset
from jclf.estimators.base import ProbabilityAdapter
from jclf.models.examples import Shape
from jclf.models.mlp import MLP
from jclf.models.scaling import unscaled_layer


class MLPClassifier(ProbabilityAdapter):
    """A network on features that it standardises itself. Settings left at None follow the data's size."""

    only: ClassVar = {
        "learning_rate": ("constant", "invscaling", "adaptive"),
        "shuffle": (True,),
        "warm_start": (False,),
    }

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate_init: float | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        n_iter_no_change: int | None = None,
        momentum: float = 0.9,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        random_state: Any = None,
        class_weight: Any = None,
        scale: str = "standard",
        precision: str | None = None,
        learning_rate: str = "constant",
        power_t: float = 0.5,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        max_fun: int = 15_000,
        shuffle: bool = True,
        verbose: Any = False,
        warm_start: bool = False,
    ) -> None:
        self.learning_rate, self.power_t, self.nesterovs_momentum = learning_rate, power_t, nesterovs_momentum
        self.beta_1, self.beta_2, self.epsilon, self.max_fun = beta_1, beta_2, epsilon, max_fun
        self.shuffle, self.verbose, self.warm_start = shuffle, verbose, warm_start
        self.hidden_layer_sizes, self.activation, self.solver, self.alpha = (
            hidden_layer_sizes,
            activation,
            solver,
            alpha,
        )
        self.batch_size, self.learning_rate_init, self.max_iter = batch_size, learning_rate_init, max_iter
        self.tol, self.n_iter_no_change, self.momentum = tol, n_iter_no_change, momentum
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.random_state, self.class_weight, self.scale = random_state, class_weight, scale
        self.precision = precision

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        data = self._dataset(X, y, sample_weight)
        batch_size = (
            None if self.solver in ("lbfgs", "gd") else 200 if self.batch_size == "auto" else int(self.batch_size)
        )
        candidate = MLP(
            hidden=self.hidden_layer_sizes,
            activation=self.activation,
            solver=self.solver,
            learning_rate=self.learning_rate_init,
            batch_size=batch_size,
            epochs=self.max_iter,
            # scikit-learn charges the whole penalty to every batch; jclf charges it once per epoch.
            l2=self.alpha * max(1, len(data) / (batch_size or len(data))),
            momentum=self.momentum if self.solver == "sgd" else 0,
            early_stopping=self.early_stopping,
            validation_fraction=self.validation_fraction,
            tolerance=self.tol,
            patience=MLP.patience if self.n_iter_no_change is None else self.n_iter_no_change + 1,
            scale=self.scale,
            precision=self.precision,
            class_weight=self._class_weight(self.class_weight),
        )
        candidate = self._with_optax(candidate.resolved(Shape.of(data)), len(data)) or candidate
        one_batch = len(data) <= (batch_size or 0) and not self.early_stopping
        self._fit(_merged(data) if one_batch else data, candidate, self.random_state)

        params, curve = self.model_.params, self.model_.loss_curve
        layers = [(params[f"kernel{d}"], params[f"bias{d}"]) for d in range(len(candidate.widths) + 1)]
        self.coefs_, self.intercepts_ = map(list, zip(unscaled_layer(params, *layers[0]), *layers[1:], strict=True))
        self.n_iter_, self.n_layers_ = self.model_.history.epochs, len(layers) + 1
        self.loss_curve_, self.loss_ = curve.train_loss.tolist(), float(np.asarray(curve.train_loss)[-1])
        self.validation_loss_curve_ = curve.validation_loss.tolist() if self.early_stopping else None
        return self

    def _with_optax(self, network: Any, rows: int) -> MLP | None:
        """The network with an Optax optimiser, for the settings that jclf's named solvers lack."""
        rate, patience, batches = (
            network.learning_rate,
            network.patience + 1,
            math.ceil(rows / (network.batch_size or rows)),
        )
        if self.solver == "lbfgs" and self.max_fun < network.epochs:
            return replace(network, epochs=self.max_fun)
        if self.solver == "adam" and (self.beta_1, self.beta_2, self.epsilon) != (0.9, 0.999, 1e-8):
            optimizer = optax.adam(rate, self.beta_1, self.beta_2, self.epsilon)
        elif self.solver == "sgd" and (self.learning_rate != "constant" or not self.nesterovs_momentum):
            power = self.power_t if self.learning_rate == "invscaling" else 0.0
            optimizer = optax.sgd(
                lambda step: rate / (step // batches * float(rows) + 1) ** power,
                self.momentum or None,
                self.nesterovs_momentum,
            )
            if self.learning_rate == "adaptive":  # Each stall divides the step by 5, so it takes several to stop.
                on_stall = optax.contrib.reduce_on_plateau(
                    0.2, patience, rtol=0, atol=max(self.tol, 1e-12), accumulation_size=batches
                )
                optimizer, patience = optax.chain(optimizer, on_stall), 5 * patience
        else:
            return None
        return replace(network, solver=optimizer, learning_rate=None, momentum=0, patience=patience)


def _merged(data: Dataset) -> Dataset:
    """Each distinct example once, with its total weight.

    In a single batch the objective is the same. But now a weight of 2 and a repeated row also round alike in
    float32, and scikit-learn expects them to agree to seven digits.
    """
    examples = np.column_stack([data.x, data.y])
    _, first, codes = np.unique(examples, axis=0, return_index=True, return_inverse=True)
    totals = np.bincount(codes, data.weights).astype(float)
    return data.subset(first).replace(weights=totals).subset(totals > 0)
