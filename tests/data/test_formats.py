"""ARFF, LIBSVM, Stata, Parquet folders, surveys, listed images, wide tables and other encodings."""

import bz2
import lzma

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from PIL import Image

import jclf
from jclf.readers.new_rows import read_queries


@pytest.mark.parametrize(
    ("name", "target", "shape", "blanks"),
    [("vote.arff", None, (435, 16), 392), ("heart_scale", None, (270, 13), 0), ("binary.dta", "admit", (400, 3), 0)],
)
def test_public_files(real_data, name, target, shape, blanks):
    data = jclf.load(real_data(f"formats/{name}"), target)
    assert (data.x.shape, np.isnan(data.x).sum(), len(data.classes)) == (shape, blanks, 2)
    np.testing.assert_array_equal(read_queries(data.schema, real_data(f"formats/{name}")).x, data.x)


def test_arff_is_the_same_table_as_csv(real_data):
    arff, csv = (jclf.load(real_data(name)) for name in ("formats/diabetes.arff", "tables/pima_header.csv"))
    np.testing.assert_allclose(arff.x, csv.x)
    np.testing.assert_array_equal(arff.y, csv.y)


def test_libsvm_rows_that_never_mention_a_feature_have_zeros_there(tmp_path):
    (tmp_path / "train.txt").write_text("+1 1:0.5 3:2\n-1 2:1.5\n")
    (tmp_path / "new").write_text("1 2:7\n")
    data = jclf.load(tmp_path / "train.txt", test=tmp_path / "new")
    assert (data.x.tolist(), data.test.x.tolist(), data.classes.tolist()) == (
        [[0.5, 0, 2], [0, 1.5, 0]],
        [[0, 7, 0]],
        [-1, 1],
    )


def test_a_partitioned_parquet_folder(tmp_path):
    table = pd.DataFrame({"a": [1.5, 2.5, 3.5, 4.5], "y": list("ppqq")})
    table.to_parquet(tmp_path / "parts", partition_cols=["y"])
    (tmp_path / "parts" / "_SUCCESS").touch()
    data = jclf.load(tmp_path / "parts", "y")
    assert (data.x[:, 0].tolist(), data.classes[data.y].tolist()) == (table.a.tolist(), table.y.tolist())


