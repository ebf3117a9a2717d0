"""results/README.md: each published claim, our figure, and a verdict computed from the records."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.common import ACTIVATIONS, PUBLISHED, read_records
from jclf.report import to_markdown

VERY_SMALL, POOR = 0.10, 0.20
POSTS_VOTES = {
    "(18.5, 43)": {"gold": 1.0},
    "(8.4, 9.26)": {"iron": 0.7, "bronze": 0.2, "tin": 0.1},
    "(7.5, 5.8)": {"vanadium": 0.7, "tin": 0.25, "iron": 0.05},
}
INTRODUCTION = """# Results

Every file here is written by a script in `experiments/` from a real run, this page included.

The sources are the paper "Redes neuronales y su aplicación en la clasificación de patrones" (Revista de la Facultad de
Ciencias 11(1), 2022) and Jordan Moles's post "Wall-E: El Compactador Terrestre de Basura" (2023). The copy of the paper
that was available lacks its tables' cells, so its claims are those of its prose. Where a claim has no number, the rule
is our reading of it. A claim that does not replicate is a statement about these runs, not about the authors.
"""
NOTES = {
    "mnist": """The paper does not say how rows were batched or pixels scaled. These verdicts use pixels divided by
255 and the summed error of batches of 100. The other readings are L-BFGS on the cross-entropy (lbfgs) or on
the squared error (nnet), and descent on the sum (full-sum) or the mean (full-mean) of all the rows' errors. Under
full-sum no network gets far from guessing, so the claims that hold there do so for a trivial reason.""",
    "faces": """A run collapses when the paper's first steps on the summed error push its units so far into saturation
that they do not return in time. For an2i a float64 loop collapses on the same seeds. Such runs count in the means.

Training error stands beside held-out error in every table. For expression it varies widely from run to run, and
with the rounding of the CPU. Scoring the better runs on images that they were trained on would give the paper's
figures, but the text does not say that this was done, and we do not know.""",
    "walle": """The simulated samples follow the post's table of metals and the spread of the author's files. They
