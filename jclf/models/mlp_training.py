"""Train a bundle of networks for several seeds at once, through `core.packed` and `core.training`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jclf.core import packed
from jclf.core.activations import resolve
from jclf.core.backprop import Layer
from jclf.core.devices import aligned_zeros, replicate
from jclf.core.initial import initial_layers
from jclf.core.losses import Batch, output_count
from jclf.core.solvers import LBFGS, Descent, members_of
from jclf.core.training import NEVER, Task, train
from jclf.data.folds import holdout
from jclf.errors import InputError
from jclf.models.candidate import Context, History, Labels, grouped, history_of
from jclf.models.examples import Examples, Shape, padded_batch
from jclf.models.scaling import Scaling, scaling_for

if TYPE_CHECKING:
    from jclf.models.mlp import MLP

BUNDLE_BYTES = 400_000_000
"""The working memory of one seed's bundle. A larger grid runs as several bundles."""
MAX_NETWORK_BYTES = 8_000_000_000
BUNDLE_NETWORKS = 16
"""Beyond this a wider first layer gains little, and more networks wait for the slowest to converge."""


def bundles(candidates: Sequence[Any], shape: Shape) -> list[list[Any]]:
    """Networks train together if they see the same batches. Size, activation, step and penalty may differ."""

    def schedule(network: "MLP") -> tuple:
        n = network.resolved(shape)
        stopping = n.validation_fraction if n.early_stopping else None
        return len(n.widths), n.solver, n.momentum, n.batch_size, n.epochs, n.scale, n.class_weight, stopping

    result = []
    for group in grouped(candidates, schedule):
        bundle: list[Any] = []
        for network in (n for same in grouped(group, lambda n: n.activation) for n in same):
            if bundle and not _fit_together([*bundle, network], shape):
                result.append(bundle)
                bundle = []
            bundle.append(network)
        result.append(bundle)
    return result


def _fit_together(bundle: Sequence["MLP"], shape: Shape) -> bool:
    """Later layers are padded to the widest, so a very wide network is better off without narrow ones."""
    mostly_padding = _packed_weights(bundle, shape) > 2 * sum(n.complexity(shape) for n in bundle) + 20_000
    return len(bundle) <= BUNDLE_NETWORKS and _bytes(bundle, shape) <= BUNDLE_BYTES and not mostly_padding


def _packed_weights(bundle: Sequence["MLP"], shape: Shape) -> int:
    sizes = np.array([network.sizes(shape.features, shape.classes)[1:] for network in bundle])
    widest = sizes.max(axis=0)
    return int(shape.features * sizes[:, 0].sum() + len(bundle) * widest[:-1] @ widest[1:])


def _bytes(bundle: Sequence["MLP"], shape: Shape) -> int:
    """Roughly: the solver's copies of the packed weights, and the layers' values for every row."""
    widest = np.max([network.sizes(shape.features, shape.classes)[1:] for network in bundle], axis=0)
    network, values = bundle[0].resolved(shape), shape.rows * len(bundle) * int(widest.sum())
    copies = 60 if network.solver == "lbfgs" else 12
    return 4 * (copies * _packed_weights(bundle, shape) + (2 if network.batch_size else 4) * values)


def check_memory(network: "MLP", shape: Shape) -> None:
    if (needed := _bytes([network], shape)) > MAX_NETWORK_BYTES:
        raise InputError(
            f"{network} needs about {needed / 1e9:,.0f} GB on {shape.rows:,} rows, and the limit is "
            f"{MAX_NETWORK_BYTES / 1e9:.0f} GB. Use fewer units or rows."
        )


class Rows(NamedTuple):
    """The scaled rows of one split: those to learn from, and any set aside for early stopping."""

    train: Batch
    validation: Batch | None
    size: int
    total_weight: float


@dataclass
class Trained:
    pack: packed.Pack
    scaling: Scaling
    wide: list[list[packed.Wide]]
    """For each seed."""
    histories: list[list[History]] = field(default_factory=list)
    train_predicted: list[Sequence[Labels | None]] = field(default_factory=list)

    def layers(self, seed: int, network: int) -> list[Layer]:
        first, *rest = packed.extract(self.pack, self.wide[seed], network)
        return [Layer(first.kernel[: len(self.scaling.centre)], first.bias), *rest]

    def probabilities(self, seed: int, scaled: Any) -> Float[np.ndarray, "networks rows classes"]:
        return np.asarray(packed.probabilities(self.pack, self.wide[seed], scaled)).transpose(0, 2, 1)


