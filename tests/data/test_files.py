import gzip
import io
import struct

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jclf.data import limits
from jclf.data.dataset import Dataset
from jclf.errors import InputError
from jclf.readers.files import read_idx, read_npz
from jclf.readers.load import load

IMAGES = np.arange(48, dtype=np.uint8).reshape(4, 3, 4)


def idx(array, code=0x08):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "mangled"


@st.composite
def mangled(draw, content, reach=None):
    position = draw(st.integers(0, (reach or len(content)) - 1))
    if draw(st.booleans()):
        return content[: draw(st.integers(0, len(content) - 1))]
    return content[:position] + bytes([content[position] ^ draw(st.integers(1, 255))]) + content[position + 1 :]


def test_idx_files_alone_or_as_a_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    with pytest.raises(InputError, match="lacks labels"):
        load(tmp_path)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx(np.uint8([3, 7, 3, 7])))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(IMAGES[3:]))
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(idx(np.uint8([7])))
    data = load(tmp_path)
    np.testing.assert_array_equal(data.x, IMAGES.reshape(4, 12))
    assert (data.classes.tolist(), data.test.y.tolist()) == ([3, 7], [1])
    assert load(tmp_path / "train-images-idx3-ubyte.gz").test is None


def test_idx_values_are_big_endian(scratch):
    scratch.write_bytes(idx(np.array([1.5, -2], ">f4"), 0x0D))
    assert read_idx(scratch).tolist() == [1.5, -2]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(mangled(idx(IMAGES), reach=16) | mangled(gzip.compress(idx(IMAGES), mtime=0)) | st.binary(max_size=30))
def test_a_mangled_idx_file_is_refused_unless_its_values_are_intact(scratch, content):
    scratch.write_bytes(content)
    try:
        array = read_idx(scratch)
    except InputError as error:
        assert "mangled" in str(error)
    else:
        np.testing.assert_array_equal(array, IMAGES)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(mangled(npz(x=IMAGES)))
def test_a_mangled_npz_file_is_refused_unless_its_values_are_intact(scratch, content):
    scratch.write_bytes(content)
    try:
        arrays = read_npz(scratch)
    except InputError as error:
        assert "mangled" in str(error)
    else:
        np.testing.assert_array_equal(arrays["x"], IMAGES)


def test_npz_by_the_usual_names_and_never_by_pickle(tmp_path):
    path = tmp_path / "set.npz"
    path.write_bytes(npz(X_train=IMAGES, y_train=[0, 1, 0, 1], X_test=IMAGES[:1], y_test=[1], who=[5, 5, 6, 6]))
    data = load(path, groups="who")
    assert (len(data), data.test.y.tolist(), data.groups.tolist()) == (4, [1], [0, 0, 1, 1])
    path.write_bytes(npz(x=IMAGES, y=np.array(["a", "b", "a", "b"], dtype=object)))
    with pytest.raises(InputError, match="plain arrays"):
        load(path)


def test_too_many_values_are_refused_before_they_are_allocated():
    with pytest.raises(InputError, match="1,000,000 rows x 100,000 encoded columns"):
        Dataset(np.broadcast_to(np.int8(0), (10**6, 10**5)), [0, 1])
    rows = np.arange(20_000)
    with pytest.raises(InputError, match="'code' alone has 20,000 categories"):
        codes = dict.fromkeys(["code", *(f"code{n}" for n in range(30))], rows)
        load(pd.DataFrame(codes | {"y": rows % 2}), categorical=list(codes))
    with pytest.raises(InputError, match="1,001 classes"):
        Dataset(np.arange(3003), np.arange(3003) % 1001)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    for label in "ab":
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(InputError, match=r"1\.pgm.*80,000,000"):
        load(tmp_path)


@pytest.mark.parametrize("separator", [",", "   "])
def test_cells_of_a_text_table_are_counted(tmp_path, monkeypatch, separator):
    (tmp_path / "t.csv").write_text(f"1{separator}a\n2{separator}b\n" * 25)
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 100)
    assert len(load(tmp_path / "t.csv")) == 50
    monkeypatch.setattr(limits, "MAX_TABLE_CELLS", 99)
    with pytest.raises(InputError, match="100 cells"):
        load(tmp_path / "t.csv")


def test_a_far_off_cell_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="16,384,000,000 cells"):
        load(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet", "t.npz"])
def test_unpacked_size_is_what_counts(tmp_path, monkeypatch, name):
    frame, path = pd.DataFrame({"x": ["long text " * 50] * 2000, "y": [0, 1] * 1000}), tmp_path / name
    if name == "t.npz":
        path.write_bytes(npz(x=np.zeros((2000, 50)), y=frame["y"]))
    else:
        {"t.csv.gz": frame.to_csv, "t.xlsx": frame.to_excel, "t.parquet": frame.to_parquet}[name](path)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100_000)
    assert path.stat().st_size < 100_000
    with pytest.raises(InputError, match=r"unpacks to.*limit is 100,000"):
        load(path)
