"""Every shortlist against a float64 brute force, on data meant to break it."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from jclf.fast import search as module
from jclf.fast.shortlist import TAXICAB, rounded_shortlist
from jclf.fast.votes import sorted_order
from jclf.training.devices import local_mesh

KINDS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "bytes": lambda rng, shape: rng.integers(256, size=shape, dtype=np.uint8),
    "signed whole numbers": lambda rng, shape: rng.integers(-100, 100, size=shape).astype(np.float32),
    "ties": lambda rng, shape: rng.integers(2, size=shape).astype(float),
    "far from the origin": lambda rng, shape: 1.7e9 + rng.integers(-500, 500, size=shape) / 4,
    "tight clusters far apart": lambda rng, shape: rng.normal(size=shape) + 1e7 * rng.integers(2, size=(shape[0], 1)),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape).astype(np.float32),
    "huge": lambda rng, shape: 1e30 * rng.normal(size=shape),
    "tiny": lambda rng, shape: 1e-30 * rng.normal(size=shape),
}


def search(points, queries, k, stretch, power, direct_work=0, rounded=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "DIRECT_WORK", direct_work)
        patch.setattr(module, "ROUNDED_FEATURES", 0 if rounded else np.inf)
        patch.setattr(module, "ROUNDED_POINTS", 0)
        patch.setattr(module, "TRIAL_QUERIES", 20)
        return module.search(module.Index(points, stretch, power), queries, k, local_mesh(), lambda _: None)


def brute_force(points, queries, k, stretch, power):
    gaps = np.abs(queries.astype(float)[:, None] - points.astype(float)[None]) * stretch
    totals = (gaps**power).sum(axis=2)
    order = totals.argsort(axis=1, kind="stable")[:, :k]
    return np.take_along_axis(totals, order, axis=1) ** (1 / power), order


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 999), features=st.sampled_from([2, 40]), power=st.sampled_from([1, 2]), stretched=st.booleans()
)
def test_neighbours_are_those_of_a_float64_brute_force(kind, seed, features, power, stretched):
    rng = np.random.default_rng(seed)
    queries, points = np.split(KINDS[kind](rng, (730, features)), [30])
    stretch = 2.0 ** rng.integers(-2, 3, features) if stretched else np.ones(features)
    distances, indices = search(points, queries, 5, stretch, power)
    expected, order = brute_force(points, queries, 5, stretch, power)
    np.testing.assert_array_equal(indices, order)
    np.testing.assert_allclose(distances, expected, rtol=1e-12)
    by_the_textbook = search(points, queries, 5, stretch, power, direct_work=np.inf)
    np.testing.assert_array_equal(by_the_textbook, (distances, indices))
    np.testing.assert_array_equal(search(points, queries, 5, stretch, power, rounded=True), (distances, indices))


@pytest.mark.parametrize("kind", KINDS)
def test_no_point_left_off_a_rounded_list_is_under_its_floor(kind):
    queries, points = np.split(KINDS[kind](np.random.default_rng(0), (730, 40)), [30])
    listed, floor = rounded_shortlist(points, np.ones(40), local_mesh())(queries, 26)
    distances = cdist(queries.astype(float), points.astype(float))
    fifth = np.sort(distances)[:, 4]
    np.put_along_axis(distances, listed, np.inf, axis=1)
    assert np.all(distances.min(axis=1) >= floor)
    assert np.mean(fifth < floor) > 0.8 or kind == "tight clusters far apart"  # and it is high enough to be of use


@pytest.mark.parametrize("rounded", [False, True])
def test_a_low_default_precision_and_an_absurd_query_change_nothing(rounded):
    queries, points = np.split(np.random.default_rng(0).normal(size=(730, 40)), [30])
    queries[0] *= 1e45
    with jax.default_matmul_precision("bfloat16"):
        found = search(points, queries, 5, np.ones(40), 2, rounded=rounded)
    np.testing.assert_array_equal(found.indices, brute_force(points, queries, 5, np.ones(40), 2)[1])


@given(seed=st.integers(0, 999), rows=st.integers(1, 60), columns=st.integers(1, 70))
def test_rows_are_sorted_column_by_column(seed, rows, columns):
    rng = np.random.default_rng(seed)
    x = (rng.random((rows, columns)) < 0.03) * rng.integers(-2, 3, (rows, columns)).astype(float)
    order, fresh = sorted_order(x)
    assert order.tolist() == sorted(range(rows), key=lambda row: x[row].tolist())
    np.testing.assert_array_equal(x[order][fresh], np.unique(x + 0, axis=0))


@pytest.mark.parametrize("features", [9, 16, 33])
def test_the_scan_of_manhattan_distances_is_the_formula(features):
    queries, points = np.random.default_rng(0).normal(size=(2, 20, features)).astype(np.float32)
    expected = np.abs(queries[:, None] - points[None]).sum(axis=2)
    np.testing.assert_allclose(TAXICAB.of_rows(queries, points), expected, rtol=1e-5)