def train_bundle(
    bundle: Sequence["MLP"], examples: Examples, keys: PRNGKeyArray, context: Context, score_train: bool
) -> Trained:
    networks, mesh = [network.resolved(examples.shape) for network in bundle], context.mesh
    first, seeds = networks[0], len(keys)
    scaling = scaling_for(first.scale, examples)
    stopping = first.validation_fraction if first.early_stopping else None
    as_bytes = examples.x.dtype == np.uint8 and 4 * (first.batch_size or examples.shape.rows) < examples.shape.rows

    def prepare() -> np.ndarray:
        if as_bytes:
            padded = aligned_zeros((examples.capacity, examples.shape.features), np.uint8)
            padded[: len(examples)] = examples.x
            return padded
        return scaling.apply(examples.x, shape=(examples.capacity, examples.shape.features))

    x = examples.once(("x", first.scale, as_bytes), prepare)
    origin = (first.scale, as_bytes, first.class_weight, stopping)
    rows = examples.once(("rows", origin), lambda: _rows(examples, x, first.class_weight, stopping))
    batch_size = first.batch_size if first.batch_size and first.batch_size < rows.size else None

    activations = [resolve(network.activation) for network in networks]
    pack = packed.layout([n.widths for n in networks], activations, output_count(examples.shape.classes))
    if as_bytes:
        pack = replace(pack, byte_scaling=np.array(scaling, np.float32))
    starts = [packed.join([_initial(n, key, examples) for n in networks]) for key in keys]

    # Adam treats each weight separately, so its steps leave the span of the rows.
    gram = first.solver in ("gd", "sgd") and not (batch_size or stopping or as_bytes) and len(x) < x.shape[1]
    params = [packed.to_gram(start, x) for start in starts] if gram else starts

    def place() -> tuple[Batch, Batch | None]:
        return replicate((rows.train._replace(x=x @ x.T) if gram else rows.train, rows.validation), mesh)

    def each(setting: Any, dtype: type = np.float32) -> np.ndarray:
        return np.array([setting(network) for network in networks], dtype)

    # The objective is always a mean, so descending a sum is taking a longer step.
    batch_weight = rows.total_weight * (batch_size or rows.size) / rows.size
    summed = each(lambda n: n.reduction == "sum" and n.solver != "adam", bool)
    batch, validation = examples.once(("placed", origin, gram, mesh), place)
    assert first.epochs is not None
    task = Task(
        objective=pack,
        members=members_of(params[0], packed.owners_like(pack, params[0])),
        train=batch,
        validation=validation,
        rows=rows.size,
        epochs=first.epochs,
        learning_rate=each(lambda n: n.learning_rate) * np.where(summed, batch_weight, 1).astype(np.float32),
        penalty=each(lambda n: n.l2 / rows.total_weight),
        tolerance=each(lambda n: n.tolerance),
        patience=each(lambda n: n.patience or NEVER, np.int32),
        solver=LBFGS() if first.solver == "lbfgs" else Descent(first.solver == "adam", first.momentum),
        batch_size=batch_size,
    )
    lanes = np.arange(seeds + -seeds % mesh.size) % seeds  # spare lanes repeat a seed
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[lanes], *params)
    state = train(task, keys if len(lanes) == seeds else keys[lanes], stacked, mesh, context.tick)

    kept = [jax.tree.map(lambda leaf, seed=seed: leaf[seed], state.kept) for seed in range(seeds)]
    if gram:
        kept = [packed.from_gram(wide, start, x) for wide, start in zip(kept, starts, strict=True)]
    trained = Trained(pack, scaling, kept)
    everything = x if gram or stopping else batch.x
    for seed, wide in enumerate(kept):
        histories = [history_of(state, seed, n, bool(stopping)) for n in range(len(networks))]
        predicted: Any = [None] * len(networks)
        if score_train or not _all_tell_rows_apart(pack, wide, x[: len(examples)]):
            y = np.pad(examples.y, (0, len(x) - len(examples)))
            predicted, p_true = (np.asarray(v)[:, : len(examples)] for v in packed.verdicts(pack, wide, everything, y))
            weights = examples.weights(first.class_weight)
            histories = [_judged(*own, examples.y, weights) for own in zip(histories, predicted, p_true, strict=True)]
        trained.histories.append(histories)
        trained.train_predicted.append(predicted)
    return trained


def _all_tell_rows_apart(pack: packed.Pack, wide: list[packed.Wide], x: np.ndarray) -> bool:
    """Whether a sample of the rows is enough to show that no network has collapsed or overflowed."""
    sample = x[np.linspace(0, len(x) - 1, packed.BLOCK_ROWS, dtype=int)]
    predicted, shares = map(np.asarray, packed.verdicts(pack, wide, sample, np.zeros(len(sample), np.int32)))
    return bool(np.isfinite(shares).all() and np.ptp(predicted, axis=1).all())


def _initial(network: "MLP", key: PRNGKeyArray, examples: Examples) -> list[Layer]:
    sizes = network.sizes(examples.x.shape[1], examples.shape.classes)
    (kernel, bias), *rest = initial_layers(key, sizes, resolve(network.activation), network.init_range)
    return [Layer(np.pad(kernel, ((0, examples.shape.features - sizes[0]), (0, 0))), bias), *rest]


def _rows(examples: Examples, scaled: np.ndarray, class_weight: Any, stopping: float | None) -> Rows:
    weights = examples.weights(class_weight)
    if stopping is None:
        return Rows(padded_batch(scaled, examples.y, weights), None, len(examples), weights.sum())

    def part(rows: np.ndarray, share: float) -> Batch:
        room = max(len(rows), round(share * examples.capacity) + examples.shape.classes)
        return padded_batch(np.pad(scaled[rows], ((0, room - len(rows)), (0, 0))), examples.y[rows], weights[rows])

    learn, watch = holdout(examples.y, examples.units, stopping, seed=0)
    return Rows(part(learn, 1 - stopping), part(watch, stopping), len(learn), weights[learn].sum())


def _judged(history: History, predicted: Labels, p_true: np.ndarray, y: Labels, weights: np.ndarray) -> History:
    """A network has collapsed if it gives one class for every row and knows no more than the class shares."""
    if history.status == "diverged" or not np.isfinite(p_true.sum()):
        return history._replace(status="diverged")
    if np.any(predicted != predicted[0]):
        return history
    shares = np.bincount(y, weights) / weights.sum()
    loss = -weights @ np.log(np.maximum(p_true, 1e-30))
    return history._replace(status="collapsed") if loss > -0.98 * weights @ np.log(shares[y]) else history
