"""Rows that depend on each other. Labels here are mostly random, so a low error can only come from a leak."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors

import jclf
from experiments.guesses import outcome
from experiments.simulated_tables import FAULTS, matched_pairs, smote
from jclf.training.examples import Examples

MEMORISERS = jclf.grid(jclf.KNN, k=[1, 5])
ON_NOISE = 0.33


@pytest.fixture(params=range(4))
def rng(request):
    return np.random.default_rng(request.param)


def study(data, candidates=MEMORISERS, **options):
    results = jclf.sweep(data, candidates, **options)
    return results.best.error, dict(results.findings)


def subjects(rng, people=80, rows_each=4, scatter=0.3):
    who = np.arange(people).repeat(rows_each)
    x = rng.normal(size=(people, 5))[who] + scatter * rng.normal(size=(len(who), 5))
    return pd.DataFrame(x, columns=list("abcde")).assign(y=rng.permutation(people)[who] % 2), who


def test_oversampled_ratings(rng):
    y = np.repeat([0, 1], [260, 40])
    rows = rng.permutation(np.r_[:300, rng.integers(260, 300, 220)])
    error, findings = study(jclf.Dataset(rng.integers(1, 6, (300, 5))[rows], y[rows]))
    assert error > 0.4
    assert "kept in one fold" in findings["duplicates"]


def test_a_binary_table_pasted_twice(rng):
    x, y = rng.integers(2, size=(200, 9)), rng.integers(2, size=200)
    assert study(jclf.Dataset(np.tile(x, (2, 1)), np.tile(y, 2)))[0] > 0.4


@pytest.mark.parametrize("bits", [2, 6])
def test_the_repeats_of_a_truth_table_are_natural(bits):
    x = np.tile(np.arange(2**bits)[:, None] >> np.arange(bits) & 1, (50, 1))
    assert study(jclf.Dataset(x, x.sum(axis=1) % 2)) == (0, {})


@pytest.mark.parametrize("columns", [2, 5, 40])
def test_a_rounded_copy_shares_its_fold(rng, columns):
    x, y, order = rng.normal(size=(200, columns)), rng.integers(2, size=200), rng.permutation(400)
    error, findings = study(jclf.Dataset(np.r_[x, x.round(3)][order], np.r_[y, y][order]))
    assert error > 0.38
    assert "duplicates" in findings


def test_near_copies_in_a_test_set_are_left_out_of_the_headline(rng):
    x, y = rng.normal(size=(400, 5)), rng.integers(2, size=400)
    results = jclf.sweep(jclf.Dataset(x[:300], y[:300], test=(x[200:].round(3), y[200:])), jclf.KNN(1))
    assert 97 <= results.best.rows <= 100


def test_tight_classes_are_not_near_copies(rng):
    y = rng.permutation(200) % 20
    assert study(jclf.Dataset(rng.normal(size=(20, 4))[y] + rng.normal(0, 0.001, (200, 4)), y)) == (0, {})


def test_a_few_copies_are_a_note_unless_your_splits_cut_them(rng):
    x = rng.normal(size=(300, 3))[np.r_[:300, :12]]
    data = jclf.Dataset(x, x[:, 0] + x[:, 1] > 0)
    results = jclf.sweep(data, jclf.Logistic())
    assert results.findings == []
    assert results.notes[0].startswith("12 of the 312 rows repeat")
    assert "both sides" in study(data, cv=KFold(5))[1]["duplicates"]


@pytest.mark.parametrize("shuffled", [False, True])
def test_random_walks_are_held_out_in_blocks(rng, shuffled):
    table = pd.DataFrame(rng.normal(size=(600, 5)).cumsum(axis=0), columns=list("abcde"))
    table = table.assign(day=pd.date_range("2020-01-01", periods=600), y=rng.permutation(30).repeat(20) % 2)
    table = table.sample(frac=1, random_state=0) if shuffled else table
    error, findings = study(jclf.load(table))
    assert error > 0.28
    assert "'day'" in findings["ordered_rows"]
    assert "--independent-rows" in findings["ordered_rows"]
    error, findings = study(jclf.load(table, independent_rows=True))
    assert (error < 0.15, findings) == (True, {})
    assert "Your splits" in study(jclf.load(table), cv=KFold(5, shuffle=True, random_state=0))[1]["ordered_rows"]


@pytest.mark.parametrize("way", ["as it is", "without dates", "shuffled"])
def test_occupancy(real_data, way):
    table = pd.read_csv(real_data("occupancy/datatraining.txt")).reset_index(drop=True)
    table = {"without dates": table.drop(columns="date"), "shuffled": table.sample(frac=1, random_state=0)}.get(
        way, table
    )
    error, findings = study(jclf.load(table))
    assert 0.025 < error < 0.12  # shuffled folds give 0.006, and the following week 0.067
    assert "ordered_rows" in findings


@pytest.mark.parametrize("rows_each", [2, 4, 15])
@pytest.mark.parametrize("sorted_by_class", [False, True])
def test_subjects_one_after_another_with_no_id(rng, rows_each, sorted_by_class):
    table, _ = subjects(rng, rows_each=rows_each)
    error, findings = study(jclf.load(table.sort_values("y", kind="stable") if sorted_by_class else table))
    assert ON_NOISE < error < 0.7
    assert "ordered_rows" in findings


@pytest.mark.parametrize("by", [["y"], ["a"], ["y", "a"], ["b"]])
@pytest.mark.parametrize("rows", [60, 150, 2000])
def test_a_table_that_is_merely_sorted_keeps_shuffled_folds(rng, by, rows):
    size = rng.normal(size=(rows, 1))
    table = pd.DataFrame(size + rng.normal(size=(rows, 4)) * [0.05, 0.3, 0.5, 1], columns=list("abcd"))
    table["y"] = size[:, 0] + rng.normal(0, 0.3, rows) > 0
    assert len(set(jclf.load(table.sort_values(by)).units.codes)) == rows


def test_every_kind_of_split_keeps_the_blocks_whole(rng):
    data = jclf.load(subjects(rng)[0])
    blocks = data.units.codes
    for cv in (jclf.Folds(5, repeats=2), jclf.Holdout(0.3)):
        assert not any(set(blocks[train]) & set(blocks[held_out]) for train, held_out in cv.pairs(data))
    assert len(list(jclf.Folds(25).pairs(data))) == 25
    train = np.flatnonzero(blocks > 1)
    assert len(set(Examples(data, train).units)) == 8  # what early stopping splits by


@pytest.mark.parametrize("largest_gap", [1, 3, 400])
def test_a_serial_number_is_known_by_its_values(rng, largest_gap):
    serial = 1000 + rng.integers(1, largest_gap + 1, 120).cumsum()
    table = pd.DataFrame({"a": rng.normal(size=120), "Nº muestra": serial, "b": rng.normal(size=120)})
    data = jclf.load(table.assign(y=np.repeat(["p", "q"], 60)))
    assert data.features == ("a", "b")
    assert study(data)[0] > ON_NOISE


def test_subfolders_below_the_classes_are_groups(rng, tmp_path):
    for person, face in enumerate(rng.integers(256, size=(40, 6, 6))):
        folder = tmp_path / "ab"[person % 2] / f"person{person}"
        folder.mkdir(parents=True)
        for shot in range(3):
            pixels = (face + rng.normal(0, 40, face.shape)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{shot}.png")
    data = jclf.load(tmp_path)
    assert data.group_names[data.groups[0]] == "person0"
    assert study(data)[0] > 0.25
    assert study(jclf.load(tmp_path, independent_rows=True))[0] < 0.1


def test_too_few_subfolders_are_not_groups(rng, tmp_path):
    for shot in range(24):
        folder = tmp_path / "ab"[shot % 2] / f"day{shot % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(4, 4), dtype=np.uint8)).save(folder / f"{shot}.png")
    data = jclf.load(tmp_path)
    assert data.groups is None
    assert "too few" in data.notes[-1]


def test_a_named_index_of_patients_counts_as_it_does_in_csv(rng, tmp_path):
    table, who = subjects(rng)
    table = table.set_index(pd.Index([f"P{n}" for n in who], name="patient_id")).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "t.csv")
    table.to_parquet(tmp_path / "t.parquet")
    errors = [study(jclf.load(source))[0] for source in (tmp_path / "t.csv", tmp_path / "t.parquet", table)]
    assert ON_NOISE < errors[0] == errors[1] == errors[2]
    assert study(jclf.load(tmp_path / "t.parquet", groups="patient_id"))[0] == errors[0]


@pytest.mark.parametrize(("columns", "decimals"), [(2, 15), (5, 3), (30, 4)])
def test_rows_made_by_smote_are_left_out(rng, columns, decimals):
    real = rng.normal(size=(220, columns))
    near = NearestNeighbors(n_neighbors=5).fit(real[200:]).kneighbors()[1]
    start = rng.integers(20, size=180)
    ends = real[200 + start], real[200 + near[start, rng.integers(5, size=180)]]
    made = ends[0] + rng.random((180, 1)) * (ends[1] - ends[0])
    results = jclf.sweep(jclf.Dataset(np.r_[real, made].round(decimals), np.arange(400) >= 200), MEMORISERS)
    scored = results.predictions().row
    assert (scored < 220).sum() >= 218
    assert (scored >= 220).sum() <= 5
    assert "may still be too low" in dict(results.findings)["synthetic_rows"]
    assert len(results.refit().params["rows"]) == len(scored)


def test_public_tables_with_shuffled_rows_raise_no_false_alarm(real_data):
    tables = sorted(real_data("suite").glob("*.csv.gz"))
    kinds = [kind for path in tables for kind in study(jclf.load(path), jclf.KNN(5), score_train=False)[1]]
    assert len(tables) == 20
    assert not {"ordered_rows", "synthetic_rows", "target_leak"} & set(kinds)
    assert kinds.count("duplicates") <= 5


@pytest.mark.parametrize(("kind", "draw"), [(kind, draw) for kind, draws in FAULTS.items() for draw in draws])
def test_each_simulated_fault_is_caught_and_its_guess_can_be_turned_off(kind, draw):
    frames = [draw(np.random.default_rng([9, seed])) for seed in range(8)]
    assert sum(outcome(frame)[kind] == "acted" for frame in frames) >= 7
    for frame in frames if kind != "serial" else []:
        assert kind not in [guess.kind for guess in jclf.load(frame, no_guess=[kind]).guesses]
        assert len(set(jclf.load(frame, independent_rows=True).units.codes)) == len(frame)


def test_an_unknown_guess_is_refused(iris):
    with pytest.raises(jclf.InputError, match=r"no guess 'twins'.*near_copies"):
        iris.replace(no_guess="twins")


def test_near_twins_with_opposite_labels_are_no_worse_than_chance(rng):
    best = jclf.sweep(jclf.load(matched_pairs(rng).sample(frac=1, random_state=0)), MEMORISERS).best
    assert best.interval[0] < 0.5 < best.interval[1]


@pytest.mark.parametrize("way", ["files", "frames", "data sets", "index"])
@pytest.mark.parametrize("name", [lambda n: f"P{n:03}", lambda n: n + 500])
def test_a_subject_id_holds_for_the_test_set_as_groups_do(rng, tmp_path, way, name):
    table, who = subjects(rng)
    table.insert(0, "patient_id", [name(n) for n in who])
    held_out = (who >= 60) | ((who >= 50) & (np.arange(320) % 2 == 0))
    train, test = (table[part].sample(frac=1, random_state=0) for part in (~held_out, held_out))
    train.to_csv(tmp_path / "train.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    data = {
        "files": lambda: jclf.load(tmp_path / "train.csv", test=tmp_path / "test.csv"),
        "frames": lambda: jclf.Dataset(train, "y", test=(test, "y")),
        "data sets": lambda: jclf.load(train, test=jclf.load(test)),
        "index": lambda: jclf.load(train.set_index("patient_id"), test=test.set_index("patient_id")),
    }[way]()
    guessed, named = (jclf.sweep(d, MEMORISERS) for d in (data, jclf.load(train, groups="patient_id", test=test)))
    assert dict(guessed.findings)["test_overlap"].startswith("20 of the 100 test rows")
    assert (guessed.best.rows, guessed.best.error) == (80, pytest.approx(named.best.error))


def test_made_up_rows_are_left_out_of_a_test_set_too(rng):
    frame = smote(rng)
    train, test = frame.iloc[len(frame) // 4 :], frame.iloc[: len(frame) // 4]
    results = jclf.sweep(jclf.load(train, test=test), MEMORISERS)
    real = np.count_nonzero(test.index >= 0)
    assert real - 2 <= results.best.rows <= real + (len(test) - real) / 5
    assert "test_made_up" in dict(results.findings)


def test_a_test_set_from_between_the_rows_of_a_series_is_named_and_a_later_one_is_not(real_data):
    week, next_week = (real_data(f"occupancy/{name}.txt") for name in ("datatraining", "datatest2"))
    table = pd.read_csv(week)
    between = table.sample(frac=0.25, random_state=0)
    assert "test_in_sequence" in study(jclf.load(table.drop(between.index), test=between))[1]
    assert "test_in_sequence" not in study(jclf.load(week, test=next_week))[1]