@pytest.mark.parametrize("prefix", ["photos/", "photos\\", ""])
def test_images_listed_in_a_table(tmp_path, prefix):
    (tmp_path / "photos").mkdir()
    for shade in range(12):
        Image.new("L", (4, 3), 20 * shade).save(tmp_path / "photos" / f"{shade}.png")
    table = pd.DataFrame(
        {"file": [f"{prefix}{n}.png" for n in range(12)], "who": np.arange(12) // 2, "y": [None, *"aaaaabbbbbb"]}
    )
    table.to_csv(tmp_path / "labels.csv", index=False)
    data = jclf.load(tmp_path / "labels.csv", groups="who", test=tmp_path / "labels.csv")
    assert (data.schema.image_shape, data.x[:, 0].tolist()) == ((3, 4), list(range(20, 240, 20)))
    assert data.groups.tolist() == data.test.groups.tolist() == table.who[1:].tolist()
    assert jclf.fit(data, jclf.KNN(1)).predict(tmp_path / "labels.csv").tolist() == list("aaaaaabbbbbb")

    table.assign(area=np.linspace(0, 1, 12)).to_csv(tmp_path / "measured.csv", index=False)
    assert "area" in jclf.load(tmp_path / "measured.csv", "y").features
    (tmp_path / "photos" / "7.png").unlink()
    with pytest.raises(jclf.InputError, match=r"line 9, column 'file'.*no image.*7\.png"):
        jclf.load(tmp_path / "labels.csv", groups="who")


@pytest.mark.parametrize(("name", "kind"), [("t.sav", "SPSS"), ("a/IMG.HEIC", "HEIC")])
def test_what_is_not_read_is_refused_by_name(tmp_path, name, kind):
    (tmp_path / "a").mkdir()
    (tmp_path / name).write_bytes(b"\0\1")
    for source in (tmp_path / name, *[tmp_path] * (kind == "HEIC")):
        with pytest.raises(jclf.InputError, match=f"{kind} .* not read"):
            jclf.load(source)


@pytest.mark.parametrize(("encoding", "labels"), [("cp1251", ["да", "нет"]), ("shift_jis", ["あり", "なし"])])
def test_an_encoding_can_be_given(tmp_path, encoding, labels):
    (tmp_path / "t.csv").write_text(f"x,y\n1,{labels[0]}\n2,{labels[1]}\n", encoding)
    assert jclf.load(tmp_path / "t.csv", encoding=encoding).classes.tolist() == labels
    with pytest.raises(jclf.InputError, match="no encoding 'klingon'"):
        jclf.load(tmp_path / "t.csv", encoding="klingon")


HEAD = "@relation t\n@attribute a numeric\n@attribute b {x,y,z}\n@attribute cls {p,q}\n@data\n"
ROWS = "0.5,x,p\n1.5,y,q\n?,z,p\n0,x,q\n"
ARFF = {
    "plain": HEAD + ROWS,
    "uneven spaces": HEAD.replace("y,z", "y, z ") + ROWS,
    "a space after a comma": HEAD + ROWS.replace(",y", ", y").replace(",p", " , p"),
    "a late quote": HEAD + ROWS.replace("z", "'z'"),
    "wrapped": HEAD.replace(" {p,q}", "\n {p,\n q}") + ROWS,
    "sparse": HEAD + "{0 0.5}\n{0 1.5, 1 y, 2 q}\n{0 ?, 1 z}\n{2 q}\n",
    "shouted, with comments and ranges": "% c\n"
    + HEAD.replace("@a", "@A").replace("numeric", "INTEGER [0,9]")
    + ROWS
    + "%\n",
    "Windows": ("\ufeff" + HEAD + ROWS).replace("\n", "\r\n"),
    "weights of one": HEAD + ROWS.replace("q\n", "q, {1}\n"),
}


@pytest.mark.parametrize("way", ARFF)
def test_arff_as_it_is_written(tmp_path, way):
    (tmp_path / "t.arff").write_bytes(ARFF[way].encode())
    data = jclf.load(tmp_path / "t.arff")
    np.testing.assert_array_equal(data.x, [[0.5, 0], [1.5, 1], [np.nan, 2], [0, 0]])
    assert (data.classes[data.y].tolist(), data.weights) == (list("pqpq"), None)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_arff_with_accents_strings_dates_and_weights(tmp_path, encoding):
    head = "@relation t\n@attribute name string\n@attribute 'on day' date \"yyyy-MM-dd\"\n@attribute a real\n"
    rows = "".join(f"'r {n}',2020-01-{n + 1:02},{n}.5,{['sí', 'no'][n % 2]}{', {10}' * (n < 2)}\n" for n in range(12))
    (tmp_path / "t.arff").write_text(f"{head}@attribute cls {{sí,no}}\n@data\n{rows}", encoding)
    data = jclf.load(tmp_path / "t.arff", test=tmp_path / "t.arff")
    assert (data.features, data.classes.tolist(), list(data.timelines)) == (("a",), ["sí", "no"], ["on day"])
    assert data.weights.tolist() == data.test.weights.tolist() == [10, 10, *[1] * 10]


@pytest.mark.parametrize("row", ["7,x,p,q", "7,x", "7,w,p"])
def test_a_wrong_row_of_arff_is_refused_by_its_line(tmp_path, row):
    (tmp_path / "t.arff").write_text(ARFF["wrapped"] + row)
    with pytest.raises(jclf.InputError, match="line 12"):
        jclf.load(tmp_path / "t.arff")


def test_stata_labels_make_categories_only_where_most_values_have_one(tmp_path):
    frame = pd.DataFrame({"age": [30, 89, 41, 52], "region": [1, 2, 3, 4], "sick": [0, 1, 0, 1]})
    labels = {"age": {89: "89 or older"}, "region": {1: "north", 2: "other", 3: "other"}, "sick": {0: "well", 1: "ill"}}
    frame.to_stata(tmp_path / "t.dta", write_index=False, value_labels=labels)
    data = jclf.load(tmp_path / "t.dta")
    assert (data.x.tolist(), data.classes.tolist()) == ([[30, 0], [89, 1], [41, 1], [52, 2]], ["well", "ill"])
    assert data.schema.columns[1].levels == ("north", "other", "4")
    assert "89: 89 or older" in data.notes[0]


@pytest.mark.parametrize(("name", "pack"), [("t.svm", bytes), ("t.bz2", bz2.compress), ("t.svm.xz", lzma.compress)])
@pytest.mark.parametrize("query", ["", "qid:{} "])
def test_libsvm_packed_or_with_queries(tmp_path, name, pack, query):
    lines = (f"{n % 2} {query.format(n // 2)}1:{n}.5 2:3 # doc\n" for n in range(4))
    (tmp_path / name).write_bytes(pack(f"# by hand\n{''.join(lines)}".encode()))
    data = jclf.load(tmp_path / name)
    assert (data.x.tolist(), data.y.tolist()) == ([[n + 0.5, 3] for n in range(4)], [0, 1, 0, 1])
    assert not query or jclf.load(tmp_path / name, groups="qid").groups.tolist() == [0, 0, 1, 1]


SURVEY = "".join(f"{20 + n},{n % 5},{['Yes', 'No'][n % 2]}\n" for n in range(12))
QUALTRICS = 'Your age?,Rate it,Again?\n"{""ImportId"":""Q1""}","{""ImportId"":""Q2""}","{""ImportId"":""Q3""}"\n'


@pytest.mark.parametrize("described", [QUALTRICS, "Your age?,Rate it,Again?\n", "years,stars,\n"])
def test_rows_under_the_header_that_describe_the_columns_are_skipped(tmp_path, described):
    (tmp_path / "t.csv").write_text(f"Q1,Q2,Q3\n{described}{SURVEY}")
    data = jclf.load(tmp_path / "t.csv", test=tmp_path / "t.csv")
    assert (len(data), len(data.test), data.classes.tolist(), data.x[0].tolist()) == (12, 12, ["No", "Yes"], [20, 0])


@pytest.mark.parametrize("first", ["unknown,refused,Yes", "<18,>4,Maybe"])
def test_a_first_row_of_data_with_words_in_it_is_not_skipped(tmp_path, first):
    (tmp_path / "t.csv").write_text(f"Q1,Q2,Q3\n{first}\n{SURVEY}")
    with pytest.raises(jclf.InputError, match="line 2, column 'Q1'"):
        jclf.load(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["'ill'", "'well, or so'"], ["ill", "well, or so"]),
        (["\"'a'\"", "\"'b'\""], ["a", "b"]),
        (["'80s", "'90s"], None),
        (["'t Hooft", "Jones'"], None),
    ],
)
def test_single_quotes_are_quotes_unless_they_are_apostrophes(tmp_path, cells, classes):
    (tmp_path / "t.csv").write_text("a,cls\n" + "".join(f"{n}.5,{cells[n % 2]}\n" for n in range(10)))
    assert jclf.load(tmp_path / "t.csv").classes.tolist() == (classes or cells)


