"""What the benchmark of `jclf sweep` trains, as a scikit-learn user would write it.

It has the same grid, seeds and folds, with tanh standing in for arctan. It makes no report and no interval.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

GRID = [
    {"model": [LogisticRegression(max_iter=1_000)], "model__C": [100, 10, 1, 0.1]},
    {"model": [KNeighborsClassifier()], "model__n_neighbors": range(1, 31), "model__weights": ["uniform", "distance"]},
    {
        "model": [MLPClassifier(solver="lbfgs", max_iter=300)],
        "model__alpha": [0.03, 1],
        "model__hidden_layer_sizes": [(3,), (6,), (10,), (20,)],
        "model__activation": ["logistic", "tanh"],
        "model__random_state": range(5),
    },
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    table, folds = pd.read_csv(sys.argv[1]), PredefinedSplit(np.load(sys.argv[2]))
    prepare = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    pipeline = Pipeline([("prepare", prepare), ("model", LogisticRegression())])
    search = GridSearchCV(pipeline, GRID, cv=folds, n_jobs=2, return_train_score=True)
    print(1 - search.fit(table.drop(columns="species"), table.species).best_score_)
