import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jclf.errors import InputError
from jclf.readers.load import load
from jclf.readers.new_rows import read_queries

CLEAN = """\
año,peso,región,clase
2001,1.5,Ñuble,sí
2003,1200.25,León,no
2002,,Ñuble,no
2001,-3,León,sí
2004,4.75,León,no
"""
X = [[2001, 1.5, 1], [2003, 1200.25, 0], [2002, np.nan, 1], [2001, -3, 0], [2004, 4.75, 0]]
Y = ["sí", "no", "no", "sí", "no"]
HEADER, BODY = CLEAN.split("\n", 1)
SPANISH = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "Spanish Excel": SPANISH.replace("\n", "\r\n").encode("cp1252"),
    "thousands points": SPANISH.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "thousands spaces": SPANISH.replace("1200", "1\u00a0200"),
    "money": CLEAN.replace("1.5", "$1.50").replace("-3", "(3)").replace("4.75", "4.75 €"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "aligned": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "aligned with decimal commas": SPANISH.replace(";;", ";NA;").replace(";", " "),
    "padded": CLEAN.replace(",,", ",?,").replace(",", " | "),
    "declared separator": "sep=;\n" + SPANISH,
    "title": "Muestras de 2024, zona sur\nAutor:;equipo\n\n" + SPANISH,
    "padded title": "Muestras;;;\n;;;\n" + SPANISH,
    "comments": "# exported, with care, in May\n# units: kg\n" + CLEAN,
    "empty rows and columns": "".join(f",{line},,\n,,,,,,\n" for line in CLEAN.splitlines()),
    "footer": CLEAN + "Total,1203.5,,\n\nFuente: censo\n",
    "joined files": CLEAN.replace("2002", f"{HEADER}\n2002"),
    "careless case": CLEAN.replace("4.75,León,no", "4.75, león ,NO"),
    "pandas index": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "R row names": HEADER + "\n" + "".join(f'"{i}",{line}\n' for i, line in enumerate(BODY.splitlines(), 1)),
    "no header": BODY,
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def assert_is_the_clean_table(data):
    np.testing.assert_array_equal(data.x, X)
    assert data.classes[data.y].tolist() == Y
    assert data.schema.columns[2].levels == ("León", "Ñuble")


@pytest.mark.parametrize("way", SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(save, way):
    data = load(save(SAVED_AS[way]))
    assert_is_the_clean_table(data)
    assert any("last column" in note for note in data.notes)


def test_workbooks_and_parquet(save, tmp_path):
    frame = pd.read_csv(save(CLEAN))
    frame.to_parquet(tmp_path / "t.parquet")
    assert_is_the_clean_table(load(tmp_path / "t.parquet", "CLASE"))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        frame[::-1].to_excel(writer, sheet_name="old", index=False)
        frame.to_excel(writer, sheet_name="new", index=False, startrow=2, startcol=1)
    with pytest.raises(InputError, match=r"'old', 'new'.*--sheet"):
        load(tmp_path / "t.xlsx")
    data = load(tmp_path / "t.xlsx", sheet="New")
    assert_is_the_clean_table(data)
    assert data.row_names.tolist() == [4, 5, 6, 7, 8]


def test_merged_labels_and_numbers_typed_as_text(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1.234, "a"), ("2,5", None), (3, "b")]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "t.xlsx")
    data = load(tmp_path / "t.xlsx")
    assert (data.x[:, 0].tolist(), data.y.tolist()) == ([1.234, 2.5, 3], [0, 0, 1])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {"target": "clase"}, "no rows"),
        (CLEAN, {"target": "calse"}, "Did you mean 'clase'"),
        (CLEAN, {"drop": ["pesos"]}, "Did you mean 'peso'"),
        (CLEAN, {"target": "peso"}, "continuous.*Likely targets: 'región', 'clase'"),
        (CLEAN.replace("sí", "no"), {}, "one class"),
        (CLEAN.replace("4.75", "heavy"), {}, "line 6, column 'peso': 'heavy'.*--numeric"),
        (CLEAN.replace("4.75", "5%"), {}, "line 6, column 'peso': '5%'"),
        (CLEAN.replace("4.75", "inf"), {}, "line 6, column 'peso'.*infinite"),
        (CLEAN.replace("4.75", "4,75"), {}, "line 6 has 5 cells, but the table has 4"),
        ("x,y\n1,5,a\n1,7,b\n", {}, "line 2 has 3 cells"),
        (CLEAN.replace("-3,", ""), {}, "line 5 has 3 cells"),
        (CLEAN.replace("León,sí", 'León,"sí'), {}, "line 5.*never closed"),
        (CLEAN, {"groups": "peso"}, "line 4, column 'peso'.*blank"),
        ("x;y\n1.234;a\n2.500;b\n", {}, "line 2, column 'x': '1.234'.*--decimal"),
        ("x;y\n11,17;a\n3.512;b\n", {}, "line 3, column 'x': '3.512'.*--decimal"),
        (CLEAN.replace("León", '"'), {}, "lines 3 to 5 look like rows"),
        (CLEAN.replace("25,León", '25,"León').replace(",,Ñuble", ',,Ñuble 5"'), {}, "lines 3 to 4 look like rows"),
        ("x,y\n" + "".join(f"{50 + i} kg,{i % 2}\n" for i in range(30)) * 9, {}, "'50 kg' is not a number.*unit"),
        ("x;y\n" + "".join(f"{'<' * (i % 2)}{i},4;{i % 2}\n" for i in range(30)), {}, "'<1,4' is not a number"),
        (CLEAN.encode("utf-16-le"), {}, "not text"),
        ("x,y\n1,AA\n2,Aa\n", {}, "one class.*--categorical"),
        ("5,x,1\n1,2,0\n3,4,1\n", {}, "--header or --no-header"),
        (bytes(range(256)) * 9, {}, "not text"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(save, content, options, message):
    with pytest.raises(InputError, match=message):
        load(save(content), **options)


@pytest.mark.parametrize("label", ["sano", "≤µ°±²", "½", "Ã"])
def test_utf8_with_symbols_is_never_taken_for_windows_1252(save, label):
    data = load(save("peso;v;clase\n" + "".join(f"8,5{i};−{i},5;{[label, 'enfermo'][i % 2]}\n" for i in range(40))))
    assert (data.x[1, 1], set(data.classes)) == (-1.5, {label, "enfermo"})


def test_a_missing_file_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'digits'"):
        load("digts")


def test_options_settle_the_doubts(save):
    doubtful = save("x;y\n1.234;a\n2.500;b\n")
    assert load(doubtful, decimal=",").x[:, 0].tolist() == [1234, 2500]
    assert load(doubtful, decimal=".").x[:, 0].tolist() == [1.234, 2.5]
    stray = save(CLEAN.replace("4.75", "heavy"))
    np.testing.assert_array_equal(load(stray, numeric=["peso"]).x[3:, 1], [-3, np.nan])
    assert "heavy" in load(stray, categorical=["peso"]).schema.columns[1].levels
    assert load(stray, drop=["peso"]).features == ("año", "región")
    genotypes = save("x,y\n1,AA\n2,Aa\n5,aa\n")
    assert load(genotypes, categorical=["y"]).classes.tolist() == ["AA", "Aa", "aa"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("10 9 10.0", [9, 10]),
        ("TRUE false True", [False, True]),
        ("007 012 007", ["007", "012"]),
        ("1.1 1.10 1.1", ["1.1", "1.10"]),
        ("+ - +", ["+", "-"]),
        ("None Na None", ["Na", "None"]),
    ],
)
def test_labels_in_a_file_keep_their_type(save, labels, classes):
    data = load(save("x,y\n" + "".join(f"0.5,{label}\n" for label in labels.split())), "y")
    assert (len(data), repr(data.classes.tolist())) == (3, repr(classes))