are other random draws, so exact votes and coefficients need not match on them.""",
}


class Claim(NamedTuple):
    claim: str
    ours: str
    rule: str
    holds: bool


def _span(values: pd.Series | np.ndarray, digits: int = 3) -> str:
    low, high = (f"{value:.{digits}f}" for value in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def _means(runs: pd.DataFrame, column: str = "error") -> pd.DataFrame:
    return runs[runs.kind == "MLP"].pivot_table(column, "hidden", "activation")


def _differs(comparisons: pd.DataFrame) -> pd.Series:
    return (comparisons.low > 0) | (comparisons.high < 0)


def _between_activations(comparisons: pd.DataFrame, from_size: int) -> pd.DataFrame:
    return comparisons[(comparisons.activation != comparisons.against_activation) & (comparisons.hidden >= from_size)]


def _alike(claim: str, comparisons: pd.DataFrame, from_size: int) -> Claim:
    gaps = _between_activations(comparisons, from_size)
    ours = f"logistic minus arctan: {_span(gaps.difference)}; {_differs(gaps).sum()} of {len(gaps)} sizes differ"
    return Claim(claim, ours, "every 95% interval holds 0", not _differs(gaps).any())


def _enough(name: str, comparisons: pd.DataFrame) -> str:
    largest, sizes = comparisons.against_hidden.max(), []
    for activation in ACTIVATIONS:
        own = comparisons.query("activation == @activation == against_activation and against_hidden == @largest")
        sizes.append(f"{min([*own.hidden[own.low <= 0], largest])} {activation}")
    return f"{name}: the fewest units not shown to be worse than {largest} are {' or '.join(sizes)}."


def mnist_claims(folder: Path) -> Iterator[Claim | str]:
    runs, counts, comparisons = (read_records(folder, name) for name in ("runs", "confusions", "comparisons"))
    by_reading = {
        name: list(_digit_claims(own, counts[counts.reading == name], comparisons[comparisons.reading == name]))
        for name, own in runs.groupby("reading", sort=False)
        if name != "full-mean-halved"
    }
    yield from by_reading["minibatch"]
    for index, claim in enumerate(by_reading["minibatch"]):
        holding = [name for name, claims in by_reading.items() if claims[index].holds]
        yield f'"{claim.claim}" holds under {"these readings: " + ", ".join(holding) if holding else "no reading"}.'
    predicted = counts[counts.hidden == 3].groupby(["reading", "activation", "seed", "predicted"]).rows.sum()
    nearly_missed = (predicted.unstack(fill_value=0).min(axis=1) < 50).groupby("reading")
    shares = ", ".join(f"{name} {nearly_missed.sum()[name]} of {nearly_missed.size()[name]}" for name in by_reading)
    yield f"Runs with 3 units that predict some digit under 50 times in 10,000: {shares}."
    whole, halved = (_means(runs[runs.reading == name]) for name in ("full-mean", "full-mean-halved"))
    yield f"Halving the steps of full-mean moves mean errors by at most {(whole - halved).abs().max(axis=None):.4f}."
    yield _enough("Digits", comparisons[comparisons.reading == "minibatch"])


def _digit_claims(runs: pd.DataFrame, counts: pd.DataFrame, comparisons: pd.DataFrame) -> Iterator[Claim]:
    errors = _means(runs)
    digits = counts[counts.hidden == 3].groupby(["activation", "seed"]).predicted.nunique()
    ours = f"{(digits == 10).sum()} of {len(digits)} runs predict all ten"
    yield Claim(
        "With 3 units only some digits are ever predicted",
        ours,
        "most runs miss a digit",
        (digits < 10).mean() > 0.5,
    )
    ours = f"{_span(errors.loc[3])} and {_span(errors.loc[6])}, against {_span(errors.loc[10])} at 10"
    worse = comparisons.query("hidden < 10 and against_hidden == 10").low > 0
    yield Claim("3 and 6 units are poor", ours, "shown to be worse than 10 units", worse.all())
    yield _alike("From 10 units the two activations do not differ", comparisons, 10)
    falls = (errors.diff().dropna() < 0).all(axis=None)
    yield Claim(
        "More units, less error", f"down to {_span(errors.loc[20])} at 20 units", "the mean falls at every size", falls
    )


def faces_claims(folder: Path) -> Iterator[Claim | str]:
    runs = read_records(folder, "runs").query("held_out == 'images'")
    comparisons = dict(list(read_records(folder, "comparisons").groupby("task")))
    glasses, pose, mood = (_means(runs[runs.task == task]) for task in ("sunglasses", "pose", "expression"))
    for activation, own in runs.query("task == 'subject' and kind == 'MLP'").groupby("activation", sort=False):
        error, collapsed = own.error.mean(), (own.status == "collapsed").sum()
        ours = f"{error:.4f}; of {len(own)} runs, {(own.error == 0).sum()} make no error and {collapsed} collapse"
        yield Claim(f"One {activation} unit finds an2i with error 0", ours, "a mean of at most 0.005", error <= 0.005)
    yield Claim(
        "One unit finds sunglasses with error 0.0106",
        _span(glasses.loc[1]),
        "at most twice that",
        glasses.loc[1].max() <= 0.0212,
    )
    gains = comparisons["sunglasses"].query("hidden == 1 and against_hidden > 1").low > 0
    ours = f"{_span(glasses.loc[2:].to_numpy())} with 2 to 6"
    yield Claim("Sunglasses: more units do no better", ours, "none is shown to beat 1 unit", not gains.any())
    yield Claim("Pose: one unit is poor", _span(pose.loc[1]), f"above {POOR}", pose.loc[1].min() > POOR)
    ours = f"{_span(pose.loc[2])} with 2; {_span(pose.loc[3:].to_numpy())} from 3"
    yield Claim(
        "Pose: error is very small from 2 units",
        ours,
        f"at most {VERY_SMALL}",
        pose.loc[2:].max(axis=None) <= VERY_SMALL,
    )
    yield _alike("Pose: from 2 units the activations do not differ", comparisons["pose"], 2)
    yield Claim("Expression: one unit is poor", _span(mood.loc[1]), f"above {POOR}", mood.loc[1].min() > POOR)
    own = runs[runs.task == "expression"]
    ours = (
        f"{_span(mood.loc[3:].to_numpy())}, where guessing gives {own.guessing.mean():.2f}; "
        f"training error {_span(_means(own, 'train_error').loc[3:].to_numpy())}"
    )
    yield Claim(
        "Expression: error is very small from 3 units",
        ours,
        f"at most {VERY_SMALL}",
        mood.loc[3:].max(axis=None) <= VERY_SMALL,
    )
    gaps = _between_activations(comparisons["expression"], 2)
    ours = f"logistic minus arctan: {_span(gaps.difference)}"
    yield Claim(
        "Expression: logistic beats arctan from 2 units", ours, "shown for most sizes", (gaps.high < 0).mean() > 0.5
    )
    yield from (_enough(task.capitalize(), comparisons[task]) for task in ("sunglasses", "pose"))


def walle_claims(folder: Path) -> Iterator[Claim | str]:
    runs = read_records(folder, "runs")
    for data, rows in read_records(folder, "figures").groupby("data"):
        for claim in _posts_claims(rows.set_index("quantity").value, runs[runs.data == data]):
            yield claim._replace(claim=f"{str(data).capitalize()} samples: {claim.claim}")


def _posts_claims(value: pd.Series, runs: pd.DataFrame) -> Iterator[Claim]:
    accuracy = value["accuracy, gradient descent"]
    yield Claim("metal or plastic with 93% accuracy", f"{accuracy:.4f}", "within 0.01", abs(accuracy - 0.93) <= 0.01)
    a, b = value["a, gradient descent"], value["b, gradient descent"]
    yield Claim(
        "a = 16.85, b = 9.71",
        f"a = {a:.2f}, b = {b:.2f}",
        "each within 10%",
        np.allclose([a, b], [16.85, 9.71], rtol=0.1),
    )
    squared, log = value["lowest curvature, squared error"], value["lowest curvature, log loss"]
    ours = f"lowest curvatures {squared:.3f} and {log:.3f}"
    yield Claim(
        "squared error is not convex, and log loss is", ours, "only the first is negative", squared < -1e-4 < log
    )
    accuracy = value["accuracy, k = 20"]
    yield Claim(
        "27 metals with 95.7% accuracy at k = 20", f"{accuracy:.4f}", "within 0.005", abs(accuracy - 0.957) <= 0.005
    )
    by_k = 1 - runs[runs.curve == "validation"].groupby("k").error.mean()
    ours = f"{_span(by_k.loc[20:25], 4)}; the best k gives {by_k.max():.4f}"
    yield Claim(
        "level from k = 20 to 25", ours, "within 0.005 of the best k", by_k.max() - by_k.loc[20:25].min() <= 0.005
    )
    for query, theirs in POSTS_VOTES.items():
        votes = {name.split(": ")[1]: share for name, share in value.items() if name.startswith(f"vote at {query}")}
        claimed, ours = (", ".join(f"{metal} {share:.0%}" for metal, share in v.items()) for v in (theirs, votes))
        yield Claim(f"{query} is {claimed}", ours, "the same votes", votes == theirs)
    by_rows = 1 - runs[runs.curve == "learning"].groupby("train_rows").error.mean()
    few, most = by_rows[by_rows.index < 1_000], by_rows.iloc[-1]
    ours = f"{few.iloc[-1]:.3f} with {few.index[-1]} rows, {most:.3f} with {by_rows.index[-1]:,}"
    yield Claim("under 1,000 samples would do", ours, "within 0.01, at k = 20", most - few.iloc[-1] <= 0.01)


STUDIES = {
    "mnist": ("The paper: digits", mnist_claims),
    "faces": ("The paper: faces", faces_claims),
    "walle": ("The post", walle_claims),
}
OTHERS = {
    "saturation": "Why logistic and arctan units differ",
    "tables": "The default winner against CatBoost and scikit-learn",
    "defaults": "The default command on images, text and genes",
    "calibration": "Calibration of the headline and the guesses",
    "later": "Sets of classes, and drift",
    "benchmarks": "Speed and memory against peers",
}


def write_claims(root: Path) -> None:
    parts, page = [INTRODUCTION], root / "README.md"
    if root.resolve() != PUBLISHED:
        parts.append("These are not the published results. A `--quick` run is too short for its verdicts to count.\n")
    if page.exists() and not page.read_text("utf-8").startswith(INTRODUCTION[:60]):
        page = root / "jclf-claims.md"  # that README is somebody else's
    for name, (title, claims_of) in STUDIES.items():
        if (root / name / "runs.csv").exists():
            entries = list(claims_of(root / name))
            table = pd.DataFrame([entry for entry in entries if isinstance(entry, Claim)]).set_index("claim")
            table["verdict"] = np.where(table.pop("holds"), "replicates", "does not replicate")
            remarks = "".join(f"- {entry}\n" for entry in entries if isinstance(entry, str))
            parts += [
                f"## {title}\n",
                to_markdown(table),
                remarks,
                f"{NOTES[name]} [All tables and figures]({name}/README.md).\n",
            ]
    if links := [f"- [{title}]({name}/README.md)\n" for name, title in OTHERS.items() if (root / name).exists()]:
        parts += ["## Beyond the publications\n", "".join(links)]
    page.write_text("\n".join(filter(None, parts)), "utf-8")
