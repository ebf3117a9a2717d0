"""`jclf predict`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jclf.cli.process import emit, note
from jclf.data.archive import write_atomically
from jclf.data.drift import drift_notes
from jclf.data.queries import Queries
from jclf.data.tables.labels import BLANK_LABEL, match_labels
from jclf.data.wording import counted
from jclf.errors import InputError
from jclf.fitted.evaluation import notes_on_labels
from jclf.fitted.model import Model
from jclf.fitted.model_file import load_model
from jclf.readers.new_rows import read_queries
from jclf.report.text import to_csv
from jclf.selection.views import side_by_side


def run_prediction(folder: Path, source: str, explain: bool, maps: Path | None, **table_options: Any) -> None:
    model = load_model(folder)
    if maps and not (explain and model.schema.image_shape):
        raise InputError("--maps would have no effect: it is for --explain with images.")
    queries = read_queries(model.schema, source, **table_options)
    for sentence in (*queries.notes, *(drift_notes(model.drift(queries)) if model.census else ())):
        note(sentence)
    if model.decision is not None:
        positive, threshold = model.decision
        note(f"Predicting {model.classes[positive].item()!r} from a probability of {threshold:.3g}.")

    labels, probabilities = model.predict_with_proba(queries)
    predicted, more = match_labels(model.classes, labels), pd.DataFrame(index=range(len(labels)))
    table = pd.DataFrame(probabilities, columns=[f"p_{label}" for label in model.classes])
    table.insert(0, "prediction", labels)
    if model.sets is not None:
        names = model.classes.astype(str)
        more["possible"] = ["|".join(names[own]) for own in model.sets.possible(predicted, probabilities)]
    if model.schema.image_shape:
        table.insert(0, "image", queries.row_names)
        more = more.assign(map=_write_maps(model, queries, maps or Path("jclf-maps"))) if explain else more
    else:
        more["doubts"] = model.doubts(queries).to_numpy()
        if explain:
            shares = model.explain(queries).set_axis(
                [*(f"share_{name}" for name in model.schema.places), "baseline"], axis=1
            )
            more = side_by_side(more, shares)
    emit(to_csv(side_by_side(table, queries.ids, more)).encode())
    if queries.labels is not None:
        for remark in _on_the_labels(model, match_labels(model.classes, queries.labels), predicted):
            note(remark)


def _on_the_labels(model: Model, truth: np.ndarray, predicted: np.ndarray) -> Iterator[str]:
    if (truth >= 0).any():
        labelled = np.count_nonzero(truth != BLANK_LABEL)
        wrong = labelled - np.count_nonzero(truth == predicted)
        yield f"Error {wrong / labelled:.3f}: {wrong:,} wrong of {counted(labelled, 'labelled row')}."
    if model.positive is not None and len(own := predicted[truth == model.positive]):
        caught, label = np.count_nonzero(own == model.positive), model.classes[model.positive].item()
        yield f"It caught {caught:,} of the {len(own):,} that are {label!r}. For more, use jclf evaluate."
    yield from notes_on_labels(truth, model.classes)


def _write_maps(model: Model, images: Queries, folder: Path) -> list[str]:
    """A file's name holds a digest of the picture, so it never replaces another."""
    from jclf.engine.records import digest
    from jclf.report.pictures import explained_picture, png_bytes

    shares, paths = model.explain(images).to_numpy(), []
    folder.mkdir(parents=True, exist_ok=True)
    for row, name in enumerate(images.row_names):
        picture = explained_picture(model.schema, images, row, shares[row])
        stem = re.sub(r"\W+", "-", Path(str(name)).stem)[:60]
        paths.append(folder / f"{stem}-{digest(np.asarray(picture))[:8]}.png")
        write_atomically(paths[-1], png_bytes(picture))
    note(f"Wrote {counted(len(paths), 'map')} into {folder}. Red speaks for the prediction, and blue against.")
    return list(map(str, paths))
