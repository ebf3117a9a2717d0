"""Permutation importance (Breiman, 2001): how much worse held-out rows score when one column is shuffled."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Num

from jclf.data.dataset import Dataset
from jclf.data.encoding import encode
from jclf.fitted.model import Model
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.mixture import Mixture
from jclf.scores.metrics import loss_of, row_weights
from jclf.training.workers import in_parallel

ENOUGH_ROWS = 1_000
"""Each split costs a refit, so no further one is used once this many rows have been held out."""
MOST_ROWS = 2_000
FEWEST_SHUFFLES, MOST_SHUFFLES, ALL_SHUFFLES = 2, 5, 50
"""For each column, and for all of them together. Each takes a prediction of every row."""


def with_one_seed(candidate: BuiltIn) -> BuiltIn:
    """A network's seeds rely on the same columns, so in a committee or a blend the first can stand for them all."""
    if not isinstance(candidate, Mixture):
        return candidate
    return Blend([member for member, _ in candidate.parts], candidate.votes)


def importance(
    trained: Iterable[tuple[Model, Dataset]], donors: Num[np.ndarray, "rows columns"], metric: str, positive: int | None
) -> pd.DataFrame:
    """`trained` yields a model with rows that it has not seen, for one split after another.

    A shuffled column takes its values from all the `donors`, since within a split it may hardly vary.
    """
    generator, rows, parts = np.random.default_rng(0), 0, []
    for model, held_out in trained:
        held_out = held_out.subset(generator.permutation(len(held_out))[:MOST_ROWS])
        parts.append((held_out.y, *_shuffled_answers(model, held_out.x, donors, generator)))
        if (rows := rows + len(held_out)) >= ENOUGH_ROWS:
            break
    truth = np.concatenate([part[0] for part in parts])
    folds = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    predicted, probabilities = (np.concatenate([part[index] for part in parts], axis=2) for index in (1, 2))

    def worsening(metric: str) -> Float[np.ndarray, "columns shuffles"]:
        answers = zip(predicted.reshape(-1, rows), probabilities.reshape(-1, *probabilities.shape[2:]), strict=True)
        losses = [loss_of(metric, truth, *answer, positive, folds) for answer in answers]
        by_column = np.reshape(losses, predicted.shape[:2])
        return by_column[1:] - by_column[:1]

    if metric in ("error", "balanced_error") and not _error_responds(metric, truth, predicted):
        metric = "roc_auc"
    own = worsening(metric)
    table = {
        "importance": own.mean(axis=1),
        "sd": own.std(axis=1, ddof=1),
        "log_loss": worsening("log_loss").mean(axis=1),
    }
    frame = pd.DataFrame(table, index=pd.Index(held_out.features, name="column"))
    frame.attrs["metric"] = metric
    frame.columns.name = f"by {metric}"
    return frame.sort_values(["importance", "log_loss"], ascending=False)


def _error_responds(metric: str, truth: np.ndarray, predicted: Int[np.ndarray, "columns shuffles rows"]) -> bool:
    """Whether any column moves it by more than luck. It does not when a rare class is hardly ever the likeliest."""
    mistakes = (predicted != truth).mean(axis=1) * row_weights(metric, truth)
    changes = mistakes[1:] - mistakes[:1]
    return len(np.unique(truth)) < 2 or bool(
        (changes.sum(axis=1) > 4 * changes.std(axis=1) * np.sqrt(len(truth))).any()
    )


def _shuffled_answers(
    model: Model, x: np.ndarray, donors: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Labels and probabilities by column, shuffle and row. The first entry is for the rows as they are."""
    shuffles = int(np.clip(ALL_SHUFFLES // len(model.schema.places), FEWEST_SHUFFLES, MOST_SHUFFLES))
    draws = [
        (own, generator.integers(len(donors), size=(shuffles * len(x), 1))) for own in model.schema.places.values()
    ]

    def answer(draw: tuple | None) -> tuple[np.ndarray, np.ndarray]:
        copies = x if draw is None else np.tile(x, (shuffles, 1))
        if draw is not None:
            places, rows = draw
            copies[:, places] = donors[rows, places]
        labels, probabilities = model.answers(encode(model.encoding, copies))
        by_shuffle = shuffles, len(x), probabilities.shape[1]
        return np.resize(labels, by_shuffle[:2]), np.resize(probabilities.astype(np.float32), by_shuffle)

    answers = in_parallel(answer, [None, *draws])
    return np.stack([labels for labels, _ in answers]), np.stack([shares for _, shares in answers])
