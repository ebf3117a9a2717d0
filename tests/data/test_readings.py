"""How each column is read is decided once, in training, and holds for new rows."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jclf
from jclf.readers.new_rows import read_queries

INCOMES = "ingreso;peso;y\n13.000;68,4;bajo\n16.500;62,8;bajo\n43.000;76,1;alto\n39.500;77,2;alto\n"


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def read_new(save, tmp_path):
    """Train on one text, save and reload the model, and read another text as new rows."""

    def read(train, new, **options):
        jclf.fit(jclf.load(save(train), **options), jclf.KNN(1)).save(tmp_path / "m.npz")
        return read_queries(jclf.load_model(tmp_path / "m.npz").schema, save(new, "new.csv"))

    return read


def column_of(cells, separator=";"):
    return f"x{separator}y\n" + "".join(f"{cell}{separator}{'ab'[row % 2]}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    "new",
    [
        "ingreso;peso\n31.500;72\n",
        "ingreso;peso;hora\n31.500;72;10.30\n",
        "ingreso\tpeso\n31.500\t72\n",
        "ingreso,peso\n31.500,72\n",
        'ingreso,peso\n"31,500",72.0\n',
        "ingreso;peso\n31500.0;72\n",
    ],
)
def test_the_decimal_mark_of_training_holds_unless_the_columns_in_use_prove_another(save, read_new, new):
    assert read_new(INCOMES, new).x.tolist() == [[31500, 72]]


def test_marks_that_disagree_with_the_training_range_are_refused(read_new):
    with pytest.raises(jclf.InputError, match=r"line 2, column 'ingreso': '31\.500'"):
        read_new(INCOMES, "ingreso;peso\n31.500;72.5\n")
    with pytest.raises(jclf.InputError, match=r"'31\.500'"):
        read_new(column_of([13000, 43000], ","), "x\n31.500\n")


@pytest.mark.parametrize(
    ("content", "options", "cell"),
    [
        ('income,codes,y\n950,"1,4",a\n"1,200","2,5",b\n', {"drop": ["codes"]}, "1,200"),
        (column_of([950, "1.200", "12.500", 800], "\t"), {}, "1.200"),
        (column_of([0, 20, 950, "1.200", "12.500", "3.750"], "\t"), {}, "1.200"),
        (column_of([90.25, '"103,512"', 92.25, 110.25], ","), {}, "103,512"),
        ("x;w;y\n950;1,5;a\n3,750;2,5;b\n", {}, "3,750"),
    ],
)
def test_a_value_that_may_be_a_thousand_times_off_is_refused_by_name(save, content, options, cell):
    with pytest.raises(jclf.InputError, match=rf"line \d, column '\w+': '{cell}'.*--decimal"):
        jclf.load(save(content), **options)


def test_a_large_amount_among_thousands_is_no_slip(save):
    assert jclf.load(save(column_of(["1,200.5", "12.75", "31,500"]))).x[2, 0] == 31500


def test_unused_columns_have_no_say_in_the_mark(save):
    table = save('x,codes,y\n1.234,"1,4",a\n2.500,"2,5",b\n')
    for options in ({"drop": ["codes"]}, {"categorical": ["codes"]}, {"groups": "codes"}):
        assert jclf.load(table, **options).x[:, 0].tolist() == [1.234, 2.5]


@pytest.mark.parametrize(("train", "new"), [(["5%", "40%"], ["15", "35"]), (["5%", "40%"], ["1"]), ([0, 40], ["15%"])])
def test_percent_signs_on_one_side_only_are_refused(read_new, train, new):
    with pytest.raises(jclf.InputError, match=r"column 'x'.*percent sign"):
        read_new(column_of(train), column_of(new))


@pytest.mark.parametrize(("train", "new"), [(["5%", "40%"], "0.15"), (["5%", "40%"], "15%"), ([0.05, 0.4], "15%")])
def test_percentages_and_fractions_are_the_same(read_new, train, new):
    assert read_new(column_of(train), column_of([new])).x.tolist() == [[0.15]]


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_a_column_far_outside_its_training_range_is_named(factor):
    table = pd.DataFrame({"kg": np.linspace(50, 90, 30), "age": np.linspace(20, 60, 30), "y": np.arange(30) % 2})
    new = table.assign(kg=table.kg * factor)
    with pytest.warns(RuntimeWarning, match="'kg' has 30 values far outside") as caught:
        jclf.fit(jclf.load(table), jclf.KNN(1)).predict(new)
    assert len(caught) == 1
    assert "'kg' has 30 values far outside" in jclf.load(table, test=new).notes[-1]


def test_words_that_were_blanks_in_training_are_blanks_in_new_rows(read_new):
    table = column_of([1, "n.m.", 3, 4])
    np.testing.assert_array_equal(read_new(table, table, numeric=["x"]).x[:, 0], [1, np.nan, 3, 4])


def test_codes_with_leading_zeros_are_categories(save, read_new):
    table = column_of(["01139", "20500", "02134", "01139"])
    assert jclf.load(save(table)).schema.columns[0].levels == ("01139", "02134", "20500")
    assert read_new(table, "x\n20500\n2134\n").x.tolist() == [[2], [1]]
    assert jclf.load(save(table), numeric=["x"]).x[0, 0] == 1139


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y-%m-%dT%H:%M:%SZ"])
def test_dates_that_are_kept_are_days(read_new, spelling):
    days = [datetime.datetime(2020, 1, 1) + datetime.timedelta(n) for n in range(40)]
    train, new = (column_of(day.strftime(spelling) for day in part) for part in (days, days[:3]))
    assert read_new(train, new, keep=["x"]).x[:, 0].tolist() == [18262, 18263, 18264]


def test_a_kept_date_that_could_start_with_its_month_is_refused(save):
    with pytest.raises(jclf.InputError, match=r"'01/02/2020'.*month first"):
        jclf.load(save(column_of(["01/02/2020", "03/04/2020"])), keep=["x"])


@pytest.mark.parametrize(
    ("cells", "hours"),
    [
        (["08:30", "23:45"], [8.5, 23.75]),
        (["12:30 AM", "1:15 pm"], [0.5, 13.25]),
        (["0:00:36", "100:30:00"], [0.01, 100.5]),
        (["45:00", "1:30:00"], [0.75, 1.5]),
        ([datetime.time(8, 30), datetime.time(9)], [8.5, 9]),
        (pd.to_timedelta([-0.5, 49.5], "h"), [-0.5, 49.5]),
        ([datetime.timedelta(hours=25), datetime.timedelta(hours=2)], [25, 2]),
    ],
)
def test_times_and_durations_are_hours(save, cells, hours):
    for source in (pd.DataFrame({"x": cells, "y": [0, 1]}), save(column_of(cells))):
        data = jclf.load(source)
        np.testing.assert_allclose(data.x[:, 0], hours)
        assert "Read 'x' as a number of hours." in data.notes


def test_a_data_set_with_dates_and_times_serves_as_another_ones_test_set():
    table = pd.DataFrame({"on": pd.date_range("2020-01-01", periods=4, freq="7h"), "at": ["08:30", "09:10"] * 2})
    test = jclf.load(table.assign(y=[0, 1, 0, 1]), keep=["on"])
    data = jclf.load(table[["at", "on"]].assign(y=[0, 1, 0, 1]), keep=["on"], test=test)
    np.testing.assert_allclose(data.test.x, data.x)


def test_groups_and_labels_that_are_equal_only_as_numbers_stay_apart(save):
    subjects = [f"{site}.{number}" for site in range(1, 7) for number in range(1, 21)]
    data = jclf.load(save("who,v,y\n" + "".join(f"{s},0.5,{i % 2}\n" for i, s in enumerate(subjects))), groups="who")
    assert data.group_names[data.groups].tolist() == subjects
    assert jclf.load(save("x,y\n1,$5\n2,€5\n")).classes.tolist() == ["$5", "€5"]
    data = jclf.load(save("x,y\n1,1.1\n2,1.10\n"), test=save("x,y\n3,1.10\n", "test.csv"))
    assert data.classes[data.test.y].tolist() == ["1.10"]


def test_na_is_a_class_in_a_categorical_column_and_otherwise_a_noted_blank(save, read_new):
    table = "x,region,y\n1,NA,NA\n2,EU,EU\n3,AS,AS\n"
    assert jclf.load(save(table), categorical=["y"]).classes.tolist() == ["AS", "EU", "NA"]
    assert any("took 'NA' as blank" in note for note in jclf.load(save(table)).notes)
    rows = read_new(table, table, categorical=["y", "region"])
    assert (rows.labels.tolist(), rows.x[:, 1].tolist()) == (["NA", "EU", "AS"], [2, 1, 0])


def test_none_among_numbers_is_noted(save):
    assert "In 'x', read 1 word as blank: 'None'." in jclf.load(save(column_of([1, 2, "None", 3]))).notes
    assert "In 'y', took 'None' as blank." in jclf.load(save("x,y\n5,1\n6,2\n7,None\n8,3\n")).notes


@pytest.mark.parametrize("part", ["rows", "columns", None])
def test_hidden_rows_and_columns_are_noted(tmp_path, part):
    book = openpyxl.Workbook()
    book.active.row_dimensions[1].hidden = True  # another sheet's
    sheet = book.create_sheet("data")
    for row in [("a", "b", "y"), (1, 2, "p"), (3, 4, "q")]:
        sheet.append(row)
    sheet.row_dimensions[2].hidden, sheet.column_dimensions["B"].hidden = part == "rows", part == "columns"
    book.save(tmp_path / "t.xlsx")
    notes = [note for note in jclf.load(tmp_path / "t.xlsx").notes if "hidden" in note]
    assert notes == [f"The sheet has hidden {part}. They are read like the others."] * bool(part)


@pytest.mark.parametrize(
    ("ending", "lines"),
    [("Cy Oh,,\n", [2, 3]), ("   \nCy Oh,1,2\n", [2, 4]), ("\nMade in May,,\n", [2]), ("Source: census,,\n", [2])],
)
def test_new_rows_are_the_data_rows_and_no_others(read_new, ending, lines):
    rows = read_new("a,b,y\n1,2,p\n3,4,q\n", f"name,a,b\nAl Bo,1,2\n{ending}")
    assert rows.row_names.tolist() == lines


def test_replace_checks_its_names_and_codes_its_groups(iris):
    with pytest.raises(jclf.InputError, match="Did you mean 'groups'"):
        iris.replace(group=None)
    data = iris.replace(groups=[f"plot {row % 15}" for row in range(150)], weights=[1] * 150)
    splits = jclf.sweep(data, jclf.KNN(3)).plan.splits
    assert not any(set(split.train % 15) & set(split.held_out % 15) for split in splits)
