"""What a user of CatBoost would run: five folds of a table whose last column is the target."""

import json
import sys

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.model_selection import StratifiedKFold

if __name__ == "__main__":
    x = pd.read_csv(sys.argv[1])
    y, wrong = pd.factorize(x.pop(x.columns[-1]))[0], 0
    categories = x.select_dtypes(exclude=["number", "bool"]).columns.tolist()
    x[categories] = x[categories].apply(lambda column: pd.factorize(column)[0])
    for train, held_out in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
        # Without the larger one_hot_max_size it takes many minutes on categories with several classes.
        model = CatBoostClassifier(cat_features=categories, one_hot_max_size=32, allow_writing_files=False, verbose=0)
        wrong += np.sum(model.fit(x.iloc[train], y[train]).predict(x.iloc[held_out]).ravel() != y[held_out])
    print(json.dumps({"best": {"error": wrong / len(y)}}))
