import io
import itertools
import zipfile

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jclf
from jclf import report
from jclf.estimators import SweepClassifier
from jclf.fitted.shapley import shapley_values

MIXED = jclf.Blend([jclf.Logistic(degree=2), jclf.KNN(9, "distance")], [2, 1])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def frame():
    """The risk is U-shaped in the age, with its lowest point at 50."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"age": generator.uniform(20, 80, 800), "dose": generator.normal(size=800)})
    table["ward"] = generator.choice(["east", "north", "west"], 800)
    score = ((table.age - 50) / 15) ** 2 - 1.5 + table.dose * (table.ward == "east")
    table["ill"] = np.where(generator.random(800) < 1 / (1 + np.exp(-score)), "yes", "no")
    table.loc[::20, "dose"] = np.nan
    return table


@pytest.fixture(scope="module")
def model(frame):
    return jclf.fit(jclf.Dataset(frame, "ill"), MIXED)


def test_shares_are_the_mean_gain_over_every_order(model, frame):
    row, background, names = frame.iloc[20], frame.iloc[100:107], ["age", "dose", "ward"]
    gains = dict.fromkeys(names, 0.0)
    for order in itertools.permutations(names):
        rows = background
        for name in order:
            before, rows = model.predict_proba(rows)[:, 1].mean(), rows.assign(**{name: row[name]})
            gains[name] += (model.predict_proba(rows)[:, 1].mean() - before) / 6
    found = model.explain(frame.iloc[[20]], of="yes", background=background).iloc[0]
    np.testing.assert_allclose(found[names], list(gains.values()), atol=1e-9)
    assert found.baseline == pytest.approx(model.predict_proba(background)[:, 1].mean())


def test_a_saved_model_explains_the_predicted_class_whatever_rows_are_beside_it(model, frame, tmp_path):
    model.save(tmp_path / "model.npz")
    shares = jclf.load_model(tmp_path / "model.npz").explain(frame[10:30])
    assert shares.index.tolist() == list(range(10, 30))
    np.testing.assert_allclose(shares.sum(axis=1), model.predict_proba(frame[10:30]).max(axis=1))
    np.testing.assert_allclose(model.explain(frame[15:16]), shares.loc[[15]], atol=1e-12)


def test_sampled_shares_are_exact_for_pairs_and_close_for_triples():
    generator = np.random.default_rng(0)
    x, background = generator.normal(size=(3, 12)), np.zeros((32, 12))

    def shares(function, orders):
        return shapley_values(lambda z: function(z)[:, None], x, np.zeros(3, int), background, np.arange(12), orders)[0]

    expected = np.zeros((3, 12))
    expected[:, 0], expected[:, [3, 7]] = x[:, 0], (x[:, 3] * x[:, 7] / 2)[:, None]
    np.testing.assert_allclose(shares(lambda z: z[:, 0] + z[:, 3] * z[:, 7], 1), expected, atol=1e-12)
    thirds = shares(lambda z: z[:, :3].prod(axis=1), 50) / x[:, :3].prod(axis=1, keepdims=True)
    np.testing.assert_allclose(thirds, np.tile([1 / 3] * 3 + [0] * 9, (3, 1)), atol=0.02)


def test_the_background_is_like_the_rows_but_holds_none():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(500, 4)) + 2 * generator.normal(size=(500, 1))
    model = jclf.fit(jclf.Dataset(x, x[:, 0] > 0), jclf.Logistic())
    assert not np.isin(model.background, x).any()
    np.testing.assert_allclose(model.background.std(axis=0), x.std(axis=0), rtol=0.1)
    np.testing.assert_allclose(np.corrcoef(model.background.T), np.corrcoef(x.T), atol=0.15)
    with zipfile.ZipFile(io.BytesIO(model.to_bytes())) as file:
        content = b"".join(map(file.read, file.namelist()))
    for dtype in (np.float32, np.float64):
        assert not any(all(cell.tobytes() in content for cell in row) for row in x.astype(dtype))


def test_effects_recover_the_u_and_agree_with_scikit_learn(frame):
    x = frame.drop(columns="ill")
    estimator = SweepClassifier([jclf.Logistic(), jclf.Logistic(degree=2)]).fit(x, frame.ill)
    effects = estimator.model_.effects(frame, "age")
    assert 20 < effects.index.min() < 22 < 78 < effects.index.max() < 80
    assert 46 < effects["yes"].idxmin() < 54
    assert min(effects["yes"].iloc[[0, -1]]) > effects["yes"].min() + 0.5
    theirs = partial_dependence(estimator, x, ["age"], custom_values={"age": effects.index.to_numpy()})
    np.testing.assert_allclose(effects["yes"], theirs.average[0], atol=1e-9)
    wards = estimator.model_.effects(frame, "ward")
    assert wards.loc["west", "no"] == pytest.approx(estimator.predict_proba(x.assign(ward="west"))[:, 0].mean())
    assert len(estimator.model_.effects(frame[:1], "age")) > 20
    assert permutation_importance(estimator, x, frame.ill, n_repeats=1, random_state=0).importances_mean.argmax() == 0
    with pytest.raises(jclf.InputError, match="no column 'agee'"):
        estimator.model_.effects(frame, "agee")


def test_effects_stay_where_the_data_is_and_in_its_units():
    days = pd.date_range("2020-01-01", periods=200)
    frame = pd.DataFrame({"day": days, "size": np.r_[[-9999] * 10, np.linspace(1, 2, 190)], "y": np.arange(200) > 99})
    model = jclf.fit(jclf.Dataset(frame, "y", keep=["day", "size"]), jclf.Logistic())
    assert model.effects(frame, "size").index.min() >= 1
    assert model.effects(frame, "day").index.isin(days).all()


def test_a_sweep_classifier_keeps_scikit_learns_order_of_classes_in_a_pipeline(iris):
    x, y = iris.x.copy(), pd.Series(pd.Categorical(iris.classes[iris.y], iris.classes[::-1]))
    x[0, 0] = np.nan
    pipeline = make_pipeline(FunctionTransformer(), SweepClassifier([jclf.Logistic(), jclf.KNN()], save="knn")).fit(
        x, y
    )
    assert pipeline[-1].results_.best.model == "KNN(k=5)"
    assert np.mean(iris.classes[pipeline.predict_proba(x).argmax(axis=1)] == y) == pipeline.score(x, y) > 0.9


def test_a_map_points_at_the_pixels_that_decide():
    images = np.random.default_rng(0).integers(0, 100, (200, 14, 14, 3), np.uint8)
    images[::2, 2:4, 10:12] += 150
    model = jclf.fit(jclf.Dataset(images, np.arange(200) % 2), jclf.Logistic())
    shares = model.explain(images[:2])
    np.testing.assert_allclose(shares.sum(axis=1), model.predict_proba(images[:2]).max(axis=1))
    maps = shares.drop(columns="baseline").to_numpy().reshape(2, 14, 14)
    assert (maps[:, 2:4, 10:12].sum(axis=(1, 2)) > 0.8 * np.abs(maps).sum(axis=(1, 2))).all()
    drawn = report.plot_explanation(shares.iloc[0], Figure().add_subplot(), images[0]).images[0].get_array()
    assert int(drawn[36, 132, 0]) > int(drawn[36, 132, 2]) + 100


def test_a_column_called_baseline_keeps_its_share():
    frame = pd.DataFrame({"baseline": np.random.default_rng(0).normal(size=50)})
    model = jclf.fit(jclf.Dataset(frame, frame.baseline > 0), jclf.Logistic())
    shares = model.explain(frame[:3])
    assert shares.columns.tolist() == ["baseline #2", "baseline"]
    np.testing.assert_allclose(shares.sum(axis=1), model.predict_proba(frame[:3]).max(axis=1))