def test_rows_are_known_by_their_line_and_unlabelled_ones_are_counted(save):
    data = load(save('x,note,y\n1,"two\nlines",a\n\n2,ok,NA\n3,ok,b\n'))
    assert data.row_names.tolist() == [2, 6]
    assert "Left out 1 row with no label in 'y'." in data.notes


@pytest.mark.parametrize("header", ["400,410,420,kind", "0,1,2,3"])
def test_numbers_can_be_column_names(save, header):
    data = load(save(header + "\n" + "0.5,0.2,0.3,1\n0.7,0.1,0.2,0\n" * 3))
    assert (len(data), data.features) == (6, tuple(header.split(",")[:3]))


def test_ids_and_text_are_left_out_but_whole_measurements_are_not():
    rows = np.arange(60)
    frame = pd.DataFrame(
        {
            "line": rows + 1,
            "subject_id": rows // 3 + 100,
            "comment": [f"seen by {i}" for i in rows],
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows // 4, "D"),
            "area": np.random.default_rng(0).permutation(9000)[:60],
            "acid": 1000 + 7 * rows,
            "dose": 5 * rows,
            "y": rows % 2,
        }
    )
    data = load(frame)
    assert data.features == ("area", "acid", "dose")
    assert set(data.left_out) == {"line", "subject_id", "comment", "when"}
    np.testing.assert_array_equal(data.left_out["subject_id"], frame.subject_id)
    assert load(frame, keep=["line"]).features[0] == "line"
    assert load(frame[["line", "y"]]).features == ("line",)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=4, max_size=12),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), (",", ",")]),
)
def test_what_pandas_writes_reads_back_exactly(scratch, values, dialect):
    frame = pd.DataFrame({"a": [*values, 0.5], "b": 7, "y": np.arange(len(values) + 1) % 2})
    frame.to_csv(scratch, sep=dialect[0], decimal=dialect[1], index=False)
    np.testing.assert_array_equal(load(scratch).x, frame[["a", "b"]])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*',,,;\t\n\n\n" .-#12ab', "NA", "inf", "1,5", "y"]), max_size=30))
