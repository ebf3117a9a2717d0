import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import KFold, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import jclf
from jclf.fast.search import Neighbours
from jclf.fast.votes import tally, voters_of
from jclf.models import knn


def fitted(x, y, k, **settings):
    return jclf.fit(jclf.Dataset(x, y), jclf.KNN(k, **settings))


@pytest.mark.parametrize("labels", [["a", "b"], ["b", "a"]])
def test_a_tied_vote_goes_to_the_nearer_neighbour(labels):
    model = fitted([0, 3], labels, 2)
    assert model.predict([1]).tolist() == labels[:1]
    assert model.predict_proba([1]).tolist() == [[0.5, 0.5]]


def test_equal_distances_do_not_depend_on_row_order():
    assert fitted([-1, 1], ["z", "a"], 1).predict([0]) == fitted([1, -1], ["a", "z"], 1).predict([0]) == ["z"]


def test_a_large_offset_costs_nothing():
    found = fitted(1.7e9 + np.array([0, 3]), [0, 1], 1, scale="none").neighbours([1.7e9 + 2])
    assert (found.indices.item(), found.distances.item()) == (1, 1)
    assert fitted(1.7e9 + np.array([0, 3]), [0, 1], 1).predict([1.7e9 + 2]) == [1]


@pytest.mark.parametrize("queries", [1, 200])
def test_the_batch_size_changes_nothing(queries):
    x, query = np.full((2, 784), 1e4), np.full((queries, 784), 1e4)
    x[1, 5] += 3
    query[:, 5] += 2
    found = fitted(x, [0, 1], 2, scale="none").neighbours(query)
    assert found.indices.tolist() == [[1, 0]] * queries
    assert (found.distances**2).tolist() == [[1, 4]] * queries


def test_identical_rows_share_the_votes():
    model = fitted(np.ones((1001, 2)), ["a"] * 400 + ["b"] * 601, 5)
    assert model.predict([[1, 1]]) == ["b"]
    np.testing.assert_allclose(model.predict_proba([[1, 1]]), [[400 / 1001, 601 / 1001]])
    assert model.neighbours([[1, 1]]).indices.tolist() == [[0, 1, 2, 3, 4]]


def test_a_query_on_a_training_row_takes_its_label_under_distance_weights():
    assert fitted([0, 1, 1.1], ["a", "b", "b"], 3, weights="distance").predict_proba([0]).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler), ("minmax", MinMaxScaler), ("none", FunctionTransformer)]
)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_vote_shares_and_neighbours_are_scikit_learns(scale, scaler, weights, metric):
    rng = np.random.default_rng(0)
    queries, x = np.split(rng.normal(size=(240, 3)) * [1, 10, 100], [40])
    y = rng.integers(4, size=200)
    theirs = make_pipeline(scaler(), KNeighborsClassifier(7, weights=weights, metric=metric)).fit(x, y)
    ours = fitted(x, y, 7, weights=weights, metric=metric, scale=scale)
    np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries), atol=1e-10)
    np.testing.assert_allclose(ours.neighbours(queries), theirs[1].kneighbors(theirs[0].transform(queries)), atol=1e-9)


@settings(max_examples=40)
@given(seed=st.integers(0, 9999), k=st.integers(1, 12), weights=st.sampled_from(["uniform", "distance"]))
def test_with_ties_everywhere_neither_row_order_nor_label_names_matter(seed, k, weights):
    rng = np.random.default_rng(seed)
    queries, x = np.split(rng.integers(4, size=(60, 2)) * [0.1, 0.3], [20])
    y, order, names = rng.integers(3, size=40), rng.permutation(40), np.array(["z", "a", "m"])
    renamed = fitted(x[order], names[y[order]], k, weights=weights).predict(queries)
    np.testing.assert_array_equal(renamed, names[fitted(x, y, k, weights=weights).predict(queries)])


