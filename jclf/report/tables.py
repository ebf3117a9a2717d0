"""The tables that the terminal and the HTML report both show."""

import math

import pandas as pd

from jclf.models.candidate import FAILED
from jclf.models.examples import Shape
from jclf.models.settings import show
from jclf.selection.results import Results
from jclf.selection.views import networks_of


def ranking(results: Results, top: int = 8) -> pd.DataFrame:
    """The leaders, the best of each other kind of model, the smallest that ties, and the baseline."""
    chooser, metric = results.validation, results.metric
    order, name = results.compare(), metric.replace("_", " ")
    kinds = order.index.map({label: candidate.kind for candidate, label in results.labels.items()})
    order = order[(pd.RangeIndex(len(order)) < top) | ~kinds.duplicated() | (order.index == results.smallest)]

    guess = "(guess the class shares)" if metric == "log_loss" else "(guess the commonest class)"
    table = pd.DataFrame({"train error": chooser.summary().train_error}, index=[*order.index, guess])
    if not chooser.on_test:
        rows = "held-out" if results.data.test is None else "validation"
        table[f"{rows} {name}"] = [*order[metric], chooser.baseline(metric)]
    if results.on_test:
        table[f"test {name}"] = [*results.summary()[metric][order.index], results.baseline(metric)]
    table["ties with best"] = order.tied.map({True: "yes", False: "no"}).mask(order.rival, "(rival)")
    if order.rival.any():
        table["minus best"] = order.apply(
            lambda row: f"{row.difference:+.3f} ({row.low:+.3f} to {row.high:+.3f})", axis=1
        )
    return table.rename_axis("model")


def in_plain_words(results: Results) -> list[str]:
    """What the winner is, and what the simplest model that comes close would cost."""
    shape, winner = Shape.of(results.data), results.best.candidate
    sentences = [f"The winner is {winner.in_words(shape)}."]
    if results.smallest != results.best.model:
        row, name = results.compare().loc[results.smallest], results.metric.replace("_", " ")
        simplest = results.candidate(results.smallest).in_words(shape)
        sentences += [
            f"The simplest model that comes close is {results.smallest}: {simplest}.",
            f"It changes the {name} by {row.difference:+.3f} ({row.low:+.3f} to {row.high:+.3f}).",
        ]
    return sentences


def network_errors(runs: pd.DataFrame) -> pd.DataFrame:
    """By hidden size and activation: held-out error as mean ± sd over seeds, with training error beside it."""
    networks, keys = networks_of(runs)
    rows: dict[tuple, dict] = {}
    for (*row, activation), own in networks.groupby([*keys, "activation"], sort=False, dropna=False):
        errors = own.groupby("seed").error.mean()
        rows.setdefault(tuple(map(show, row)), {}).update(
            {
                f"{activation} held-out": _with_spread(errors.mean(), errors.std(), own.status.isin(FAILED).sum()),
                f"{activation} train": _with_spread(own.train_error.mean()),
            }
        )
    names = ["hidden units", *keys[1:]]
    return pd.DataFrame([dict(zip(names, row, strict=True)) | cells for row, cells in rows.items()]).set_index(names)


def _with_spread(mean: float, sd: float = math.nan, failed: int = 0) -> str:
    parts = [f"{mean:.3f}" * pd.notna(mean), f"± {sd:.3f}" * pd.notna(sd), f"({failed} failed)" * bool(failed)]
    return " ".join(filter(None, parts))
