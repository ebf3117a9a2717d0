"""The tables that the terminal and the HTML report both show."""

import pandas as pd

from jclf.selection.results import Results


def ranking(results: Results, top: int = 8) -> pd.DataFrame:
    """The leaders, the best of each other kind of model, the smallest that ties, and the baseline."""
    chooser, metric = results.validation, results.metric
    order, name = results.compare(), metric.replace("_", " ")
    kinds = order.index.map({label: type(candidate).__name__ for candidate, label in results.labels.items()})
    order = order[(pd.RangeIndex(len(order)) < top) | ~kinds.duplicated() | (order.index == results.smallest)]

    summary = chooser.summary()
    table = pd.DataFrame({"train error": summary.train_error[order.index]})
    table[f"{'held-out' if chooser is results and results.plan.data.test is None else 'validation'} {name}"] = order[
        metric
    ]
    if results.board.on_test:
        if chooser is results:
            table = table.iloc[:, :1]
        table[f"test {name}"] = results.summary()[metric]
    table["ties with best"] = order.tied.map({True: "yes", False: "no"})
    guess = "(guess the class shares)" if metric == "log_loss" else "(guess the commonest class)"
    table.loc[guess, table.columns[1]] = chooser.board.baseline(metric)
    return table.rename_axis("model")


def network_errors(runs: pd.DataFrame) -> pd.DataFrame:
    """By hidden size and activation: held-out error as mean ± sd over seeds, with training error beside it."""
    networks, columns = runs[runs.kind == "MLP"], {}
    for activation, own in networks.groupby("activation", sort=False):
        by_seed = own.groupby(["hidden", "seed"], sort=False)[["error", "train_error"]].mean()
        by_size = by_seed.groupby("hidden", sort=False)
        failed = own.status.isin(["diverged", "collapsed"]).groupby(own.hidden, sort=False).sum()
        parts = zip(by_size.error.mean(), by_size.error.std(), failed, strict=True)
        sizes = failed.index.map(str)
        columns[f"{activation} held-out"] = pd.Series([_with_spread(*part) for part in parts], sizes)
        columns[f"{activation} train"] = pd.Series([_with_spread(mean) for mean in by_size.train_error.mean()], sizes)
    return pd.concat(columns, axis=1, sort=False).rename_axis("hidden units")


def _with_spread(mean: float, sd: float | None = None, failed: int = 0) -> str:
    parts = [
        f"{mean:.3f}" * pd.notna(mean),
        f"± {sd:.3f}" * pd.notna(sd),
        f"({failed} failed)" * bool(failed),
    ]
    return " ".join(filter(None, parts))
