"""ARFF, LIBSVM, Stata, Parquet folders, listed images and other encodings."""

import numpy as np
import pandas as pd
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
