"""`MLPClassifier`."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import optax

from jclf.core.layers import Layer, as_layers, as_variables
from jclf.data.dataset import Dataset
from jclf.estimators.base import ProbabilityAdapter
from jclf.models.mlp import MLP, PATIENCE
from jclf.training.examples import Labels, Probabilities, Shape
from jclf.training.memo import Params
from jclf.training.scaling import unscaled_layer
from jclf.training.variables import flat_variables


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
        n_iter_no_change: Any = None,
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
        waits = PATIENCE if self.n_iter_no_change is None else self.n_iter_no_change + 1
        patience = None if waits == math.inf else waits
        candidate = MLP(
            hidden=self.hidden_layer_sizes,
            activation=self.activation,
            solver=self.solver,
            learning_rate=None if self.solver == "lbfgs" else self.learning_rate_init,
            batch_size=batch_size,
            epochs=self.max_iter,
            # scikit-learn charges the whole penalty to every batch; jclf charges it once per epoch.
            l2=self.alpha * max(1, len(data) / (batch_size or len(data))),
            momentum=self.momentum if self.solver == "sgd" else 0,
            early_stopping=self.early_stopping,
            validation_fraction=self.validation_fraction if self.early_stopping else MLP.validation_fraction,
            tolerance=self.tol if patience else MLP.tolerance,
            patience=patience,
            scale=self.scale,
            precision=self.precision,
            class_weight=self._class_weight(self.class_weight),
        )
        candidate = self._with_optax(candidate.resolved(Shape.of(data)), len(data)) or candidate
        one_batch = len(data) <= (batch_size or 0) and not self.early_stopping
        self._fit(_merged(data) if one_batch else data, candidate, self.random_state)

        curve, layers = self.model_.loss_curve, self._trained_layers()
        self.coefs_, self.intercepts_ = ([np.array(array) for array in arrays] for arrays in zip(*layers, strict=True))
        self.n_iter_, self.n_layers_ = self.model_.history.epochs, len(layers) + 1
        self.loss_curve_, self.loss_ = curve.train_loss.tolist(), float(np.asarray(curve.train_loss)[-1])
        self.validation_loss_curve_ = curve.validation_loss.tolist() if self.early_stopping else None
        return self

    def _trained_layers(self) -> list[Any]:
        """In the user's units."""
        first, *later = as_layers(self.model_.flax()[1])
        return [unscaled_layer(self.model_.params, *first), *later]

    def _answers(self, rows: np.ndarray) -> tuple[Labels, Probabilities]:
        model, given = self.model_, list(map(Layer, self.coefs_, self.intercepts_, strict=True))
        trained = model.params.memo.get("layers in the user's units", self._trained_layers)
        if not all(map(np.array_equal, chain(*given), chain(*trained), strict=True)):
            unscaled = {"centre": np.zeros(rows.shape[1]), "stretch": np.ones(rows.shape[1])}
            model = replace(model, params=Params(model.params | unscaled | flat_variables(as_variables(given))))
        return model.answers(rows)

    def _with_optax(self, network: Any, rows: int) -> MLP | None:
        """The network with an Optax optimiser, for the settings that jclf's named solvers lack."""
        rate, patience = network.learning_rate, network.patience and network.patience + 1
        batches = math.ceil(rows / (network.batch_size or rows))
        if self.solver == "lbfgs" and self.max_fun < network.epochs:
            return replace(network, epochs=self.max_fun)
        if self.solver == "adam" and (self.beta_1, self.beta_2, self.epsilon) != (0.9, 0.999, 1e-8):
            optimizer = optax.adam(rate, self.beta_1, self.beta_2, self.epsilon)
        elif self.solver == "sgd" and (self.learning_rate != "constant" or not self.nesterovs_momentum):
            power = self.power_t if self.learning_rate == "invscaling" else 0.0
            optimizer = optax.chain(  # scikit-learn's momentum is of steps, and Optax's of gradients
                optax.scale_by_learning_rate(lambda step: rate / (step // batches * float(rows) + 1) ** power),
                optax.trace(self.momentum, self.nesterovs_momentum),
            )
            if self.learning_rate == "adaptive" and patience:  # Each stall divides the step by 5, so five stop it.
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
