import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.impute import SimpleImputer

from jclf.data.dataset import Dataset
from jclf.data.encoding import Encoding, encode, encoded_width, fit_encoding
from jclf.data.schema import Column, Schema
from jclf.data.tables.labels import match_labels
from jclf.errors import InputError

FRAME = pd.DataFrame(
    {
        "size": [1.0, np.nan, 3.0, 10.0, 5.0, 6.0],
        "colour": ["red", "blue", None, "green", "red", "blue"],
        "sex": ["f", "m", "f", "m", "m", "f"],
        "kind": ["b", "a", "b", "a", "b", "a"],
    }
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [[0, 1], [2, np.nan]]}, r"x\[1, 1\] is NaN"),
        ({"x": [-np.inf, 1]}, r"x\[0, 0\] is infinite"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, "NaN"),
        ({"x": pd.DataFrame({"a": [1, np.inf]})}, "row 1, column 'a'.*infinite"),
        ({"x": [[1, 2], [3]]}, "equal length"),
        ({"x": ["red", "blue"]}, "pass a DataFrame"),
        ({"x": [1j, 2j]}, "real numbers"),
        ({"x": np.zeros((2, 3, 8, 8))}, r"shape \(2, 3, 8, 8\)"),
        ({"x": [], "y": []}, "no rows"),
        ({"y": [1, 1]}, "one class"),
        ({"y": [0, 1, 0]}, "2 rows, but y has 3"),
        ({"y": ["a", np.nan]}, "missing.*index 1"),
        ({"y": np.eye(2)}, "one value for each row"),
        ({"x": range(9), "y": np.linspace(0, 1, 9)}, "continuous"),
        ({"weights": [1, -1]}, "index 1 is -1"),
        ({"weights": [0, 0]}, "zero"),
        ({"groups": [1]}, "groups has 1"),
        ({"test": ([[1, 2]], [0])}, "2 features.*has 1"),
        ({"test": ([1], ["yes"])}, "same way"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        Dataset(**{"x": [0.0, 1.0], "y": [0, 1]} | arguments)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_images_are_flattened_without_a_copy(dtype):
    images = np.arange(24, dtype=dtype).reshape(2, 2, 2, 3)
    data = Dataset(images, [0, 1])
    assert (data.x.shape, data.x.dtype, data.schema.image_shape) == ((2, 12), dtype, (2, 2, 3))
    assert np.shares_memory(data.x, images)
    assert encode(fit_encoding(data.schema, data.x), data.x) is data.x


@pytest.mark.parametrize("labels", [[10, 9, 10], [True, False, True], ["a", "A", "a"], [1.5, 0.5, 1.5]])
def test_labels_keep_their_type_and_sort_by_it(labels):
    data = Dataset([1, 2, 3], labels)
    assert data.y.tolist() == [1, 0, 1]
    assert repr(data.classes[data.y].tolist()) == repr(labels)


def test_a_frame_becomes_codes_and_is_left_untouched():
    frame = FRAME.copy()
    data = Dataset(frame, "kind", groups="sex")
    assert data.schema.columns == (Column("size"), Column("colour", ("blue", "green", "red")))
    np.testing.assert_array_equal(data.x[:, 1], [2, 0, np.nan, 1, 2, 0])
    assert data.groups.tolist() == [0, 1, 0, 1, 1, 0]
    pd.testing.assert_frame_equal(frame, FRAME)


def test_unlabelled_rows_take_their_groups_and_weights_with_them():
    frame = pd.DataFrame({"a": [1.5, 2.5, 3.5], "y": ["p", None, "q"]}, index=["i", "j", "k"])
    data = Dataset(frame, "y", groups=[9, 5, 7], weights=[1, 2, 3])
    assert (data.groups.tolist(), data.weights.tolist(), list(data.row_names)) == ([1, 0], [1, 3], ["i", "k"])
    last = data.subset([1])
    assert (last.x.tolist(), last.weights.tolist(), last.classes.tolist()) == ([[3.5]], [3], ["p", "q"])


def test_a_test_set_is_recoded_even_with_new_categories_and_classes():
    other = pd.DataFrame({"sex": ["m", "m"], "colour": ["pink", "red"], "size": [2, 4], "kind": ["b", "A+"]})
    for test in (Dataset(other, "kind"), (other, other["kind"]), (other, "kind")):
        data = Dataset(FRAME, "kind", test=test)
        assert data.test.x.tolist() == [[2, -1, 1], [4, 2, 1]]
        assert data.classes[data.y].tolist() == FRAME["kind"].tolist()
        assert data.classes[data.test.y].tolist() == ["b", "A+"]
        assert "No training row is labelled 'A+'" in data.notes[-1]


def test_encoding_by_hand():
    data = Dataset(FRAME, "kind")
    encoding = fit_encoding(data.schema, data.x[:3])
    assert encoding.names == ("size", "colour=blue", "colour=red", "colour=(blank)", "sex=m")
    assert encoding.indicator.tolist() == [False, True, True, True, True]
    expected = [[1, 0, 1, 0, 0], [2, 1, 0, 0, 1], [3, 0, 0, 1, 0], [10, 0, 0, 0, 1]]
    assert encode(encoding, data.x[:4]).tolist() == expected


def test_schema_and_encoding_survive_json():
    data = Dataset(FRAME, "kind")
    encoding = fit_encoding(data.schema, data.x)
    assert Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False))) == encoding
    for schema in (data.schema, Dataset(np.zeros((2, 3, 4), np.uint8), [0, 1]).schema):
        assert Schema.from_json(json.loads(json.dumps(schema.to_json()))) == schema


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 2**31), st.integers(1, 12), st.sampled_from([0, 0.3, 1]))
def test_encoding_imputes_like_scikit_learn_in_any_row_order(seed, rows, blank_share):
    rng = np.random.default_rng(seed)
    schema = Schema((Column("a"), Column("b", ("p", "q", "r"))))
    x = np.column_stack([rng.normal(size=rows), rng.integers(3, size=rows)])
    x[rng.random(x.shape) < blank_share] = np.nan
    encoding = fit_encoding(schema, x)
    assert encoding == fit_encoding(schema, rng.permutation(x))
    encoded = encode(encoding, x)
    expected = SimpleImputer(strategy="median", keep_empty_features=True).fit_transform(x[:, :1])
    np.testing.assert_allclose(encoded[:, :1], expected)
    assert len(np.unique(encoded[:, 1:], axis=0)) == len(np.unique(x[:, 1]))
    assert encoded.shape[1] <= encoded_width(schema)


def test_match_labels():
    assert match_labels(np.array([1, 2]), ["1", 2.0, " 2,0", None, np.nan, 3]).tolist() == [0, 1, 1, -1, -1, -2]
    assert match_labels(np.array(["Sí", "no"]), [" SÍ ", "No.", "", "si"]).tolist() == [0, 1, -1, -2]
    assert match_labels(np.array([False, True]), ["TRUE", False]).tolist() == [1, 0]
    assert match_labels(np.array(["AA", "aa"]), ["aa", "Aa"]).tolist() == [1, -2]