@pytest.mark.parametrize("by_distance", [False, True])
def test_the_running_tally_is_a_plain_count_of_mixed_ballots(by_distance):
    generator = np.random.default_rng(0)
    counts = generator.multinomial(generator.integers(1, 4, 30), np.full(5, 0.2))
    sizes = counts.sum(axis=1)
    ballots = counts / sizes[:, None]
    indices = np.array([generator.permutation(30)[:12] for _ in range(200)])
    distances = np.sort(generator.uniform(1, 2, indices.shape))
    rankings = tally(Neighbours(distances, indices), voters_of(sizes, ballots), range(1, 13), by_distance)
    seen = []
    for k, votes, winners in rankings:
        seen.append(k)
        for query, points in enumerate(indices):
            places = np.arange(12).repeat(sizes[points])[:k]
            strength = distances[query, 0] / distances[query, places] if by_distance else np.ones(k)
            expected = strength @ ballots[points[places]]
            np.testing.assert_allclose(votes[query], expected)
            leaders = np.flatnonzero(expected > expected.max() - 1e-12)
            first_met = (ballots[points] > 0).argmax(axis=0)
            assert winners[query] in leaders[first_met[leaders] == first_met[leaders].min()]
    assert seen == list(range(1, 13))


def test_one_search_per_split_serves_the_whole_grid(iris, monkeypatch):
    candidates, searches, search = jclf.grid(jclf.KNN, k=[1, 4, 9], weights=["uniform", "distance"]), [], knn.search
    monkeypatch.setattr(knn, "search", lambda *arguments: searches.append(1) or search(*arguments))
    results = jclf.sweep(iris, candidates, cv=3, seeds=2, score_train=False)
    assert len(searches) == 3
    for candidate in candidates:
        alone = [
            jclf.fit(iris.subset(s.train), candidate).predict(iris.subset(s.held_out)) for s in results.plan.splits
        ]
        np.testing.assert_array_equal(results.predictions(candidate).predicted, np.concatenate(alone))


def test_bad_sizes_are_given_in_numbers(iris):
    with pytest.raises(jclf.InputError, match="k = 121 is more than the 100 training rows"):
        jclf.sweep(iris, jclf.KNN(121), cv=KFold(3))
    with pytest.raises(jclf.InputError, match=r"3.*4|4.*3"):
        jclf.fit(iris, jclf.KNN()).predict(np.zeros((2, 3)))


def test_one_neighbour_makes_309_errors_on_mnist(real_data):
    real_data("mnist")
    results = jclf.sweep(jclf.load("mnist"), jclf.KNN(1), score_train=False)
    assert round(results.runs.error.item() * 10_000) == 309


def test_the_posts_figures_on_its_authors_files(real_data):
    def split(name, target):
        data = jclf.load(real_data(f"walle/{name}"), target)
        return map(data.subset, train_test_split(np.arange(len(data)), test_size=0.2, random_state=42))

    train, test = split("metals_samples.xlsx", "Metal Type")
    model = jclf.fit(train, jclf.KNN(20, scale="minmax"))
    density, conductivity = sorted(train.features, key=lambda name: "dens" not in name.lower())
    shares = model.predict_proba(pd.DataFrame({density: [18.5, 8.4, 7.5], conductivity: [43, 9.26, 5.8]}))
    assert [
        {label.lower(): share for label, share in zip(model.classes, row, strict=True) if share} for row in shares
    ] == [{"gold": 1}, {"iron": 0.7, "bronze": 0.2, "tin": 0.1}, {"vanadium": 0.7, "tin": 0.25, "iron": 0.05}]
    assert np.mean(model.predict(test) == test.classes[test.y]) == pytest.approx(0.957, abs=0.005)
    train, test = split("PlasticMetal_samples.xlsx", "Type of Material")
    assert round(np.mean(jclf.fit(train, jclf.Logistic(l2=0)).predict(test) == test.classes[test.y]), 3) == 0.934


def test_a_model_builds_its_index_once_and_frees_it(iris, monkeypatch):
    built, index = [], knn.Index
    monkeypatch.setattr(knn, "Index", lambda *parts: built.append(weakref.ref(new := index(*parts))) or new)
    model = jclf.fit(iris, jclf.KNN(3))
    np.testing.assert_array_equal([model.predict(row)[0] for row in iris.x[::30]], model.predict(iris.x[::30]))
    assert len(built) == 1
    del model
    assert built[0]() is None
