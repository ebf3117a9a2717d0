"""The result in plain sentences, for the terminal and the report."""

from collections.abc import Mapping

from jclf.scores.metrics import NAMES
from jclf.selection.results import Results
from jclf.training.examples import Shape


def opening(results: Results) -> str:
    """What the model will do with new cases."""
    data, expected, best = results.data, results.expected, results.best
    cases, sentences = "images" if data.schema.image_shape else "cases", []
    if any(finding.kind == "chance" for finding in results.findings):
        sentences.append("The model is not shown to do better than guessing.")
    if results.positive is not None and all(expected[name].value >= 0 for name in ("sensitivity", "specificity")):
        label = repr(data.classes[results.positive].item())
        which = f"where {data.schema.target} is {label}" if data.schema.target else f"of the class {label}"
        whole, caught, flagged = _as_counts(expected["sensitivity"].value, 1 - expected["specificity"].value)
        sentences.append(f"Of {whole} new {cases} {which}, the model catches about {caught}.")
        sentences.append(f"Of {whole} others, it wrongly flags about {flagged}.")
        return " ".join(sentences)

    recalls = results.final.per_class(best.candidate).recall.dropna()
    whole, right, found = _as_counts(1 - best.error, recalls.min())
    what = f"the right {data.schema.target or 'class'}, out of {len(data.classes):,},"
    sentences.append(f"The model names {what} for about {right} of {whole} new {cases}.")
    if recalls.min() < 1 and len(recalls) > 1:
        worst = recalls.index.tolist()[recalls.argmin()]
        sentences.append(f"It does worst on {worst!r}, of which it finds about {found} in {whole}.")
    return " ".join(sentences)


def about_the_model(results: Results, names: Mapping[str, str]) -> list[str]:
    """What it is, and what the simplest model that comes close would cost. `names` stand in for labels."""
    shape, best, candidate = Shape.of(results.data), results.best, results.candidate()
    sentences = [f"The {best.noun} is {candidate.in_words(shape)}."]
    if best.in_place_of:
        row = results.compare().reindex([best.model]).iloc[0]
        how = "It ties with" if row.tied == 1 else "It is measurably worse than"
        sentences.append(f"{how} the winner, {names[best.in_place_of]}, in whose place it was picked.")
    if candidate.holds_rows:
        sentences.append("Its neighbours are the training rows, so share the saved model only as you would the data.")
    if results.smallest != best.model and not best.in_place_of:
        row, name = results.compare().loc[results.smallest], NAMES[results.metric]
        simplest = results.candidate(results.smallest).in_words(shape)
        sentences += [
            f"The simplest model that comes close is {names[results.smallest]}: {simplest}.",
            f"It changes the {name} by {row.difference:+.3f} ({row.low:+.3f} to {row.high:+.3f}).",
        ]
    return sentences


def about_the_sets(results: Results) -> str:
    if results.coverage is None:
        return ""
    held, one, right = (results.expected[name].value for name in ("coverage", "one_class", "one_class_right"))
    rows = "test" if results.best.on_test else "held-out"
    text = (
        f"For each case the model also lists the classes that it cannot rule out, so as to include the true one at "
        f"least {100 * results.coverage:g}% of the time. On {rows} rows the list included it {held:.1%} of the time. "
    )
    if results.expected["coverage"].high < results.coverage:
        text += "That falls short, so those rows are unlike the ones that it learned from. "
    if not one:
        return f"{text}It never had just one class."
    text += f"It had just one class for {one:.1%} of the rows, and that class was right for {right:.1%} of those."
    return text + " The other rows are the ones for a person to look at." * (one < 1)


def _as_counts(*shares: float) -> list[str]:
    """A whole, and each share of it. That is 100, or more if 100 would round one of them to none or to all."""
    wholes = (n for n in (100, 1_000) if all(share in (0, 1) or 1 <= n * share <= n - 1 for share in shares))
    whole = next(wholes, 10_000)
    return [f"{round(whole * share):,}" for share in (1, *shares)]
