"""How good is the default winner? The default sweep, CatBoost and six scikit-learn defaults, on a folder of tables."""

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
from jclf.data.arrays import as_frame
from jclf.data.encoding import encode, fit_encoding
from jclf.report.axes import literal
from jclf.scores.metrics import loss_of
from jclf.selection.defaults import default_seeds

OURS, TREES, BEST_PEER = "jclf's default sweep", "boosted trees", "best of the six peers"
CATBOOST = "CatBoost"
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
    """Grids that add one thing at a time. They run in full, also where the default sweep stopped early."""
    annealed = [c for c in results.labels if isinstance(c, jclf.AnnealedMLP)]
    committees = [c for c in results.labels if isinstance(c, jclf.Committee)]
    singles = [c for c in results.labels if not c.parts and c not in annealed]
    basic = [c for c in singles if c.preparation == "guarded"]
    with_ramps = [c for c in singles if c in basic or isinstance(c, jclf.Logistic)]
    return {
        "logistic regression, KNN and the paper's networks": basic,
        "+ logistic regression on ramps": with_ramps,
        "+ one annealed arctan network, trained to the end": [*with_ramps, annealed[-1]],
        "+ its shorter training lengths": [*with_ramps, *annealed],
        "+ committees of its seeds": [*with_ramps, *annealed, *map(jclf.Committee, annealed)],
        "+ committees with deeper networks": [*with_ramps, *annealed, *committees],
        "+ a blend": [*with_ramps, *annealed, *committees, jclf.Blend()],
        "+ neighbours on ramps": [*singles, *annealed, *committees, jclf.Blend()],
    }


def study(data: jclf.Dataset, store: Path, quick: bool) -> Iterator[dict[str, Any]]:
    options: dict = {"seeds": default_seeds(data), "out": store, "progress": False}

    def scores(contender: str, candidates: Any, **more: Any) -> dict[str, Any]:
        by_error, by_log_loss = (jclf.sweep(data, candidates, metric=m, **options) for m in ("error", "log_loss"))
        about = {"contender": contender, "winner": by_error.best.model, "error": by_error.best.error}
        log_losses = (results.board.estimate("log_loss", None, results.metric) for results in (by_error, by_log_loss))
        return (
            about
            | {name: own.value for name, own in zip(("log_loss", "best_log_loss"), log_losses, strict=True)}
            | more
        )

    began = time.perf_counter()
    results = jclf.sweep(data, **options)
    winner, seconds = results.best.candidate, time.perf_counter() - began
    yield scores(OURS, results.candidates, seconds=seconds, kind=results.candidate(winner).kind)
    yield from (scores(name, candidates, ingredient=True) for name, candidates in ingredients(results).items())

    yield {"contender": CATBOOST} | catboost_scores(results, quick)

    # The peers' errors come through jclf, for the same folds and correction. Their time is scikit-learn's own.
    options["score_train"] = False
    yield scores(BEST_PEER, list(PEERS.values()), seconds=peer_seconds(results))
    yield from (scores(name, peer) for name, peer in PEERS.items())


def catboost_scores(results: jclf.Results, quick: bool) -> dict[str, float]:
    """It gets the table as it was read, as it has its own ways with blanks and categories."""
    from catboost import CatBoostClassifier

    data, began = results.data, time.perf_counter()
    frame = as_frame(data.schema, data.x)
    categories = frame.select_dtypes("category").columns.tolist()
    frame[categories] = frame[categories].apply(lambda column: column.cat.codes)
    # Without the larger one_hot_max_size it takes many minutes on categories with several classes.
    options = {"one_hot_max_size": 32, "iterations": 20 if quick else None, "allow_writing_files": False, "verbose": 0}
    shares, rows = np.zeros((len(data), len(data.classes))), results.board.rows
    for train, held_out, _ in results.splits:
        model = CatBoostClassifier(cat_features=categories, **options).fit(frame.iloc[train], data.y[train])
        shares[np.ix_(held_out, model.classes_)] = model.predict_proba(frame.iloc[held_out])  # type: ignore[arg-type]
    error, log_loss = (
        loss_of(m, data.y[rows], shares[rows].argmax(1), shares[rows], None) for m in ("error", "log_loss")
    )
    return {"error": error, "log_loss": log_loss, "best_log_loss": log_loss, "seconds": time.perf_counter() - began}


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
        rows += [{"table": name, "rows": len(data)} | row for row in study(data, folder / "store" / name, quick)]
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
    for title, peer in {"CatBoost's": CATBOOST, "boosted trees'": TREES, "the best peer's": BEST_PEER}.items():
        means[f"of {title}"] = means.error / means.error[peer]
    means["log loss"], seconds = by_contender.log_loss.mean(), by_contender.seconds.sum()
    means["log loss, if chosen by it"] = by_contender.best_log_loss.mean()
    errors = scores.pivot(index="table", columns="contender", values="error")[[OURS, CATBOOST, TREES, BEST_PEER]]
    is_ingredient = by_contender.ingredient.any()
    with common.figure(folder / "errors.png", (7.5, 1.4 + 0.27 * len(errors))) as ax:
        ratios = (errors + 0.01).div(errors[TREES] + 0.01, axis=0).sort_values(OURS, ascending=False)
        ax.axvline(1, color="grey", linestyle=":", label=TREES)
        for name, marker in ((OURS, "o"), (CATBOOST, "+"), (BEST_PEER, "x")):
            ax.scatter(ratios[name], [literal(table) for table in ratios.index], marker=marker, label=name)
        ax.set_xlabel("error + 0.01, as a share of boosted trees' (lower is better)")
        ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    preface = (
        f"Written by `python -m experiments.tables DIR`, on {len(errors)} tables ({scores.versions.iloc[0]}). "
        "jclf's defaults were developed on the 20 public tables of the published run, so expect a smaller lead on "
        "others. All contenders share 5 folds, and every choice among candidates is corrected as the headline is. "
        "Errors are averaged as exp(mean(log(error + 0.01))) − 0.01. Log loss is a plain mean, and "
        "SVC's comes from the softmax of its scores. CatBoost is at its defaults but for `one_hot_max_size=32`, with "
        "blanks and categories as they are. The six peers are scikit-learn's. They are at their defaults, "
        "on filled-in, one-hot columns, standardised but for the trees. Compiling included, the default sweeps took "
        f"{seconds[OURS]:.0f} s. That is {seconds[OURS] / seconds[CATBOOST]:.1f} times as long as CatBoost's folds, "
        f"and {seconds[OURS] / seconds[BEST_PEER]:.1f} times as long as those of the six peers on two jobs."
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
    common.save_tables(folder, "The default winner against CatBoost and scikit-learn", preface, tables)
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
