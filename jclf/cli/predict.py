"""`jclf predict`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jclf.cli.process import emit, note
from jclf.data.tables.labels import BLANK_LABEL, UNKNOWN_LABEL, match_labels
from jclf.data.wording import counted
from jclf.fitted.model_file import load_model
from jclf.readers.new_rows import read_queries
from jclf.report.text import to_csv
from jclf.selection.views import side_by_side


def run_prediction(folder: Path, source: str, **table_options: Any) -> None:
    model = load_model(folder)
    queries = read_queries(model.schema, source, **table_options)
    for sentence in queries.notes:
        note(sentence)
    if model.decision is not None:
        positive, threshold = model.decision
        note(f"Predicting {model.classes[positive].item()!r} from a probability of {threshold:.3g}.")
    labels, probabilities = model.predict_with_proba(queries)
    table = pd.DataFrame(probabilities, columns=[f"p_{label}" for label in model.classes])
    table.insert(0, "prediction", labels)
    if model.schema.image_shape:
        table.insert(0, "image", queries.row_names)
    emit(to_csv(side_by_side(table, queries.ids)).encode())

    if queries.labels is not None:
        truth = match_labels(model.classes, queries.labels)
        labelled, unknown = np.count_nonzero(truth != BLANK_LABEL), np.count_nonzero(truth == UNKNOWN_LABEL)
        if labelled > unknown:
            wrong = labelled - np.count_nonzero(truth == match_labels(model.classes, labels))
            note(f"Error {wrong / labelled:.3f}: {wrong:,} wrong of {counted(labelled, 'labelled row')}.")
        if unknown:
            effect = "They count as wrong" if labelled > unknown else "Nothing was scored"
            note(f"Found {counted(unknown, 'row')} with a label that the model has never seen. {effect}.")
