"""Honest data that looks like a fault. No guess may spoil it."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jclf
from experiments import simulated_tables as simulated
from experiments.simulated_tables import table

QUICK = [jclf.Logistic(), jclf.KNN(5)]
pytestmark = pytest.mark.filterwarnings("ignore:.*far outside")


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def acted_on(frame):
    return [guess.kind for guess in jclf.load(frame).guesses if guess.matters]


@pytest.mark.parametrize("scale", ["auto", "robust"])
@pytest.mark.parametrize("readings", [[4800, 9100], [9000] * 3, [700, 5000, 5000, 5000, 80000]])
def test_extreme_readings_keep_their_direction(rng, readings, scale):
    ill = rng.random(400) < 0.4
    frame = pd.DataFrame({"troponin": np.where(ill, 40, 12) + rng.normal(0, 5, 400), "age": rng.normal(60, 9, 400)})
    frame.loc[np.flatnonzero(ill)[: len(readings)], "troponin"] = readings
    model = jclf.fit(jclf.Dataset(frame, ill), jclf.Logistic(scale=scale))
    assert model.predict({"troponin": [500, 700, *readings, 1e9], "age": [60] * (3 + len(readings))}).all()


@settings(max_examples=40)
@given(st.integers(0, 2**31), st.lists(st.floats(-1e12, 1e12), max_size=8, unique=True), st.integers(0, 5))
def test_a_more_extreme_value_never_turns_a_logistic_model_round(seed, wild, blanks):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(size=80), wild, [np.nan] * blanks]
    y = np.r_[x[:80] + rng.normal(size=80) > 0, rng.random(len(x) - 80) < 0.5]
    model = jclf.fit(jclf.Dataset(pd.DataFrame({"x": x}), y), jclf.Logistic())
    rising = np.sort(np.r_[x[:80], wild, np.outer([-1, 1], np.logspace(-1, 15, 60)).ravel()])
    steps = np.diff(model.predict_proba({"x": rising})[:, 1])
    assert (steps >= -1e-12).all() or (steps <= 1e-12).all()


@pytest.mark.parametrize("round_amounts", [False, True])
def test_huge_amounts_are_the_fraud_although_some_amounts_are_blank(rng, round_amounts):
    fraud = rng.random(1000) < 0.04
    huge = rng.choice([50_000, 100_000], 1000) if round_amounts else rng.uniform(5e4, 9e5, 1000)
    amount = np.where(rng.random(1000) < 0.08, np.nan, np.where(fraud, huge, rng.lognormal(4, 0.7, 1000)))
    frame = pd.DataFrame({"amount": amount, "hour": rng.integers(24, size=1000), "y": fraud})
    assert jclf.sweep(jclf.load(frame), QUICK).best.error <= np.mean(fraud & np.isnan(amount)) + 0.002


def usage(rng, rows):
    idle = rng.random(rows) < 0.3
    return table(rng.gamma(3, 4, (rows, 4)).round(1) * ~idle[:, None], idle ^ (rng.random(rows) < 0.05))


def test_a_common_value_is_no_copy(rng):
    train, new = usage(rng, 1000), usage(rng, 3000)
    results, tested = (jclf.sweep(jclf.load(train, test=test), jclf.KNN(15)) for test in (None, new))
    assert (results.findings, tested.findings, tested.best.rows) == ([], [], 3000)
    assert results.best.error == pytest.approx(0.05, abs=0.025)


def test_copies_beside_a_common_value_are_still_found(rng):
    frame = usage(rng, 300).assign(y=rng.integers(2, size=300))
    active = np.flatnonzero(frame.v0 > 0)
    units = jclf.load(frame.iloc[np.r_[:300, active[:10].repeat(15)]]).units
    assert sorted(np.bincount(units.codes))[-11:] == [1, *[16] * 10]


@pytest.mark.parametrize("family", [draw for draws in simulated.HONEST.values() for draw in draws])
def test_no_guess_acts_on_the_simulated_families(family):
    assert [acted_on(family(np.random.default_rng([5, seed]))) for seed in range(12)] == [[]] * 12


def test_real_rows_on_lines_are_kept_whatever_the_sizes_of_the_classes(real_data):
    blocks = pd.read_csv(real_data("more/page-blocks.csv.gz"))
    for frame in (blocks, blocks.groupby("class").head(88)):
        assert len(jclf.load(frame).units.rows) == len(frame)


@pytest.mark.parametrize("name", ["satimage", "blood-transfusion"])
def test_a_public_table_sorted_by_two_columns_is_as_when_shuffled(real_data, rng, name):
    frame = pd.read_csv(real_data(f"suite/{name}.csv.gz"))
    for by in (frame.columns[:2], rng.choice(frame.columns[:-1], 2, replace=False)):
        assert jclf.load(frame.sort_values(list(by))).units.order is None


@settings(max_examples=60)
@given(
    st.integers(0, 2**31),
    st.sampled_from([draw for draws in simulated.HONEST.values() for draw in draws] + [simulated.smote]),
    st.lists(st.integers(0, 99), min_size=1, max_size=3),
    st.booleans(),
)
def test_sorting_independent_rows_leaves_the_guesses_as_they_were(seed, family, columns, ascending):
    rng = np.random.default_rng(seed)
    frame = family(rng).sample(frac=1, random_state=rng)
    by = list(dict.fromkeys(frame.columns[column % frame.shape[1]] for column in columns))

    def guessed(data):
        return [(g.kind, g.matters) for g in data.guesses], data.features, sorted(data.row_names[data.units.rows])

    assert guessed(jclf.load(frame.sort_values(by, ascending=ascending))) == guessed(jclf.load(frame))


def test_a_spiral_gets_both_errors_each_with_its_question(rng):
    radius, y = np.tile(np.linspace(0, 1, 100), 3), np.arange(3).repeat(100)
    angle = 4 * (y + radius) + rng.normal(0, 0.2, 300)
    data = jclf.Dataset(np.c_[radius * np.sin(angle), radius * np.cos(angle)], y)
    results = jclf.sweep(data, jclf.KNN(3))
    best, shuffled = results.best, jclf.sweep(data.replace(independent_rows=True), jclf.KNN(3)).best
    assert best.shuffled == shuffled.score
    assert shuffled.error < 0.04 < best.error
    assert f"{best.error:.3f} is for another stretch" in repr(best)
    assert f"from among these ones, the error is {shuffled.error:.3f}" in jclf.report.to_html(results)


def test_a_drift_that_cannot_change_the_answer_is_a_note(rng):
    y = rng.integers(2, size=600)
    results = jclf.sweep(
        jclf.load(table(rng.normal(size=(600, 1)).cumsum(axis=0) + np.outer(y, [0, 900, 900]), y)), QUICK
    )
    assert (results.data.units.order, results.best.shuffled) == (None, None)
    assert "sequence" in [note.kind for note in results.notes]


def income_sorted(rng):
    income = np.sort(rng.choice(130_000, 120, replace=False))[::-1] + 20_000
    return pd.DataFrame({"x": income, "age": rng.integers(20, 70, 120), "y": income > 80_000})


def a_run_for_each_degree(rng):
    degrees = rng.permutation(100) + 20
    return pd.DataFrame({"x": degrees, "ph": rng.normal(7, 0.4, 100), "y": degrees + rng.normal(0, 5, 100) > 70})


@pytest.mark.parametrize(
    "draw", [income_sorted, a_run_for_each_degree, lambda r: a_run_for_each_degree(r).sort_values("x")]
)
def test_a_column_that_may_be_a_serial_number_and_matters_is_asked_about(rng, draw):
    frame = draw(rng)
    with pytest.raises(jclf.InputError, match=r"--keep 'x'.*--drop 'x'"):
        jclf.load(frame)
    assert jclf.sweep(jclf.load(frame, keep=["x"]), QUICK).best.error < 0.12
    assert jclf.Dataset(frame, "y", keep=["x"]).features[0] == "x"
    assert "x" not in jclf.load(frame, drop=["x"]).features


def test_plain_or_harmless_serial_numbers_need_no_question(rng):
    frame = a_run_for_each_degree(rng)
    harmless = jclf.load(frame.assign(y=rng.integers(2, size=100)))
    by_class = frame.sort_values("x")
    for data in (harmless, jclf.load(frame.rename(columns={"x": "id"})), jclf.load(by_class.assign(x=range(1, 101)))):
        assert (data.features, data.guesses[0].kind, "--keep" in data.guesses[0].flag) == (("ph",), "serial", True)


def test_no_gene_among_thousands_of_counts_is_taken_for_a_serial_number(rng):
    assert len(jclf.load(table(rng.integers(500, size=(60, 3000)), np.arange(60) % 2)).features) == 3000


def test_a_customers_date_is_no_subject_and_neither_is_their_age(rng):
    frame = table(rng.normal(size=(400, 2)), rng.integers(2, size=400))
    since = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(60, size=400), "D")
    data = jclf.load(frame.assign(customer_since=since, customer_age=rng.integers(20, 70, 400)), "y")
    assert (data.guesses, len(set(data.units.codes))) == ((), 400)
    assert "possible_groups" not in dict(jclf.sweep(data, QUICK).findings)


def test_an_id_whose_rows_do_not_give_each_other_away_is_a_note(rng):
    frame = table(rng.normal(size=(600, 3)), rng.integers(2, size=600)).assign(shop_id=rng.integers(100, size=600))
    results = jclf.sweep(jclf.load(frame, "y"), QUICK)
    assert (results.data.units.subjects, [note.kind for note in results.notes]) == (None, ["subjects"])


def test_chance_names_what_could_be_hiding_signal(real_data):
    access = dict(jclf.sweep(jclf.load(real_data("more/access.csv.gz"), "ACTION"), QUICK).findings)["chance"]
    assert all(word in access for word in ("'MGR_ID'", "--keep", "'ROLE_TITLE'", "--categorical"))
    sms = jclf.sweep(jclf.load(real_data("more/sms.csv.gz"), "type", categorical=["text"]), jclf.Logistic(l2=0.1))
    assert "Read 'text' as categories" in dict(sms.findings)["chance"]


def test_a_data_set_is_frozen_and_its_notes_have_kinds(rng):
    x = rng.normal(size=(50, 2))
    data = jclf.load(table(x, x[:, 0] > 0))
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.y = data.y[::-1]
    with pytest.raises(ValueError, match="read-only"):
        jclf.Dataset(x, data.y).x[0] = 0
    assert x.flags.writeable
    assert [note.kind for note in pickle.loads(pickle.dumps(data)).notes] == ["target"]


def test_a_rounded_measurement_that_fills_its_grid_is_no_clock(rng):
    size = rng.normal(size=2000)
    wave = np.sin(3 * size) + rng.normal(0, 0.01, 2000)
    frame = table(np.c_[size, wave, np.cos(5 * size)].round(2), size + rng.normal(size=2000) > 0)
    assert jclf.load(frame.sort_values("v0")).guesses == ()


@pytest.mark.parametrize("traffic", ["steady", "growing", "peaked", "peaked, in whole numbers"])
def test_a_series_whose_clock_has_uneven_rows_at_each_tick_is_still_found(rng, traffic):
    ticks = {
        "steady": rng.uniform(0, 4, 2000).round(2),
        "growing": rng.triangular(0, 4, 4, 2000).round(2),
        "peaked": rng.normal(12, 0.7, 2000).round(2),
        "peaked, in whole numbers": rng.normal(500, 70, 2000).round(),
    }[traffic]
    walks = rng.normal(size=(2000, 4)).cumsum(axis=0)
    frame = table(np.c_[np.sort(ticks), walks], np.arange(2000) // 50 % 2)
    assert "sequence" in [guess.kind for guess in jclf.load(frame).guesses]
