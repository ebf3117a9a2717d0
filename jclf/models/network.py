"""`Network`: a recipe that you state yourself, from any Flax module, Optax optimiser and objective."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import numpy as np
import optax

from jclf.errors import InputError
from jclf.models.built_in import no_setting
from jclf.models.settings import (
    Unsaved,
    as_json,
    changed_fields,
    comparable,
    fields_of,
    require_count,
    require_unset,
    show,
)
from jclf.models.trainable import Trainable, check_training_settings, loss_function
from jclf.training.batches import Batching
from jclf.training.examples import Form, Shape
from jclf.training.modes import SWITCHES
from jclf.training.optimizers import is_optimizer
from jclf.training.recipe import Recipe, kernels
from jclf.training.stopping import Stopping
from jclf.training.tracing import check_schedule


def _with_optimizer_settings[Kind: type](kind: Kind) -> Kind:
    """Let the dataclass take keywords beyond its fields, and keep them as `optimizer_settings`."""
    init, own = kind.__init__, {each.name for each in fields(kind)}  # type: ignore[misc]

    @wraps(init)
    def gather(self: Any, *given: Any, optimizer_settings: Any = (), **named: Any) -> None:
        others = {name: named.pop(name) for name in list(named) if name not in own}
        others = {name: value.item() if isinstance(value, np.generic) else value for name, value in others.items()}
        init(self, *given, optimizer_settings=dict(optimizer_settings) | others, **named)

    kind.__init__ = gather  # type: ignore[misc]
    return kind


@_with_optimizer_settings
@dataclass(frozen=True, repr=False, eq=False)
class Network(Trainable):
    """Any Flax Linen module, trained to minimise Σ weight · loss + l2 · ½ Σ kernel², or an objective of your own.

    The module gets scaled rows: rows × features, or for images rows × height × width × channels. It returns a logit
    for each class, or one for two classes. Any other keyword, such as `learning_rate`, is a setting of the optimiser.

    Attributes:
        optimizer: An Optax optimiser, or a function of named settings that makes one. If that takes `steps`, it gets
            the number of updates in the run. By default Adam, with a step of 0.001.
        loss: "cross_entropy", "squared_error", or `loss(logits, labels)` with a value for each row.
        epochs: The most passes over the rows. An epoch has ⌈rows / batch_size⌉ steps.
        batch_size: None for all the rows at once.
        name: Its label in results. By default that is made from its settings.
        early_stopping: Watch the loss on `validation_fraction` of the training rows, and keep the best epoch.
        patience: Stop after this many epochs that gain less than `tolerance` in mean loss. None: never.
        precision: Of the matrix products in training: "float32", "tensorfloat32" or "bfloat16"; see `precision_for`.
        objective: `objective(apply, params, batch, key)` gives the loss of a batch, or that and a dict of numbers to
            log. `apply(params, x)` gives logits in training mode.
        start: Flax variables, or some of them, to start from in place of those that `module.init` draws.
        evaluate_with: `evaluate_with(params, optimizer_state)` gives the parameters to predict with.
    """

    module: Any
    optimizer: Any = None
    loss: Any = "cross_entropy"
    epochs: int = 50
    batch_size: int | None = 64
    name: str | None = None
    l2: float = 0.0
    early_stopping: bool = False
    validation_fraction: float = 0.15
    tolerance: float = 1e-5
    patience: int | None = None
    precision: str | None = None
    objective: Any = None
    start: Any = None
    evaluate_with: Any = None
    optimizer_settings: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    code_to_predict: ClassVar[str | None] = "module"

    def recipe(self, shape: Shape) -> Recipe:
        validation_fraction = self.validation_fraction if self.early_stopping else None
        image = shape.as_seen_by(self.features).image
        return Recipe(
            module=self.module,
            start=self.start,
            loss=loss_function(self.loss),
            objective=self.objective,
            l2=self.l2 or None,
            optimizer=self._optimizer_function(),
            settings=({"learning_rate": 1e-3} if self.optimizer is None else {}) | dict(self.optimizer_settings),
            evaluate_with=self.evaluate_with,
            batching=Batching(self.batch_size, self.scale, self.class_weight, validation_fraction),
            stopping=Stopping.after(self.epochs, self.patience, self.tolerance),
            row_shape=(*image, 1)[:3] if image else (-1,),  # Even grey images get an axis of channels.
        )

    @property
    def form(self) -> Form:
        """Given weights are for particular columns."""
        return super().form._replace(same_columns=self.start is not None)

    def module_for(self, classes: int, numbers: int) -> nn.Module:
        return self.module

    def check(self, shape: Shape, train_rows: int) -> None:
        check_schedule(self.known_recipe(shape), train_rows)

    def complexity(self, shape: Shape) -> float:
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.known_recipe(shape).shapes["params"]))

    def convolves(self, shape: Shape) -> bool:
        return any(leaf.ndim > 2 for leaf in kernels(self.known_recipe(shape).shapes["params"]))

    def _optimizer_function(self) -> Any:
        return (lambda: self.optimizer) if is_optimizer(self.optimizer) else self.optimizer or optax.adam

    # Its settings

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.module, nn.Module | Unsaved):
            raise InputError(
                f"module must be an instance of a Flax Linen module, such as Small(8), not {self.module!r}."
            )
        for name in ("objective", "evaluate_with"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise InputError(f"{name} must be a function, not {getattr(self, name)!r}.")
        if not isinstance(self.start, Mapping | Unsaved | None):
            raise InputError("start must be Flax variables, such as the second of what model.flax() gives.")
        require_count(self, "epochs")
        require_count(self, "patience", optional=True)
        check_training_settings(self)
        if self.objective and not self.early_stopping and callable(self.loss):
            require_unset(self, "loss", "the objective takes its place")
        self._check_optimizer()

    def _check_optimizer(self) -> None:
        if not callable(function := self._optimizer_function()):
            raise InputError(f"optimizer must be an Optax optimiser, such as optax.adam(1e-3), not {self.optimizer!r}.")
        signature = inspect.signature(function)
        for name in signature.parameters.keys() & self._own_settings.keys():
            if getattr(self, name) != getattr(Network, name, None):
                raise InputError(f"{name} is a setting of both Network and its optimiser. Rename the optimiser's.")
        if "steps" in self.optimizer_settings:
            raise InputError("jclf gives an optimiser its steps, which follow from epochs and batch_size.")
        supplied = (
            {"steps": 1} if "steps" in signature.parameters else {"learning_rate": 1} if not self.optimizer else {}
        )
        try:
            signature.bind(**supplied | dict(self.optimizer_settings))
        except TypeError as error:
            built = " It is already built: give a function, such as optax.adamw." * is_optimizer(self.optimizer)
            raise InputError(f"Network's other keywords must suit its Optax optimiser: {error}.{built}") from None

    @property
    def _own_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().settings.items() if name != "optimizer_settings"}

    @property
    def _module_fields(self) -> dict[str, Any]:
        return fields_of(self.module) if isinstance(self.module, nn.Module) else {}

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the optimiser and the module's fields count too, so that they can be gridded and tabulated."""
        own = self._own_settings | dict(self.optimizer_settings)
        if self.features == "pixels" and "features" in self._module_fields:  # Flax's usual name for a layer's width
            del own["features"]
        return own | {name: value for name, value in self._module_fields.items() if name not in own}

    def with_settings(self, **changes: Any) -> Self:
        own = self._own_settings.keys() | self.optimizer_settings.keys()
        module = changes.pop("module", self.module)
        if not isinstance(changes.get("features"), str):
            own -= {"features"} & fields_of(module).keys()
        of_module = {name: changes.pop(name) for name in list(changes) if name in fields_of(module).keys() - own}
        function = changes.get("optimizer", self._optimizer_function())
        takes: Mapping[str, Any] = inspect.signature(function).parameters if callable(function) else {}
        if switches := of_module.keys() & SWITCHES.keys():
            raise InputError(f"{min(switches)} would have no effect: jclf sets it, for training and for predicting.")
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
        if not takes_all and (unknown := changes.keys() - own - takes.keys()):
            raise no_setting(self.kind, min(unknown), {**self.settings, **takes})
        return replace(self, module=module.clone(**of_module) if of_module else module, **changes)

    def to_json(self) -> dict[str, Any]:
        settings = self._own_settings | dict(self.optimizer_settings)
        return {"kind": self.kind, "settings": {name: as_json(value) for name, value in settings.items()}}

    @cached_property
    def _as_written(self) -> Any:
        return comparable(fields_of(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._as_written == other._as_written

    def __hash__(self) -> int:
        return hash(self._as_written)

    @property
    def plain_name(self) -> str:
        return self.name or self._named(f"Network {show(self.module)}")

    def __repr__(self) -> str:
        own = changed_fields(self, never=("module", "optimizer", "optimizer_settings"))
        optimizer = {"optimizer": self.optimizer} if self.optimizer else {}
        named = [f"{name}={show(value)}" for name, value in (optimizer | dict(self.optimizer_settings)).items()]
        return self.name or f"Network({', '.join([show(self.module), *named, *own])})"