@pytest.mark.parametrize("spelling", ["{:02}{:02}", "{:02}{:02}00"])
def test_zero_padded_times_are_hours_and_other_padded_numbers_are_asked_about(tmp_path, spelling):
    hours, minutes = np.divmod(np.random.default_rng(0).choice(24 * 60, 80, replace=False), 60)
    frame = pd.DataFrame({"at": map(spelling.format, hours, minutes, strict=True), "b": 0.5, "y": hours < 12})
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = jclf.load(tmp_path / "t.csv")
    np.testing.assert_allclose(data.x[:, 0], hours + minutes / 60)
    np.testing.assert_allclose(read_queries(data.schema, pd.read_csv(tmp_path / "t.csv")).x, data.x)
    with pytest.raises(jclf.InputError, match=r"--numeric 'at'.*--drop 'at'"):
        jclf.load(frame.assign(at=[f"{n:04}" for n in 400 * hours + minutes + 35]))


@pytest.fixture
def shades(tmp_path):
    (tmp_path / "train").mkdir()
    for shade in range(12):
        Image.new("L", (4, 3), 20 * shade).save(tmp_path / "train" / f"{shade + 7}.{['png', 'BMP'][shade % 2]}")
    return pd.DataFrame({"id": np.arange(12) + 7, "y": np.repeat(["dark", "light", "mid"], 4)})


def test_images_listed_without_their_endings(tmp_path, shades):
    shades.to_csv(tmp_path / "labels.csv", index=False)
    data = jclf.load(tmp_path / "labels.csv", test=tmp_path / "labels.csv")
    assert data.x[:, 0].tolist() == data.test.x[:, 0].tolist() == list(range(0, 240, 20))
    shades.assign(a=np.linspace(0, 1, 12), b=np.linspace(5, 1, 12)).to_csv(tmp_path / "measured.csv", index=False)
    assert jclf.load(tmp_path / "measured.csv", "y").features == ("a", "b")


@pytest.mark.parametrize("of_images", [True, False])
def test_a_column_for_each_class(tmp_path, shades, of_images):
    first = shades[["id"]] if of_images else pd.DataFrame({"a": np.linspace(0, 1, 12), "flag": np.arange(12) % 2})
    frame = first.join(pd.get_dummies(shades.y, dtype=int))
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = jclf.load(tmp_path / "t.csv", test=tmp_path / "t.csv")
    assert data.classes[data.y].tolist() == data.classes[data.test.y].tolist() == shades.y.tolist()
    assert data.features == (("pixels",) if of_images else ("a", "flag"))
    assert jclf.load(tmp_path / "t.csv", "mid").classes.tolist() == [0, 1]
    frame.assign(dark=np.arange(12) % 3 == 0).to_csv(tmp_path / "t.csv", index=False)
    if of_images:
        with pytest.raises(jclf.InputError, match=r"line 8.*several of the classes.*--target"):
            jclf.load(tmp_path / "t.csv")
    else:  # They are just yes-or-no columns.
        assert jclf.load(tmp_path / "t.csv").schema.target == "mid"


def test_a_wide_table_is_read_whole_in_batches_and_not_column_by_column(tmp_path, monkeypatch):
    x = np.random.default_rng(0).normal(size=(30, 20_000)).round(4)
    pd.DataFrame(x).add_prefix("gene").assign(y=np.arange(30) % 2).to_csv(tmp_path / "t.csv", index=False)
    calls, match = [], pc.match_substring_regex
    monkeypatch.setattr(pc, "match_substring_regex", lambda *given: calls.append(1) or match(*given))
    data = jclf.load(tmp_path / "t.csv", test=tmp_path / "t.csv")
    np.testing.assert_array_equal([data.x, data.test.x], [x, x])
    assert len(calls) < 200


def test_gene_expression(real_data):
    results = jclf.sweep(jclf.load(real_data("more/khan.csv.gz")), jclf.Logistic())
    assert (results.data.x.shape, results.best.error < 0.1) == ((63, 2308), True)