def test_any_text_gives_a_data_set_or_a_message(scratch, pieces):
    scratch.write_text("".join(pieces))
    try:
        data = load(scratch)
    except InputError as error:
        assert scratch.name in str(error)
    else:
        assert data.x.shape == (len(data.y), len(data.features))


@pytest.mark.parametrize(
    ("content", "x", "labels"),
    [
        ("REGION;extra;Peso;año\nleón;z;2,5;2000\nLima;z;;1999\n", [[2000, 2.5, 0], [1999, np.nan, -1]], None),
        (f"{HEADER}\n2000,1.234,,\n2001,2,León,sí\n", [[2000, 1.234, np.nan], [2001, 2, 0]], [None, "sí"]),
        (f"{HEADER}\n2000,,,\n", [[2000, np.nan, np.nan]], [None]),
        ("año;peso;región\n1;2;León\n;;\n\n3;4;León\n;;\n", [[1, 2, 0], [np.nan] * 3, [3, 4, 0]], None),
        ("2000,2.5,Ñuble\n", [[2000, 2.5, 1]], None),
        ("2000,2.5,Ñuble,no\n", [[2000, 2.5, 1]], ["no"]),
        ("año;peso;región\n2000;1.234;León\n", [[2000, 1234, 0]], None),
    ],
)
def test_new_rows_are_read_like_the_training_rows(save, content, x, labels):
    queries = read_queries(load(save(SPANISH)).schema, save(content, "new.csv"))
    np.testing.assert_array_equal(queries.x, x)
    assert labels == (None if queries.labels is None else queries.labels.tolist())


