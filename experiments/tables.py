"""How good is the default winner? The default sweep and six scikit-learn defaults, on a folder of tables."""

import shutil
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jclf
from experiments import common
from experiments.claims import write_claims
from experiments.common import Out, Quick, TablesOnly
from jclf.cli.process import clean_exits, note
from jclf.data.encoding import encode, fit_encoding
from jclf.report.axes import literal
from jclf.selection.defaults import default_seeds

OURS, TREES, BEST_PEER = "jclf's default sweep", "boosted trees", "best of the six peers"
PEERS = {
    TREES: ensemble.HistGradientBoostingClassifier(random_state=0),
    "random forest": ensemble.RandomForestClassifier(random_state=0),
    "SVC": make_pipeline(StandardScaler(), svm.SVC()),
    "MLPClassifier": make_pipeline(StandardScaler(), neural_network.MLPClassifier(random_state=0)),
    "LogisticRegression": make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
    "KNeighborsClassifier": make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier()),
}
LARGEST = 5


def ingredients(results: jclf.Results) -> dict[str, list[Any]]:
    """Grids that add one thing at a time. Their runs are all among those of the default sweep."""
    annealed = [c for c in results.candidates if isinstance(c, jclf.AnnealedMLP)]
    committees = [c for c in results.candidates if isinstance(c, jclf.Committee)]
    basic = [c for c in results.candidates if not c.parts and c.preparation == "guarded" and c not in annealed]
    with_ramps = [c for c in results.candidates if not c.parts and c not in annealed]
    return {
        "logistic regression, KNN and the paper's networks": basic,
        "+ logistic regression on ramps": with_ramps,
        "+ one annealed arctan network, trained to the end": [*with_ramps, annealed[-1]],
        "+ its shorter training lengths": [*with_ramps, *annealed],
        "+ committees of its seeds": [*with_ramps, *annealed, *map(jclf.Committee, annealed)],
        "+ deeper networks in those committees": [*with_ramps, *annealed, *committees],
    }


def study(data: jclf.Dataset, store: Path) -> Iterator[dict[str, Any]]:
    options: dict = {"seeds": default_seeds(data), "out": store, "progress": False}

    def scores(contender: str, candidates: Any, **more: Any) -> dict[str, Any]:
        by_error, by_log_loss = (jclf.sweep(data, candidates, metric=m, **options).best for m in ("error", "log_loss"))
        about = {"contender": contender, "winner": by_error.model}
        return about | {"error": by_error.error, "log_loss": by_log_loss.score.value} | more

    began = time.perf_counter()
    results = jclf.sweep(data, **options)
    winner, seconds = results.best.candidate, time.perf_counter() - began
    yield scores(OURS, results.candidates, seconds=seconds, kind=results.candidate(winner).kind)
    yield from (scores(name, candidates, ingredient=True) for name, candidates in ingredients(results).items())

    # The peers' errors come through jclf, for the same folds and correction. Their time is scikit-learn's own.
    options["score_train"] = False
    yield scores(BEST_PEER, list(PEERS.values()), seconds=peer_seconds(results))
    yield from (scores(name, peer) for name, peer in PEERS.items())


def peer_seconds(results: jclf.Results) -> float:
    data = results.data
    folds: list = [(split.train, split.held_out) for split in results.splits]
    rows = np.sort(np.concatenate([held_out for _, held_out in folds]))
    x = encode(fit_encoding(data.schema, data.x), data.x[rows])
    folds = [(np.searchsorted(rows, train), np.searchsorted(rows, held_out)) for train, held_out in folds]
    began = time.perf_counter()
    for peer in PEERS.values():
        cross_val_predict(peer, x, data.y[rows], cv=folds, n_jobs=2)
    return time.perf_counter() - began


def against_fresh_rows(data: jclf.Dataset) -> dict[str, Any]:
    """Set a third of the rows aside, sweep the rest, and score the refitted winner on that third."""
    parts = jclf.with_test_split(data, 1 / 3)
    results = jclf.sweep(parts.replace(test=None), seeds=default_seeds(data), score_train=False, progress=False)
    assert parts.test is not None
    wrong = results.refit().predict(parts.test) != parts.classes[parts.test.y]
    low, high = results.best.interval
    return {"headline": results.best.error, "low": low, "high": high, "set aside": wrong.mean(), "rows": len(wrong)}


