from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import jclf
from jclf.fitted.answers import Decision, Sets

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exported(model, inputs, tmp_path):
    model.to_onnx(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    if isinstance(inputs, pd.DataFrame):
        is_text = {own.name: "string" in own.type for own in session.get_inputs()}
        inputs = {
            n: inputs[n].fillna("").to_numpy(object) if text else inputs[n].to_numpy(float)
            for n, text in is_text.items()
        }
    return session.run(None, inputs)


def check(model, rows, tmp_path, inputs=None):
    probabilities, labels, *more = exported(model, rows if inputs is None else inputs, tmp_path)
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-4)
    assert labels.tolist() == model.predict(rows).tolist()
    return more


def awkward(rows, seed):
    """With blanks, a code, a wild value, a large offset, ties, and a category of many levels."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": generator.integers(30, size=rows) / 10, "time": 1.7e9 + generator.normal(size=rows)})
    frame["día"] = generator.choice(["Mon", "Tue", "Wed", None], rows)
    frame["shop"] = [f"s{number}" for number in generator.zipf(1.3, rows)]
    frame["y"] = np.where(
        frame["size"] + generator.normal(size=rows) > 1.5, "hi", np.where(frame["día"] == "Mon", "a", "b")
    )
    frame.loc[::11, "size"], frame.loc[1::30, "size"], frame.loc[2, "size"] = np.nan, -9999, 1e12
    return frame


@pytest.mark.parametrize(
    "candidate",
    [
        jclf.KNN(4),
        jclf.KNN(6, "distance", "cosine"),
        jclf.Perceptron(epochs=3),
        jclf.Blend(
            [
                jclf.Logistic(scale="ramps"),
                jclf.KNN(10, "distance", "manhattan", scale="ramps"),
                jclf.MLP(3, "gaussian", epochs=10),
                jclf.AnnealedMLP(8, cycles=1, periodic=True, scale="robust"),
            ],
            [4, 3, 2, 1],
        ),
    ],
    ids=repr,
)
def test_onnx_runtime_gives_the_same_answers_for_awkward_rows(candidate, tmp_path):
    model, rows = jclf.fit(jclf.Dataset(awkward(600, 0), "y", keep=["shop", "time"]), candidate), awkward(131, 1)
    rows.loc[3:6, "día"] = ["Sun", "MON", "NA", " Tue"]
    check(model, rows, tmp_path)


def test_the_threshold_and_the_sets_are_inside(iris, tmp_path):
    rows = pd.DataFrame(iris.x, columns=iris.features)
    model = replace(jclf.fit(iris, jclf.KNN(10)), decision=Decision(2, 0.2), sets=Sets(0.9, 0.1))
    assert (model.predict(rows) != model.classes[model.predict_proba(rows).argmax(axis=1)]).any()
    np.testing.assert_array_equal(check(model, rows, tmp_path)[0], model.possible(rows))
    two = jclf.Dataset(rows, iris.y == 1)
    check(jclf.fit(two, jclf.Logistic(threshold=0.2, degree=2)), rows, tmp_path)
    check(jclf.fit(two, jclf.Logistic()), rows[:1], tmp_path)
    assert exported(model, rows[:0], tmp_path)[0].shape == (0, 3)


class Pooled(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.gelu(nn.Conv(3, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.avg_pool(nn.LayerNorm()(x), (2, 2), (1, 2), "SAME")
        return nn.Dense(2)(x.reshape(len(x), -1))


@pytest.mark.parametrize(
    "candidate", [jclf.ConvNet((4,), 8, epochs=2), jclf.Network(Pooled(), epochs=1), jclf.KNN(4)], ids=repr
)
def test_images_go_in_as_they_are(candidate, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (900, 10, 9, 3), np.uint8)
    model = jclf.fit(jclf.Dataset(images[:800], np.arange(800) % 2), candidate)
    check(model, images[790:], tmp_path, {"pixels": images[790:]})


def test_what_cannot_be_exported_is_refused_by_name(iris, tmp_path):
    texts = pd.DataFrame({"note": [f"the row {n} of {n % 7}" for n in range(60)]})
    for model, name in (
        (jclf.fit(iris, DecisionTreeClassifier()), "DecisionTreeClassifier"),
        (jclf.fit(iris, jclf.MLP(2, lambda z: jax.lax.lgamma(1 + jnp.abs(z)), epochs=1)), "lgamma"),
        (jclf.fit(jclf.Dataset(texts, np.arange(60) % 2, keep=["note"]), jclf.KNN()), "'note'"),
    ):
        with pytest.raises(jclf.InputError, match=name):
            model.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
