"""The commands, run in this process."""

import csv
import io
import json
import shlex
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import jclf
from jclf.cli import app as cli

AWKWARD = ["<script>alert(1)</script>", "=1+1", "$x^$", "a_b%"]
QUICK = "--model logistic,knn --k 1..3"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "start_jax", lambda _: None)  # process-wide settings are for test_processes
    return lambda line: CliRunner().invoke(cli.app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(120) % 4
    columns = {
        "<b>size": y + rng.normal(0, 0.4, 120),
        "=cmd()": rng.choice(["<i>", "b"], 120),
        "label": np.array(AWKWARD)[y],
    }
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    return pd.DataFrame(columns)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_sweep_writes_its_three_files_and_keeps_users_text_as_text(run, table, tmp_path):
    done = run(
        "sweep t.csv --hidden 2,3x2 --activation arctan --epochs 30 --seeds 2 --folds 3 --k 1,5 --out out --json"
    )
    answer = json.loads(done.stdout)
    assert (answer["rows"], answer["classes"], answer["features"]) == (120, sorted(AWKWARD), ["<b>size", "=cmd()"])
    assert answer["best"]["interval"][0] < answer["best"]["error"] < answer["best"]["interval"][1] < answer["baseline"]
    assert "The target is the last column" in done.stderr
    assert (
        "--epochs reached the 2 MLP networks, and not the other models (AnnealedMLP, Blend, Committee," in done.stderr
    )
    assert len(pd.read_csv(tmp_path / "out/runs.csv")) == (5 + 4 + 2 + 12 + 1) * 2 * 3
    assert repr(jclf.load_model(tmp_path / "out").candidate) == answer["best"]["model"]

    page = Page(tmp_path / "out/report.html")
    assert not page.tags & {"script", "i", "link"}
    assert all(text in page.text for text in [*AWKWARD, "<b>size", answer["best"]["model"], "(3, 2)", "Reproduce"])
    assert len(page.links) == 11
    assert all(link.startswith("data:") for link in page.links)


def test_predict_matches_columns_by_name_and_scores_itself(run, table, tmp_path):
    assert "(guess the commonest class)" in run(f"sweep t.csv {QUICK} --out out").stdout
    table.loc[0, "<b>size"], table.loc[1, "=cmd()"], table.loc[2, "label"] = np.nan, "never seen", None
    table[table.columns[::-1]].assign(extra=1).to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    done = run("predict out new.csv")
    header, *rows = csv.reader(io.StringIO(done.stdout))
    expected = jclf.load_model(tmp_path / "out").predict(table)
    assert header == ["prediction", *(f"p_{label}" for label in sorted(AWKWARD)), "doubts"]
    assert [row[-1] for row in rows[:3]] == ["blank: <b>size", "unseen: =cmd()", ""]
    assert [row[0] for row in rows] == ["'=1+1" if label == "=1+1" else label for label in expected]
    np.testing.assert_allclose(np.array([row[1:-1] for row in rows], float).sum(axis=1), 1)
    assert f"{np.delete(expected != table.label, 2).sum()} wrong of 119 labelled rows" in done.stderr


def test_a_test_file_class_weights_and_a_metric(run, table, tmp_path):
    table[:80].to_csv(tmp_path / "train.csv", index=False)
    table[80:].to_csv(tmp_path / "test.csv", index=False)
    done = run(f"sweep train.csv --test test.csv {QUICK} --metric balanced_error --class-weight 'A_B%=2' --json")
    best = json.loads(done.stdout)["best"]
    assert (best["on_test"], best["metric"]) == (True, "balanced_error")
    assert "a_b%: 2" in best["model"]
    (folder,) = (tmp_path / "jclf-results").iterdir()
    assert f"Error {best['error']:.3f}" in run(f"predict {folder} test.csv").stderr


def test_a_folder_of_images_gets_pictures_of_its_mistakes(run, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(30):
        (tmp_path / f"photos/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(
            tmp_path / f"photos/{index % 2}/{index}.png"
        )
    assert "[chance]" in run(f"sweep photos {QUICK} --out out").stdout
    assert any(link.startswith("data:image/png") for link in Page(tmp_path / "out/report.html").links)
    assert len(pd.read_csv(io.StringIO(run("predict out photos").stdout))[["image", "prediction"]]) == 30


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep missing.csv", "missing.csv"),
        ("sweep empty.csv", "empty"),
        ("sweep t.csv --target lable", "'label'"),
        ("sweep t.csv --target <b>size", "continuous"),
        ("sweep t.csv --k 500", "k = 500 is more than the 96"),
        ("sweep t.csv --k 9..1", "rising range"),
        ("sweep t.csv --k 1..1000000000", "1,000,000,000 values"),
        ("sweep t.csv --k 1..90000", "limit"),
        ("sweep t.csv --hidden 0", "at least 1"),
        ("sweep t.csv --model forest", "Unknown model 'forest'"),
        ("sweep t.csv --activation step", "Unknown activation"),
        ("sweep t.csv --model annealed --epochs 30", "--epochs would have no effect"),
        ("sweep t.csv --model knn --no-packing", "--no-packing would have no effect"),
        ("sweep t.csv --solver lbfgs --learning-rate 0.1", "searches for its own step"),
        ("sweep t.csv --folds 500", "500 folds"),
        ("sweep t.csv --seeds 0", "seeds must be"),
        ("sweep t.csv --metric f1", "Unknown metric"),
        ("sweep t.csv --class-weight z=2", "LABEL=WEIGHT"),
        ("sweep t.csv --out t.csv", "is a file"),
        ("sweep t.csv --out mine", "not written by jclf"),
        ("predict mine t.csv", "no saved model"),
        ("predict t.csv t.csv", "t.csv"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_leaves_nothing_behind(run, table, tmp_path, line, message):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/runs.csv").write_text("mine")
    before = set(tmp_path.rglob("*"))
    done = run(line)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr.split("Error: ")[1]
    assert (tmp_path / "mine/runs.csv").read_text() == "mine"
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "names",
    [("penguins.csv --target species", "eu_pinguinos.csv --target SPECIES"), ("pima_header.csv", "pima_noheader.csv")],
)
def test_a_table_saved_two_ways_gives_one_result(run, real_data, names):
    a, b = (json.loads(run(f"sweep {real_data('tables')}/{name} --hidden 3 --seeds 1 --json").stdout) for name in names)
    assert (a["best"], a["ranking"]) == (b["best"], b["ranking"])


def test_a_second_sweep_says_where_the_first_ones_outputs_went(run, table, tmp_path):
    run(f"sweep t.csv {QUICK} --out out")
    first = (tmp_path / "out" / "model.npz").read_bytes()
    assert "Replaced" not in run(f"sweep t.csv {QUICK} --out out").stderr
    assert "out/jclf-store/replaced/1" in run("sweep t.csv --model knn --k 50 --out out").stderr
    assert (tmp_path / "out/jclf-store/replaced/1/model.npz").read_bytes() == first
    assert jclf.load_model(tmp_path / "out").candidate == jclf.KNN(50)


def test_a_log_gets_plain_lines_and_no_bars(run, table, monkeypatch):
    monkeypatch.setattr("jclf.training.progress.SECONDS_BETWEEN_LINES", 0)
    log = run(f"sweep t.csv {QUICK}").stderr_bytes
    assert b"Training: 100% done.\n" in log
    assert b"\r" not in log


def test_the_flag_for_independent_rows_restores_shuffled_folds(run):
    walks = np.random.default_rng(0).normal(size=(300, 3)).cumsum(axis=0)
    pd.DataFrame(walks, columns=list("abc")).assign(y=np.arange(300) // 15 % 2).to_csv("w.csv", index=False)
    assert "[ordered_rows]" in run(f"sweep w.csv {QUICK}").stdout
    assert "[ordered_rows]" not in run(f"sweep w.csv {QUICK} --independent-rows").stdout


def test_one_command_gives_a_threshold_curves_and_predictions_that_can_be_joined(run, tmp_path):
    rng = np.random.default_rng(0)
    size, ids = rng.normal(size=200), [f"{n:04}" for n in range(200)]
    label = np.where(size + rng.logistic(size=200) > 0, AWKWARD[0], AWKWARD[2])
    table = pd.DataFrame({"case id": ids, "<b>size": size, "$k$": rng.choice(["<i>", "=b"], 200), "<u>y": label})
    table.to_csv("t.csv", index=False)
    done = run(f"sweep t.csv {QUICK} --positive '{AWKWARD[2]}' --recall 0.9 --figures svg --out out --json")
    answer, page = json.loads(done.stdout), Page(tmp_path / "out/report.html")
    assert (answer["best"]["metric"], answer["threshold"]["positive"]) == ("roc_auc", AWKWARD[2])
    assert not page.tags & {"script", "i", "u"}
    expected = ["Odds ratios", "log-odds of '$x^$' against", "5-fold cross-validation", "classes of <u>y", "$k$==b"]
    assert [text for text in expected if text not in page.text] == []
    assert all(text in (tmp_path / "out/figure-importance.svg").read_text() for text in ("&lt;b&gt;size", "$k$"))

    for text in ((tmp_path / "out/predictions.csv").read_text(), run("predict out t.csv").stdout):
        rows = pd.read_csv(io.StringIO(text), dtype={"case id": str})
        assert rows["case id"].tolist() == ids
        flagged = rows.filter(regex="^predict").iloc[:, 0] == AWKWARD[2]
        assert flagged.tolist() == (rows[f"p_{AWKWARD[2]}"] >= answer["threshold"]["threshold"]).tolist()
    run(f"sweep t.csv {QUICK} --out out")
    assert not list((tmp_path / "out").glob("figure-*"))