def test_new_rows_of_one_column_or_of_words_alone(save):
    assert read_queries(load("waste").schema, save("density\n1,5\n7,8\n")).x.tolist() == [[1.5], [7.8]]
    schema = load(save("a,p,yes\nb,q,no\n" * 3 + "a,q,no\nb,p,yes\n")).schema
    assert read_queries(schema, save("a,q\nb,p\n")).x.tolist() == [[0, 1], [1, 0]]
    assert read_queries(schema, save("a,q\n")).x.tolist() == [[0, 1]]


def test_new_rows_that_do_not_fit(save):
    schema = load(save(CLEAN)).schema
    with pytest.raises(InputError, match=r"lacks 1 column.*'peso'.*Did you mean 'pesos'"):
        read_queries(schema, save("año,pesos,región\n1,2,León\n"))
    with pytest.raises(InputError, match=r"line 2, column 'peso': 'x'"):
        read_queries(schema, save("año,peso,región\n1,x,León\n"))
    with pytest.raises(InputError, match=r"2 columns.*3 features"):
        read_queries(schema, save("1,2\n"))
    metals = load("metals").schema
    assert read_queries(metals, [18.5, 43]).x.tolist() == [[18.5, 43]]
    assert read_queries(schema, {"región": "León", "peso": 2.5, "año": 2000}).x.tolist() == [[2000, 2.5, 0]]
    with pytest.raises(InputError, match=r"3 features.*has 2"):
        read_queries(metals, [[1, 2, 3]])
    with pytest.raises(InputError, match="NaN"):
        read_queries(metals, [[1, np.nan]])


def test_a_test_file_is_read_under_the_first_files_schema(save):
    data = load(save(CLEAN), test=save("clase;región;peso;año\nSÍ;Ñuble;2,5;1990\n;León;1;1\n", "test.csv"))
    assert (data.test.x.tolist(), data.test.y.tolist()) == ([[1990, 2.5, 1]], [1])
    assert "Test set: Left out 1 row with no label." in data.notes
    assert load(save(CLEAN), groups="año", test=save(CLEAN)).test.groups.tolist() == [0, 2, 1, 0, 3]
    with pytest.raises(InputError, match="no column 'clase'"):
        load(save(CLEAN), test=save("región;peso;año\nLeón;2,5;1990\n", "test.csv"))


@pytest.mark.parametrize(
    ("file", "target", "rows", "features", "classes"),
    [
        ("tables/penguins.csv", "species", 344, 7, 3),
        ("tables/titanic.csv", "Survived", 891, 7, 2),
        ("tables/winequality-red.csv", "quality", 1599, 11, 6),
        ("tables/adult.data", None, 32561, 14, 2),
        ("tables/breast_cancer_kaggle.csv", "diagnosis", 569, 30, 2),
        ("tables/pima_header.csv", "Outcome", 768, 8, 2),
        ("tables/Raisin_Dataset.xlsx", "Class", 900, 7, 2),
        ("tables/eu_azodyn_cp1252.csv", "Variété", 188, 19, 5),
        ("tables/eu_car_bom.csv", "class", 1750, 6, 4),
        ("walle/metals_samples.xlsx", "Metal Type", 8100, 2, 27),
        ("walle/PlasticMetal_samples.xlsx", "Type of Material", 65998, 1, 2),
    ],
)
def test_public_tables(real_data, file, target, rows, features, classes):
    data = load(real_data(file), target)
    assert (len(data), len(data.features), len(data.classes)) == (rows, features, classes)


@pytest.mark.parametrize(
    ("one", "other", "target"),
    [("penguins.csv", "eu_pinguinos.csv", "species"), ("pima_header.csv", "pima_noheader.csv", None)],
)
def test_the_same_public_table_saved_in_two_ways(real_data, one, other, target):
    first, second = (load(real_data(f"tables/{name}"), target) for name in (one, other))
    np.testing.assert_array_equal(first.x, second.x)
    np.testing.assert_array_equal(first.y, second.y)


def test_ages_are_not_classes(real_data):
    with pytest.raises(InputError, match=r"'Age' looks continuous.*'Outcome'"):
        load(real_data("tables/pima_header.csv"), "age")
