"""Columns that need more than a number or a few categories: free text, very many categories, and wide tables."""

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import jclf
from jclf import report
from jclf.data.tables.words import WORD
from jclf.readers.new_rows import read_queries
from jclf.report.tables import kept_by_lasso
from jclf.selection.defaults import default_candidates


@pytest.fixture(scope="module")
def sms(real_data):
    return pd.read_csv(real_data("more/sms.csv.gz"))


def test_each_split_has_the_words_of_its_own_training_rows_as_in_a_pipeline(sms):
    results = jclf.sweep(jclf.load(sms, "type", keep=["text"]), jclf.Logistic(tolerance=1e-8))
    train, held_out, _ = results.splits[0]
    words = CountVectorizer(binary=True, min_df=2, strip_accents="unicode", token_pattern=WORD)
    theirs = make_pipeline(words, LogisticRegression(tol=1e-9)).fit(sms.text[train], sms.type[train])
    ours = results.predictions().set_index("row").p_spam[held_out]
    np.testing.assert_allclose(ours, theirs.predict_proba(sms.text[held_out])[:, 1], atol=3e-3)
    assert results.best.error < 0.04


def test_new_text_is_read_alike_from_every_source_and_stays_one_column(sms, tmp_path):
    frame = sms.assign(noise=np.random.default_rng(0).normal(size=len(sms)))
    data, new = jclf.load(frame[:400], "type", keep=["text"]), frame[400:500].copy()
    new.loc[401, "text"] = None
    results = jclf.sweep(data, jclf.Logistic())
    results.refit().save(tmp_path / "model.npz")
    model = jclf.load_model(tmp_path)
    new.to_csv(tmp_path / "new.csv", index=False)
    for source in (tmp_path / "new.csv", jclf.load(new, "type", keep=["text"])):
        np.testing.assert_allclose(model.predict_proba(source), model.predict_proba(new), atol=1e-9)
    assert np.mean(model.predict(new) != new.type) < 0.1
    assert data.features == ("text", "noise") == tuple(results.importance().index)
    assert "text has 'free'" in model.coefficients().index


def test_text_stays_text_in_the_report_and_needs_no_spaces():
    rng, y = np.random.default_rng(0), np.arange(80) % 2
    filler = ["".join(rng.choice(list("天地人山川日月"), 8)) for _ in y]
    texts = [f"<b>{own}{'好坏'[label]}" for own, label in zip(filler, y ^ (np.arange(80) < 4), strict=True)]
    results = jclf.sweep(jclf.Dataset(pd.DataFrame({"review": texts}), y, keep=["review"]), jclf.Logistic())
    assert results.best.error < 0.1
    assert "&lt;b&gt;" + filler[0] in report.to_html(results)


def test_kept_codes_and_repeated_phrases_are_still_categories():
    frame = pd.DataFrame({"ticket": [f"A{n % 45}" for n in range(60)], "job": ["night nurse", "bus driver"] * 30})
    data = jclf.Dataset(frame, np.arange(60) % 2, keep=["ticket", "job"])
    assert [len(column.levels) for column in data.schema.columns] == [45, 2]


def towns(rows, seed):
    """A few large towns, and a long tail of villages. The class goes with being a village, or an odd town."""
    rng = np.random.default_rng(seed)
    town = np.where(rng.random(rows) < 0.5, rng.integers(20, size=rows), rng.integers(20, 10**6, size=rows))
    return pd.DataFrame({"town": [f"t{n}" for n in town], "y": (town >= 20) | (town % 2 == 1)})


def test_rare_and_new_categories_share_one_indicator():
    data, new = jclf.load(towns(3_000, 0)), towns(300, 1)
    assert len(data.schema.columns[0].levels) > 1_400
    model = jclf.fit(data, jclf.Logistic())
    assert len(model.coefficients()) < 30
    with pytest.warns(RuntimeWarning, match="categories that the training data lacks"):
        rows = model.encoded(new)
    is_village = new.town.str[1:].astype(int) >= 20
    np.testing.assert_array_equal(rows[:, model.encoding.names.index("town=(rare)")], is_village)
    np.testing.assert_allclose(model.apply(data.x[:50]), model.predict_proba(data.subset(slice(50))), atol=1e-5)


def test_ids_with_a_long_tail_are_still_left_out():
    frame = towns(3_000, 0).assign(age=np.arange(3_000) % 50, code=[f"c{n // 2}" for n in range(3_000)])
    assert jclf.load(frame.rename(columns={"town": "patient"}), "y").features == ("age",)


def test_the_lasso_joins_for_wide_tables_and_the_report_lists_its_columns(iris):
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 200))).add_prefix("<gene>")
    data = jclf.Dataset(x, x["<gene>7"] - x["<gene>90"] > 0)
    lassos = [[c for c in default_candidates(d, 40) if getattr(c, "l1", 0)] for d in (data, iris)]
    assert not lassos[1]
    results = jclf.sweep(data, [jclf.Logistic(), *lassos[0]])
    label, kept = kept_by_lasso(results)
    assert set(kept.index[:2]) == {"<gene>7", "<gene>90"}
    assert len(kept) == np.count_nonzero(results.refit(label).coefficients().iloc[:-1]) < 40
    assert "<td>&lt;gene&gt;90</td>" in report.to_html(results)


def test_a_list_of_texts_is_a_row_each_and_bare_lines_are_not_cut_at_commas(sms, tmp_path):
    model = jclf.fit(jclf.load(sms[:400], "type", keep=["text"]), jclf.Logistic())
    texts = ["WINNER! Claim your free £1000 prize, call now or txt STOP", "ok, see you at home"]
    assert model.predict(texts).tolist() == ["spam", "ham"]
    (tmp_path / "lines.csv").write_text("\n".join(texts), "utf-8")
    with pytest.raises(jclf.InputError, match="has no header"):
        read_queries(model.schema, tmp_path / "lines.csv", header=False)


def test_a_test_set_keeps_its_texts_for_the_report(sms):
    results = jclf.sweep(jclf.load(sms[:300], "type", keep=["text"], test=sms[300:500]), jclf.Logistic())
    wrong = results.predictions().query("true != predicted").nlargest(1, "p_predicted")
    assert " ".join(escape(sms.text[wrong.name.item()]).split()[:4]) in report.to_html(results)


def test_texts_that_differ_in_a_rare_word_are_no_copies_and_a_telling_word_is_a_leak():
    y = np.arange(240) % 2
    texts = [f"my parcel was {('late', 'fine')[label]} ref{number}" for number, label in enumerate(y)]
    results = jclf.sweep(jclf.Dataset(pd.DataFrame({"note": texts}), y, keep=["note"]), jclf.Logistic())
    assert {finding.kind for finding in results.findings} == {"target_leak"}
