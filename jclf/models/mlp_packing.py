"""Which `MLP`s can train side by side, and when that pays. `fast.packing` does it."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from jclf.fast import packing, span
from jclf.models.trainable import LARGE_DATA
from jclf.training.devices import BLOCK_ROWS
from jclf.training.examples import Shape
from jclf.training.grouping import grouped
from jclf.training.job import Job
from jclf.training.networks import Setup

_activation = attrgetter("activation")


def bundles(networks: Sequence[Any], shape: Shape) -> list[list[Any]]:
    """Networks train together if they see the same batches. Size, activation, step and penalty may differ."""
    packable = {alike[0].activation: _has_packable_units(alike[0]) for alike in grouped(networks, _activation)}

    def what_must_agree(network: Any) -> Any:
        if not (_has_packable_training(network) and packable[network.activation]):
            return network
        recipe = network.known_recipe(shape)
        training = network.resolved(shape).solver, network.momentum, network.loss, int(recipe.stopping.epochs)
        schedule = network.learning_rate if callable(network.learning_rate) else None
        return len(recipe.module.hidden), recipe.batching, training, schedule, network.precision_for(shape)

    found: list[list[Any]] = []
    for group in grouped(networks, what_must_agree):
        found.append([])
        for network in (network for alike in grouped(group, _activation) for network in alike):
            if found[-1] and not packing.fit_together(*outline([*found[-1], network], shape)):
                found.append([])
            found[-1].append(network)
    return found


def packed(first: Any, setups: Sequence[Setup], job: Job) -> Setup:
    """Even one network gains from the transposed products on large data, and from their forms for wide data."""
    solver = first.resolved(job.train.shape).solver
    suits_gram = solver in ("gd", "sgd") and packing.suits_gram(setups[0])
    suits_span = solver in ("sgd", "lbfgs") and not suits_gram and span.suits_span(setups[0])
    if len(setups) == 1:
        pays = suits_gram or suits_span or setups[0].x.size > LARGE_DATA
        if not (pays and _has_packable_training(first) and _has_packable_units(first)):
            return setups[0]
    if suits_span:
        x = setups[0].x
        basis = job.train.memo.get(("basis", first.scale, x.shape), lambda: span.basis_of(x))
        return span.packed_in_span(setups, basis, solver == "lbfgs", job.context.mesh)
    together = packing.packed(setups, uses_lbfgs=solver == "lbfgs")
    return packing.in_gram_form(together, job.context.mesh) if suits_gram else together


def outline(bundle: Sequence[Any], shape: Shape) -> tuple[packing.Sizes, int, bool]:
    """What a pack's memory depends on."""
    rows = min(shape.rows, max(bundle[0].step_rows(shape), BLOCK_ROWS))
    return [network.sizes(shape) for network in bundle], rows, bundle[0].resolved(shape).solver == "lbfgs"


def _has_packable_training(network: Any) -> bool:
    """A user's optimiser might mix the networks' weights, as clipping by norm does."""
    is_built_in = isinstance(network.solver, str | None) and isinstance(network.loss, str)
    return network.packing and is_built_in and not network.dropout and network.hidden != ()


def _has_packable_units(network: Any) -> bool:
    return isinstance(network.activation, str) or packing.is_elementwise(network.activation)
