"""A paragraph for the methods section of a paper, made from what really ran."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from jclf.data.encoding import MANY_LEVELS
from jclf.data.wording import counted
from jclf.engine.records import environment
from jclf.selection.metrics import NAMES, RANKINGS
from jclf.selection.results import Results

KINDS = {
    "Logistic": "logistic regression",
    "KNN": "k-nearest neighbours",
    "MLP": "multilayer perceptrons",
    "AnnealedMLP": "networks trained with cyclic annealing (Holzmüller et al., 2024)",
    "Committee": "averages of several models",
    "ConvNet": "convolutional networks",
    "Blend": "weighted averages of models",
    "Network": "Flax networks",
}
SCALINGS = {
    "auto": "standardised",
    "standard": "standardised",
    "minmax": "scaled from 0 to 1",
    "robust": "robustly scaled",
    "ramps": "robustly scaled and piecewise-linearly encoded",
    "none": "left unscaled",
}


def methods(results: Results) -> str:
    parts = (_data, _splits, _preparation, _grid, _outcome)
    return " ".join(sentence for part in parts for sentence in part(results))


def _data(results: Results) -> Iterator[str]:
    data, image = results.data, results.data.schema.image_shape
    categories = sum(column.levels is not None for column in data.schema.columns)
    features = f"{counted(len(data.features), 'feature')} ({categories:,} categorical)"
    what = f"images of {' × '.join(map(str, image))} values" if image else f"rows with {features}"
    target = f" of {data.schema.target}" if data.schema.target else ""
    yield f"The data were {len(data.counted_rows):,} {what}, in {len(data.classes):,} classes{target}."
    if not image:
        blank = np.column_stack([np.isnan(data.x), *(texts == "" for texts in data.texts.values())])[data.counted_rows]
        yield (
            f"{blank.sum():,} cells in {counted(blank.any(axis=1).sum(), 'row')} were blank."
            if blank.any()
            else "No cell was blank."
        )


def _splits(results: Results) -> Iterator[str]:
    chooser, units, data = results.validation, results.data.units, results.data
    if not chooser.on_test:
        splits, times = chooser.splits, np.unique(chooser.board.times[units.rows]) // len(chooser.plan.seeds_on(0))
        if len(times) == 1 and len(splits) > 1:
            repeats = f", repeated {times[0]} times" if times[0] > 1 else ""
            yield f"Models were compared by {len(splits) // times[0]}-fold cross-validation{repeats}."
        else:
            rows = len(splits[0].held_out_of(data))
            yield f"Models were compared on {counted(len(splits), 'validation set')} of {rows:,} rows."
        if not any(np.isin(units.codes[split.held_out], units.codes[split.train]).any() for split in splits):
            together = {
                "the rows of each group": data.groups is not None or units.subjects is not None,
                "blocks of consecutive rows": units.order is not None,
                "repeated rows": units.copies is not None,
            }
            if kept := [what for what, present in together.items() if present]:
                yield f"No split separated {' or '.join(kept)}."
        if len(units.made_up) and not chooser.board.times[units.made_up].any():
            yield f"{counted(len(units.made_up), 'row')} that appeared to be synthetic were left out."
    if data.test is not None:
        yield f"A test set of {results.best.rows:,} rows played no part in the choice."


def _preparation(results: Results) -> Iterator[str]:
    winner, schema = results.candidate(), results.data.schema
    members = [member for member, _ in winner.parts] or [winner]
    steps = []
    if any(column.reading.had_blanks for column in schema.columns):
        complete = all(member.preparation == "complete rows" for member in members)
        steps.append(
            "rows with blanks were left out of training" if complete else "blank numbers were set to the median"
        )
    if any(column.levels for column in schema.columns):
        pooled = any(len(column.levels or ()) > MANY_LEVELS for column in schema.columns)
        steps.append("categories were one-hot encoded" + ", with rare ones pooled" * pooled)
    if results.data.texts:
        steps.append("free text was turned into indicators of its words")
    if winner.form.features != "pixels":
        steps.append("features were taken from the pretrained network DINOv2-small (Oquab et al., 2024)")
    has_extremes = any(getattr(note, "kind", None) == "extreme" for note in results.data.notes)
    if has_extremes and any(member.preparation in ("guarded", "robust", "ramps") for member in members):
        steps.append("extreme values were pulled in, keeping their order, and any that repeated were taken as codes")
    scalings = dict.fromkeys(
        "centred" if m.scale == "auto" and schema.image_shape and m.features == "pixels" else SCALINGS[m.scale]
        for m in members
    )
    on_pixels = schema.image_shape and winner.form.features == "pixels"
    steps.append(f"{'pixels' if on_pixels else 'numbers'} were {' or '.join(scalings)}")
    if all(member.can_be_saved for member in members):  # A scikit-learn pipeline does its own preparing.
        yield f"For the chosen model, {'; '.join(steps)}."
    yield "All preprocessing was fitted on the training rows of each split."


def _grid(results: Results) -> Iterator[str]:
    own = [candidate for candidate in results.candidates if candidate not in results.plan.rivals]
    kinds = "; ".join(f"{KINDS.get(kind, kind)}: {count}" for kind, count in Counter(c.kind for c in own).items())
    seeds = (
        f", with {counted(len(results.seeds), 'seed')} for those that use one" if any(c.uses_seed for c in own) else ""
    )
    yield f"We tried {counted(len(own), 'candidate')} ({kinds}){seeds}, and chose by {NAMES[results.metric]}."


def _outcome(results: Results) -> Iterator[str]:
    best, (value, low, high) = results.best, results.best.score
    yield f"The chosen model was {best.model}."
    if best.members:
        yield f"It averages {'; '.join(f'{label} ({share:.0%})' for label, share in best.members.items())}."
    if results.candidate() in results.validation.plan.choices:
        yield "Those were chosen by ensemble selection (Caruana et al., 2004), and without the row that was scored."
    yield f"Its {NAMES[best.metric]} was {value:.3f} (95% interval {low:.3f} to {high:.3f})."
    if best.among > 1 and not best.on_test:
        yield "That figure is corrected for the choice by the bootstrap of Tsamardinos et al. (2018)."
    else:
        yield "The interval is from a bootstrap of the held-out rows."
    if best.single:
        yield best.beside_the_blend
    if best.shuffled is not None:
        yield f"With shuffled rows in place of blocks it was {best.shuffled.value:.3f}."
    if best.metric in RANKINGS and not best.on_test:
        yield "Where folds differed in their class shares, rows were ranked within their fold."
    if results.recall is not None:
        yield f"A threshold was chosen on held-out predictions for a recall of {results.recall:g}."
        yield str(results.operating_point())
    yield f"Software: {environment()[1]}."
