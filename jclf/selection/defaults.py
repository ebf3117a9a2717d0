"""The grid to try when the user names none: wide where runs are cheap, narrow where they are not."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from jclf.data.dataset import Dataset
from jclf.data.oddities import has_measurements
from jclf.errors import InputError
from jclf.models.annealed import AnnealedMLP
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.committee import Committee
from jclf.models.convolutional import ConvNet
from jclf.models.knn import KNN
from jclf.models.logistic import Logistic
from jclf.models.mlp import MLP, SMALL_ROWS
from jclf.models.perceptron import Perceptron
from jclf.models.scikit import ScikitLearn
from jclf.selection.grid import grid
from jclf.training.examples import Shape

KINDS = ("logistic", "knn", "mlp", "annealed", "conv", "blend")
MAX_SEARCH, MAX_SEARCH_ON_RAMPS = 4e12, 3e10
"""Rows² x features beyond which neighbours would take far longer than everything else together."""
MAX_RAMP_CELLS = 20_000_000
MANY_ROWS = 100_000
"""Beyond these, seeds hardly differ, and every run is long."""
MANY_IMAGES = 1_000


def is_small(shape: Shape) -> bool:
    return shape.rows <= SMALL_ROWS and shape.rows * shape.features <= 200_000


def default_seeds(data: Dataset) -> int:
    shape = Shape.of(data)
    return 3 if is_small(shape) else 2 if shape.rows <= MANY_ROWS else 1


def default_kinds(data: Dataset) -> tuple[str, ...]:
    shape = Shape.of(data)
    sides = (shape.image or (0,))[:2]
    has_better = data.pretrained is not None and data.schema.from_larger_files
    convolves = shape.rows >= MANY_IMAGES and min(sides) >= 16 and max(sides) <= 64 and not has_better
    is_very_wide = shape.features > max(1_000, 4 * shape.rows) and not shape.image
    suits = {
        "knn": shape.features <= 8 or shape.rows**2 * shape.features <= MAX_SEARCH,
        # Beside a convolution or pretrained features, and on a very wide table, it is slow and far behind.
        "annealed": not (convolves or is_very_wide) and data.pretrained is None,
        "conv": convolves,
    }
    return tuple(kind for kind in KINDS if suits.get(kind, True))


def default_candidates(
    data: Dataset,
    train_rows: int,
    kinds: Collection[str] = (),
    hidden: Sequence[Any] = (),
    activation: Sequence[str] = (),
    k: Sequence[int] = (),
    class_weight: Any = "auto",
    metric: str = "error",
    features: Collection[str] = (),
    training: Mapping[str, Any] | None = None,
) -> list[BuiltIn]:
    """Any part of the grid that is left empty is chosen from the data's size. `training` is for the `MLP`s."""
    if class_weight == "auto":  # Models should be trained for what they are judged by.
        class_weight = "balanced" if metric == "balanced_error" else None
    shape, common = Shape.of(data), {"class_weight": class_weight}
    small, has_pretrained = is_small(shape), data.pretrained is not None
    ks = [n for n in (1, 3, 5, 10, 15, 20, 30, 50) if n <= max(1, train_rows // 2)]
    # Networks on pixels are then only there to show what the pretrained features gain.
    is_outclassed = has_pretrained and not (kinds or features or hidden)
    # Trained to convergence on few rows, a network needs a strong penalty if they are noisy.
    penalties = {"l2": [MLP.l2, 1] if small and not hidden else MLP.l2}
    on_pixels: dict[str, Callable[[], list[BuiltIn]]] = {
        "logistic": lambda: [
            *grid(Logistic, l2=[0.01, 0.1, 1, 10] if small else [0.1, 1, 10], **common),
            *[Logistic(l2=3, scale="ramps", **common)] * _suits_ramps(data),
            *grid(Logistic, l2=0, l1=[0.3, 1, 3], **common) * _suits_lasso(data),
        ],
        "knn": lambda: [
            *grid(KNN, weights=["uniform", "distance"], k=k or ks, **common),
            *_neighbours_on_ramps(data, [] if k else [n for n in ks if n in (1, 3, 10, 30)], class_weight),
        ],
        "mlp": lambda: grid(
            MLP,
            hidden=hidden or ([10] if is_outclassed else [3, 6, 10, 20] if small else [3, 10, 30]),
            activation=activation or ["logistic", "arctan"],
            **penalties | dict(training or ({"solver": "adam", "epochs": 20} if is_outclassed else {})),
            **common,
        ),
        "annealed": lambda: _annealed(data, class_weight),
        "conv": lambda: [ConvNet((24, 48) if max(shape.image or (0,)) <= 40 else (24, 48, 64), **common)],
        "perceptron": lambda: [Perceptron(**common)],
        "blend": list,
    }
    on_pretrained: dict[str, Callable[[], list[BuiltIn]]] = {
        "logistic": lambda: grid(Logistic, l2=[1, 10, 100, 1000], **common),
        "knn": lambda: grid(KNN, weights="distance", metric="cosine", k=k or ks, **common),
    }
    if unknown := [kind for kind in kinds if kind not in on_pixels]:
        raise InputError(f"Unknown model {unknown[0]!r}. Use any of: {', '.join(on_pixels)}.")

    if "conv" in kinds and features and "pixels" not in features:
        raise InputError("A convolution needs the pixels. Add them to --features, or leave conv out of --model.")

    kinds, candidates = kinds or default_kinds(data), []
    for kind in kinds:
        if "pixels" in (features or ["pixels"]):
            candidates += on_pixels[kind]()
        if ("pretrained" in features and kind != "conv") or (not features and has_pretrained and kind in on_pretrained):
            candidates += [each.with_settings(features="pretrained") for each in (on_pixels | on_pretrained)[kind]()]
    return [*candidates, *[Blend()] * ("blend" in kinds)]


def _suits_lasso(data: Dataset) -> bool:
    """A wide table, most of whose columns probably say nothing."""
    shape = Shape.of(data)
    is_wide = shape.features > max(50, shape.rows / 2)
    return is_wide and not shape.image and shape.rows * shape.features * shape.classes <= 20_000_000


def _neighbours_on_ramps(data: Dataset, ks: list[int], class_weight: Any) -> list[BuiltIn]:
    """They go by a number's rank, as trees do, and so err on other rows than networks. A blend gains from that."""
    shape = Shape.of(data)
    if not (ks and _suits_ramps(data) and shape.rows**2 * shape.features <= MAX_SEARCH_ON_RAMPS):
        return []
    return grid(KNN, k=ks, weights="distance", metric="manhattan", scale="ramps", class_weight=class_weight)


def _suits_ramps(data: Dataset) -> bool:
    """Ramps are for columns that each mean something, and they take nine times the memory."""
    shape = Shape.of(data)
    fits = shape.numbers <= 256 and shape.rows * shape.inputs("ramps") <= MAX_RAMP_CELLS
    return has_measurements(data.schema) and shape.numbers > 0 and fits


def _annealed(data: Dataset, class_weight: Any) -> list[BuiltIn]:
    """Committees at three training lengths, and one of their members alone, to show what the committee adds."""
    shape = Shape.of(data)
    many = shape.rows > MANY_ROWS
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
        candidates += at_length if many else [at_length[0], *map(Committee, at_length)]
        candidates += [Committee(at_length, size=1 if many else 3)] * (len(members) > 1)
    return candidates


def default_rivals(class_weight: Any = None) -> list[BuiltIn]:
    """What a user would try next: scikit-learn's forest and boosted trees, at their defaults."""
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    kinds = (RandomForestClassifier, HistGradientBoostingClassifier)
    return [ScikitLearn(kind(class_weight=class_weight, random_state=0)) for kind in kinds]
