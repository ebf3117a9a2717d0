"""A paragraph for the methods section of a paper, made from what really ran."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from jclf.data.encoding import MANY_LEVELS
from jclf.data.wording import counted, listing
from jclf.engine.records import environment
from jclf.models.blend import Blend
from jclf.models.built_in import BuiltIn
from jclf.models.settings import show
from jclf.models.trainable import Trainable
from jclf.scores.metrics import NAMES, RANKINGS
from jclf.selection.racing import SURE
from jclf.selection.results import Results
from jclf.training.examples import Shape

KINDS = {
    "Logistic": "logistic regression",
    "KNN": "k-nearest neighbours",
    "MLP": "multilayer perceptrons",
    "AnnealedMLP": "networks trained with cyclic annealing",
    "Committee": "averages of several models",
    "ConvNet": "convolutional networks",
    "Blend": "weighted averages of models",
    "Network": "Flax networks",
}
NOUNS = {
    "Logistic": "logistic regression",
    "KNN": "k-nearest neighbours",
    "MLP": "a multilayer perceptron",
    "AnnealedMLP": "an annealed network",
    "ConvNet": "a convolutional network",
    "Network": "a neural network",
    "Perceptron": "a perceptron",
}
SETTINGS = {
    "channels": "convolutions of {} channels",
    "hidden": "{} hidden units",
    "activation": "{} activation",
    "module": "the module {}",
    "periodic": "periodic embeddings",
    "k": "k = {}",
    "metric": "{} distance",
    "weights": "{} weighting",
    "degree": "terms up to degree {}",
    "l2": "L2 penalty {}",
    "l1": "L1 penalty {}",
    "dropout": "dropout {}",
    "smoothing": "label smoothing {}",
    "shift": "random shifts of up to {} px",
    "solver": "solver {}",
    "optimizer": "optimiser {}",
    "learning_rate": "learning rate {}",
    "weight_decay": "weight decay {}",
    "batch_size": "batches of {}",
    "cycles": "stopped after {} of four annealing cycles",
    "epochs": "a budget of {} epochs",
    "early_stopping": "early stopping",
    "class_weight": "class weights {}",
    "features": "on {} features",
}
UNSAID = {"degree": 1, "features": "pixels"}
SOURCES = {
    "Caruana": "Caruana, Niculescu-Mizil, Crew and Ksikes (2004). Ensemble selection from libraries of models. ICML.",
    "Holzmüller": "Holzmüller, Grinsztajn and Steinwart (2024). Better by default: strong pre-tuned MLPs and boosted "
    "trees on tabular data. NeurIPS.",
    "Oquab": "Oquab et al. (2024). DINOv2: learning robust visual features without supervision. TMLR.",
    "Sadinle": "Sadinle, Lei and Wasserman (2019). Least ambiguous set-valued classifiers with bounded error levels. "
    "Journal of the American Statistical Association 114.",
    "Tsamardinos": "Tsamardinos, Greasidou and Borboudakis (2018). Bootstrapping the out-of-sample predictions for "
    "efficient and accurate cross-validation. Machine Learning 107.",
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
    """A paragraph for a paper: the data, the splits, the candidates, the chosen model and its scores."""
    parts = (_data, _splits, _grid, _chosen, _preparation, _outcome)
    return " ".join(sentence for part in parts for sentence in part(results))


def references(paragraph: str) -> list[str]:
    return [source for author, source in SOURCES.items() if f"{author} et al." in paragraph]


def _data(results: Results) -> Iterator[str]:
    data, image = results.data, results.data.schema.image_shape
    categories = sum(column.levels is not None for column in data.schema.columns)
    features = counted(len(data.features), "feature") + f" ({categories:,} categorical)" * bool(categories)
    what = f"images of {' × '.join(map(str, image))} values" if image else f"rows with {features}"
    target = f" of {data.schema.target}" if data.schema.target else ""
    sizes = np.bincount(data.y[data.counted_rows], minlength=len(data.classes))
    each = ", ".join(f"{label}: {size:,}" for label, size in zip(data.classes[:6], sizes, strict=False))
    each = each if len(sizes) <= 6 else " to ".join(f"{n:,}" for n in sorted({min(sizes), max(sizes)})) + " in each"
    yield f"The data were {len(data.counted_rows):,} {what}, in {len(data.classes):,} classes{target} ({each})."
    if unused := [name for name in data.schema.source_columns if name not in (*data.features, data.schema.target)]:
        yield (
            f"The columns {listing(unused, 12)} were not used as features."
            if len(unused) > 1
            else f"The column {unused[0]!r} was not used as a feature."
        )
    if data.weights is not None:
        yield "Rows were weighted in training, and counted equally in the scores."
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
            sizes = np.array([np.bincount(data.y[s.held_out], minlength=len(data.classes)) for s in splits])
            stratified = "stratified " * bool((np.ptp(sizes, axis=0) <= 2 + 0.02 * sizes.mean(axis=0)).all())
            yield f"Models were compared by {stratified}{len(splits) // times[0]}-fold cross-validation{repeats}."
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
    members = [member for member, _ in winner.singles]
    steps = []
    if any(column.reading.had_blanks for column in schema.columns):
        complete = all(member.preparation == "complete rows" for member in members)
        steps.append(
            "rows with blanks were left out of training" if complete else "blank numbers were set to the median"
        )
        if any(member.preparation in ("guarded", "robust", "ramps") for member in members):
            steps.append("columns with several blanks got an indicator of them")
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
    own = [candidate for candidate in results.validation.labels if candidate not in results.plan.rivals]
    kinds = "; ".join(f"{KINDS.get(kind, kind)}: {count}" for kind, count in Counter(c.kind for c in own).items())
    seeds = (
        f", with {counted(len(results.seeds), 'seed')} for those that use one" if any(c.uses_seed for c in own) else ""
    )
    yield f"We tried {counted(len(own), 'candidate')} ({kinds}){seeds}, and chose by {NAMES[results.metric]}."
    if len(stopped := results.stopped):
        yield (
            f"After {stopped.rows.iloc[0]:,} held-out rows, {len(stopped)} that trailed the leader in {SURE:.1%} of "
            "bootstrap resamples, and did not improve a weighted average, were dropped."
        )


def _chosen(results: Results) -> Iterator[str]:
    winner, shape = results.candidate(), Shape.of(results.data)
    if isinstance(winner, Blend):
        members = (f"{share:.0%} from {_described(member, shape)}" for member, share in winner.shares.items())
        yield f"The chosen model was a weighted average of probabilities: {'; '.join(members)}."
    else:
        yield f"The chosen model was {_described(winner, shape)}."
    if results.best.in_place_of:
        yield "It was picked from the ranking in place of the candidate with the best score."
    if any(member.kind == "AnnealedMLP" for member, _ in winner.singles):
        yield "Annealed networks were trained by AdamW, following Holzmüller et al. (2024)."
    if winner in results.validation.plan.choices:
        yield (
            "The weights came from ensemble selection (Caruana et al., 2004), and each row was scored with weights "
            "that were chosen without it."
        )


def _described(candidate: BuiltIn, shape: Shape) -> str:
    if candidate.parts:
        members = Counter(member for member, _ in candidate.parts)
        return "the mean of " + " and ".join(f"{n} × {_described(each, shape)}" for each, n in members.items())
    if candidate.kind not in NOUNS:
        return repr(candidate)
    settings, phrases = candidate.resolved(shape).settings, []
    for name, phrase in SETTINGS.items():
        value = settings.get(name)
        is_unused = name in ("learning_rate", "epochs") and not isinstance(candidate, Trainable)
        if value and value != (getattr(type(candidate), name, None) if is_unused else UNSAID.get(name)):
            phrases.append(phrase.format(" + ".join(map(show, value)) if isinstance(value, tuple) else show(value)))
    return NOUNS[candidate.kind] + f" ({', '.join(phrases)})" * bool(phrases)


def _outcome(results: Results) -> Iterator[str]:
    best, expected = results.best, results.expected

    def figure(name: str) -> str:
        return "{:.3f} (95% interval {:.3f} to {:.3f})".format(*expected[name])

    yield f"Its {NAMES[best.metric]} was {figure(best.metric)}."
    if best.among > 1 and not best.on_test:
        yield "That figure is corrected for the choice by the bootstrap of Tsamardinos et al. (2018)."
    else:
        yield "The interval is from a bootstrap of the held-out rows."
    if best.single:
        single = _described(results.candidate(best.single), Shape.of(results.data))
        where = " on validation rows" * best.on_test
        yield f"Without the weighted average, the best was {single}, with {best.single_score:.3f}{where}."
    if best.shuffled is not None:
        yield f"With shuffled rows in place of blocks, the chosen model scored {best.shuffled.value:.3f}."
    if best.metric in RANKINGS and not best.on_test:
        yield "Where folds differed in their class shares, rows were ranked within their fold."
    if results.recall is not None:
        threshold = results.operating_point().threshold
        yield f"A threshold of {threshold:.3g} was chosen on held-out predictions for a recall of {results.recall:g}."
    if results.positive is not None and np.isfinite([expected["sensitivity"], expected["specificity"]]).all():
        label = results.data.classes[results.positive].item()
        rates = f"sensitivity was {figure('sensitivity')} and specificity {figure('specificity')}"
        yield f"For the class {label!r}, {rates}."
    if results.coverage is not None:
        yield (
            f"Conformal sets (Sadinle et al., 2019) were calibrated on held-out predictions for a coverage of "
            f"{results.coverage:g}, and {expected['one_class'].value:.1%} of them had one class."
        )
    yield f"The final model was trained on all the rows{' but the test set' * best.on_test}."
    yield f"Software: {environment()[1]}."