def train(folder: Path, source: Path, quick: bool) -> None:
    paths = sorted(path for path in source.glob("*") if path.is_file() and path.suffix != ".md")
    if not paths:
        raise jclf.InputError(f"{source} holds no tables. Give a folder of them, each with its target last.")
    tables = {path.name.partition(".")[0]: jclf.load(path) for path in paths}
    if quick:
        tables = {name: data.subset(slice(None, None, 1 + len(data) // 400)) for name, data in list(tables.items())[:1]}
    rows = []
    for name, data in tables.items():
        note(name)
        rows += [{"table": name, "rows": len(data)} | row for row in study(data, folder / "store" / name)]
    largest = sorted(tables, key=lambda name: -len(tables[name]))[:LARGEST]
    checks = [{"table": name} | against_fresh_rows(tables[name]) for name in largest]
    versions = jclf.read_runs(folder / "store" / largest[0]).versions.iloc[0]
    common.save_records(folder, scores=[pd.DataFrame(rows).assign(versions=versions)], checks=[pd.DataFrame(checks)])


def shifted_mean(errors: pd.Series) -> float:
    """A geometric mean, so that every table counts alike; shifted, so that one near 0 cannot dominate."""
    return float(np.exp(np.log(errors + 0.01).mean()) - 0.01)


def tabulate(folder: Path) -> None:
    scores, checks = (common.read_records(folder, name) for name in ("scores", "checks"))
    scores["contender"] = scores.contender.str.removeprefix("'")  # which keeps a spreadsheet from running "+ ..."
    by_contender = scores.groupby("contender", sort=False)
    means = pd.DataFrame({"error": by_contender.error.agg(shifted_mean)})
    means["of boosted trees'"], means["of the best peer's"] = (
        means.error / means.error[TREES],
        means.error / means.error[BEST_PEER],
    )
    means["log loss"], seconds = by_contender.log_loss.mean(), by_contender.seconds.sum()
    errors = scores.pivot(index="table", columns="contender", values="error")[[OURS, TREES, BEST_PEER]]
    is_ingredient = by_contender.ingredient.any()
    with common.figure(folder / "errors.png", (7.5, 1.4 + 0.27 * len(errors))) as ax:
        ratios = (errors + 0.01).div(errors[TREES] + 0.01, axis=0).sort_values(OURS, ascending=False)
        ax.axvline(1, color="grey", linestyle=":", label=TREES)
        for name, marker in ((OURS, "o"), (BEST_PEER, "x")):
            ax.scatter(ratios[name], [literal(table) for table in ratios.index], marker=marker, label=name)
        ax.set_xlabel("error + 0.01, as a share of boosted trees' (lower is better)")
        ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    preface = (
        f"Written by `python -m experiments.tables DIR`, on {len(errors)} tables ({scores.versions.iloc[0]}). "
        "jclf's defaults were developed on the 20 public tables of the published run, so expect a smaller lead on "
        "others. All contenders share 5 folds, and every choice among candidates is corrected as the headline is. "
        "Errors are averaged as exp(mean(log(error + 0.01))) − 0.01. Log loss is the mean for the winner by log loss; "
        "SVC's comes from the softmax of its scores. The peers are at their defaults, on filled-in, one-hot columns, "
        f"standardised but for the trees. The default sweeps took {seconds[OURS]:.0f} s, compiling included, and the "
        f"six peers on two jobs {seconds[BEST_PEER]:.0f} s: a ratio of {seconds[OURS] / seconds[BEST_PEER]:.1f}."
    )
    tables = {
        "Over all the tables": means[~is_ingredient],
        "What each ingredient is worth": means[is_ingredient].rename_axis("grid"),
        "Error by table": errors.rename_axis(columns=None).assign(
            winner=scores[scores.contender == OURS].set_index("table").kind
        ),
        "The largest tables: the headline on two thirds, and the refitted winner on the rest": checks.set_index(
            "table"
        ),
    }
    common.save_tables(folder, "The default winner against scikit-learn", preface, tables)
    write_claims(folder.parent)


def main(
    source: Annotated[Path, typer.Argument(help="A folder of tables, each with its target last.", metavar="DIR")],
    quick: Quick = False,
    out: Out = None,
    tables_only: TablesOnly = False,
) -> None:
    with clean_exits(), warnings.catch_warnings(action="ignore"):  # The peers' defaults often warn.
        folder = common.study_folder("tables", out, quick)
        if not tables_only:
            shutil.rmtree(folder / "store", ignore_errors=True)  # Resuming would make the times wrong.
            train(folder, source, quick)
        tabulate(folder)
        note(f"Wrote {folder / 'README.md'}")


if __name__ == "__main__":
    typer.run(main)
