"""The grid to try when the user names none: wide where runs are cheap, narrow where they are not."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from jclf.data.dataset import Dataset
from jclf.errors import InputError
from jclf.models.candidate import Candidate
from jclf.models.examples import Shape
from jclf.models.grid import grid
from jclf.models.knn import KNN
from jclf.models.logistic import Logistic
from jclf.models.mlp import MLP, SMALL_ROWS
from jclf.models.perceptron import Perceptron

KINDS = ("logistic", "knn", "mlp")
MAX_SEARCH = 4e12
"""Rows² x features beyond which neighbours would take far longer than everything else together."""


def is_small(shape: Shape) -> bool:
    return shape.rows <= SMALL_ROWS and shape.rows * shape.features <= 200_000


def default_seeds(data: Dataset) -> int:
    return 5 if is_small(Shape.of(data)) else 2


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
) -> list[Candidate]:
    """Any part of the grid that is left empty is chosen from the data's size."""
    if class_weight == "auto":  # Models should be trained for what they are judged by.
        class_weight = "balanced" if metric == "balanced_error" else None
    shape = Shape.of(data)
    small = is_small(shape)
    ks = [n for n in (range(1, 31) if small else (1, 3, 5, 10, 15, 20, 30, 50)) if n <= max(1, train_rows // 2)]
    grids: dict[str, Callable[[], list[Candidate]]] = {
        "logistic": lambda: grid(Logistic, l2=[0.01, 0.1, 1, 10] if small else [0.1, 1, 10], class_weight=class_weight),
        "knn": lambda: grid(KNN, weights=["uniform", "distance"], k=k or ks, class_weight=class_weight),
        "mlp": lambda: grid(
            MLP,
            hidden=hidden or ([3, 6, 10, 20] if small else [3, 10, 30]),
            activation=activation or ["logistic", "arctan"],
            # Trained to convergence on few rows, a network needs a strong penalty if they are noisy.
            l2=[MLP.l2, 1] if small and not hidden else MLP.l2,
            class_weight=class_weight,
        ),
        "perceptron": lambda: [Perceptron(class_weight=class_weight)],
    }
    if unknown := [kind for kind in kinds if kind not in grids]:
        raise InputError(f"Unknown model {unknown[0]!r}. Use any of: {', '.join(grids)}.")
    return [candidate for kind in kinds or default_kinds(data) for candidate in grids[kind]()]
