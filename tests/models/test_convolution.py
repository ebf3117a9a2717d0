import jax
import numpy as np
import pytest

import jclf
from jclf.core.convolution import shifted
from jclf.selection.defaults import default_kinds
from jclf.training.examples import Shape


def test_each_image_gets_a_shift_of_its_own_within_the_limit():
    images = np.zeros((200, 7, 9, 1), np.float32)
    images[:, 3, 4] = 1
    moved = np.argwhere(np.asarray(shifted(images, jax.random.key(0), 2)))
    assert moved[:, 0].tolist() == list(range(200))
    assert {tuple(place) for place in moved[:, 1:3] - [3, 4]} == {(a - 2, b - 2) for a, b in np.ndindex(5, 5)}


def bars(rows, seed):
    """A short bar, lying or standing, anywhere on noise. No one pixel tells which."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    x = rng.integers(90, size=(rows, 16, 18, 3), dtype=np.uint8)
    for image, label, (top, left) in zip(x, y, rng.integers(1, 11, size=(rows, 2)), strict=True):
        image[top : top + (4 if label else 1), left : left + (1 if label else 4)] = 255
    return jclf.Dataset(x, y)


def test_it_learns_what_a_linear_model_cannot_and_saves(tmp_path):
    data, new, network = bars(400, 0), bars(200, 1), jclf.ConvNet((8, 8), 16, epochs=15, batch_size=32)
    model = jclf.fit(data, network)
    assert np.mean(model.predict(new) != new.y) < 0.05
    assert np.mean(jclf.fit(data, jclf.Logistic()).predict(new) != new.y) > 0.2
    weights = jax.tree.leaves(model.flax()[1]["params"])
    assert network.complexity(Shape.of(data)) == sum(leaf.size for leaf in weights)
    model.save(tmp_path / "model.npz")
    np.testing.assert_allclose(jclf.load_model(tmp_path).apply(new.x), model.predict_proba(new), atol=1e-5)


def test_it_joins_the_default_grid_for_many_images_only(iris):
    assert ["conv" in default_kinds(d) for d in (bars(1_000, 0), bars(100, 0), jclf.load("digits"))] == [
        True,
        False,
        False,
    ]
    with pytest.raises(jclf.InputError, match="is for images"):
        jclf.fit(iris, jclf.ConvNet())
