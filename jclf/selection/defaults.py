"""The grid to try when the user names none: wide where runs are cheap, narrow where they are not."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from jclf.data.dataset import Dataset
from jclf.data.oddities import has_measurements
from jclf.errors import InputError
from jclf.models.annealed import AnnealedMLP
from jclf.models.built_in import BuiltIn
from jclf.models.committee import Committee
from jclf.models.knn import KNN
from jclf.models.logistic import Logistic
from jclf.models.mlp import MLP, SMALL_ROWS
from jclf.models.perceptron import Perceptron
from jclf.models.scikit import ScikitLearn
from jclf.selection.grid import grid
from jclf.training.examples import Shape

KINDS = ("logistic", "knn", "mlp", "annealed")
MAX_SEARCH = 4e12
"""Rows² x features beyond which neighbours would take far longer than everything else together."""
MAX_RAMP_CELLS = 20_000_000
MANY_ROWS = 100_000


def is_small(shape: Shape) -> bool:
    return shape.rows <= SMALL_ROWS and shape.rows * shape.features <= 200_000


def default_seeds(data: Dataset) -> int:
    return 3 if is_small(Shape.of(data)) else 2


def default_kinds(data: Dataset) -> tuple[str, ...]:
    shape = Shape.of(data)
    searchable = shape.features <= 8 or shape.rows**2 * shape.features <= MAX_SEARCH
    return tuple(kind for kind in KINDS if searchable or kind != "knn")


def default_candidates(
    data: Dataset,
    train_rows: int,
    kinds: Collection[str] = (),
    hidden: Sequence[Any] = (),
    activation: Sequence[str] = (),
    k: Sequence[int] = (),
    class_weight: Any = "auto",
    metric: str = "error",
) -> list[BuiltIn]:
    """Any part of the grid that is left empty is chosen from the data's size."""
    if class_weight == "auto":  # Models should be trained for what they are judged by.
        class_weight = "balanced" if metric == "balanced_error" else None
    shape = Shape.of(data)
    small = is_small(shape)
    ks = [n for n in (1, 3, 5, 10, 15, 20, 30, 50) if n <= max(1, train_rows // 2)]
    grids: dict[str, Callable[[], list[BuiltIn]]] = {
        "logistic": lambda: [
            *grid(Logistic, l2=[0.01, 0.1, 1, 10] if small else [0.1, 1, 10], class_weight=class_weight),
            *[Logistic(l2=3, scale="ramps", class_weight=class_weight)] * _suits_ramps(data),
        ],
        "knn": lambda: grid(KNN, weights=["uniform", "distance"], k=k or ks, class_weight=class_weight),
        "mlp": lambda: grid(
            MLP,
            hidden=hidden or ([3, 6, 10, 20] if small else [3, 10, 30]),
            activation=activation or ["logistic", "arctan"],
            # Trained to convergence on few rows, a network needs a strong penalty if they are noisy.
            l2=[MLP.l2, 1] if small and not hidden else MLP.l2,
            class_weight=class_weight,
        ),
        "annealed": lambda: _annealed(data, class_weight),
        "perceptron": lambda: [Perceptron(class_weight=class_weight)],
    }
    if unknown := [kind for kind in kinds if kind not in grids]:
        raise InputError(f"Unknown model {unknown[0]!r}. Use any of: {', '.join(grids)}.")
    return [candidate for kind in kinds or default_kinds(data) for candidate in grids[kind]()]


def _suits_ramps(data: Dataset) -> bool:
    """Ramps are for columns that each mean something, and they take nine times the memory."""
    shape = Shape.of(data)
    fits = shape.numbers <= 256 and shape.rows * shape.inputs("ramps") <= MAX_RAMP_CELLS
    return has_measurements(data.schema) and shape.numbers > 0 and fits


def _annealed(data: Dataset, class_weight: Any) -> list[BuiltIn]:
    """Committees at three training lengths, and one of their members alone, to show what the committee adds."""
    shape = Shape.of(data)
    many = shape.rows > MANY_ROWS  # Then seeds hardly differ, and every run is long.
    base = AnnealedMLP(class_weight=class_weight, batch_size=512 if many else 128, scale="robust")
    if not has_measurements(data.schema):
        members = [base.with_settings(hidden=256, activation="relu", dropout=0.1, learning_rate=0.1, scale="auto")]
    else:
        # The paper's network, and a deeper one. They err on different rows, so together they do better than either.
        shallow = base.with_settings(scale="ramps") if _suits_ramps(data) else base
        deep = base.with_settings(hidden=(128, 128), activation="relu", dropout=0.1, periodic=shape.numbers <= 256)
        members = [shallow, deep]
    candidates: list[BuiltIn] = []
    for cycles in (2, 3, 4):
        at_length = [member.with_settings(cycles=cycles) for member in members]
        candidates += [at_length[0], Committee(at_length, size=1 if many else 3)]
    return [candidate for candidate in candidates if len(candidate.parts) != 1]


def default_rivals(class_weight: Any = None) -> list[BuiltIn]:
    """What a user would try next: scikit-learn's forest and boosted trees, at their defaults."""
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    kinds = (RandomForestClassifier, HistGradientBoostingClassifier)
    return [ScikitLearn(kind(class_weight=class_weight, random_state=0)) for kind in kinds]
